//! Which sandbox a job runs in.
//!
//! A session's jobs share one, where they can see, signal and look into each other. So a job that has more than the
//! session's profile, or less than one that is still running, gets a sandbox apart, on the same network.

use crate::lock;
use crate::trial::explain;
use byleave_core::action::Profile;
use byleave_core::text::OsText;
use byleave_core::{Context, Result};
use byleave_sandbox::{Network, Program, Sandbox, Spawner, Spec, Streams, View};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

pub struct Sandboxes {
    spawner: Spawner,
    session: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    sandbox: Option<Sandbox>,
    /// It outlasts a sandbox that had to be killed, since the jobs apart are on it too.
    network: Option<Arc<Network>>,
    members: Vec<Weak<Member>>,
}

/// A job on the session's network, for as long as it has processes.
#[derive(Default)]
pub struct Member {
    /// What it can read and what it can change, if it is in the shared sandbox.
    reach: Option<(Vec<OsText>, Vec<OsText>)>,
    has_had_company: AtomicBool,
}

impl Member {
    /// Whether another job has been on the network since this one began.
    pub fn has_had_company(&self) -> bool {
        self.has_had_company.load(Ordering::SeqCst)
    }

    fn is_within(&self, profile: &Profile) -> bool {
        self.reach.as_ref().is_none_or(|(read, write)| {
            write.iter().all(|path| profile.write.contains(path))
                && read.iter().all(|it| profile.read.contains(it) || profile.write.contains(it))
        })
    }
}

impl Shared {
    fn sandbox(&mut self, spawner: &Spawner) -> Result<&mut Sandbox> {
        let sandbox = match self.sandbox.take().filter(Sandbox::is_alive) {
            Some(sandbox) => sandbox,
            None => {
                let mut sandbox = spawner.sandbox(self.network.as_deref()).map_err(explain)?;
                self.network = Some(sandbox.network().map_err(explain)?);
                sandbox
            }
        };
        Ok(self.sandbox.insert(sandbox))
    }

    fn add_member(&mut self, profile: &Profile) -> Arc<Member> {
        self.members.retain(|member| member.strong_count() > 0);
        let others: Vec<Arc<Member>> = self.members.iter().filter_map(Weak::upgrade).collect();
        let shares = !profile.is_widened() && others.iter().all(|other| other.is_within(profile));
        for other in &others {
            other.has_had_company.store(true, Ordering::SeqCst);
        }
        let member = Arc::new(Member {
            reach: shares.then(|| (profile.read.clone(), profile.write.clone())),
            has_had_company: AtomicBool::new(!others.is_empty()),
        });
        self.members.push(Arc::downgrade(&member));
        member
    }
}

impl Sandboxes {
    pub fn new() -> Result<Self> {
        Ok(Self { spawner: Spawner::start().map_err(explain)?, session: Mutex::default() })
    }

    pub fn can_start_jobs(&self) -> bool {
        self.spawner.is_alive()
    }

    pub fn prepare_on_host(&self, spec: Spec, streams: Streams) -> Result<Program> {
        self.spawner.prepare_on_host(spec, streams).map_err(explain)
    }

    /// For a job that has no session to share anything with.
    pub fn begin_alone(&self) -> Result<Sandbox> {
        self.spawner.sandbox(None).map_err(explain)
    }

    pub fn prepare_in_session(
        &self,
        profile: &Profile,
        view: View,
        spec: Spec,
        streams: Streams,
    ) -> Result<(Program, Arc<Member>)> {
        let mut session = lock(&self.session);
        let member = session.add_member(profile);
        let shared = session.sandbox(&self.spawner)?;
        let program = if member.reach.is_some() {
            shared.prepare(view, spec, streams)
        } else {
            let network = shared.network().map_err(explain)?;
            drop(session);
            let apart = self.spawner.sandbox(Some(&network));
            apart.and_then(|apart| apart.prepare_alone(view, spec, streams))
        };
        Ok((program.map_err(explain)?, member))
    }

    /// Connects to a port on the session's loopback.
    pub fn connect(&self, port: u16) -> Result<TcpStream> {
        let attempt = |address: IpAddr| {
            let socket = lock(&self.session).sandbox(&self.spawner)?.socket(address);
            let socket = socket.map_err(explain)?;
            rustix::net::connect(&socket, &SocketAddr::new(address, port)).doing("connect")?;
            Ok(socket.into())
        };
        attempt(Ipv4Addr::LOCALHOST.into()).or_else(|_| attempt(Ipv6Addr::LOCALHOST.into()))
    }
}
