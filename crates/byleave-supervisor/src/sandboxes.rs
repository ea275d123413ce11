//! Which sandbox a job runs in.
//!
//! A session's jobs share one, where they can see, signal and look into each other. So a job that has more than the
//! session's profile gets a sandbox apart. So does one whose profile does not go with that of a job which is still
//! running, as after a change of mode. All of them are on one network.

use crate::lock;
use crate::trial::explain;
use crate::view::Caches;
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
    /// Most sessions need only one.
    groups: Vec<Group>,
    /// It outlasts a sandbox that had to be killed, since the others are on it too.
    network: Option<Arc<Network>>,
    members: Vec<Weak<Member>>,
}

/// A sandbox, and the jobs that share it.
struct Group {
    sandbox: Sandbox,
    members: Vec<Weak<Member>>,
}

/// A job on the session's network, for as long as it has processes.
#[derive(Default)]
pub struct Member {
    read: Vec<OsText>,
    write: Vec<OsText>,
    has_had_company: AtomicBool,
}

impl Member {
    /// Whether another job has been on the network since this one began.
    pub fn has_had_company(&self) -> bool {
        self.has_had_company.load(Ordering::SeqCst)
    }

    /// Each would get what the other has. Directories that were added to the session since are for this job too, but
    /// the right to write is not for one that was started without it.
    fn can_share_with(&self, newer: &Profile) -> bool {
        self.write.is_empty() == newer.write.is_empty()
            && self.write.iter().all(|path| newer.write.contains(path))
            && self.read.iter().all(|it| newer.read.contains(it) || newer.write.contains(it))
    }
}

fn living(members: &mut Vec<Weak<Member>>) -> Vec<Arc<Member>> {
    members.retain(|member| member.strong_count() > 0);
    members.iter().filter_map(Weak::upgrade).collect()
}

impl Shared {
    /// Of the groups whose members all `fit`, the one that has most, since a command wants to see the services.
    fn group(&mut self, spawner: &Spawner, fits: impl Fn(&Member) -> bool) -> Result<&mut Group> {
        self.groups.retain(|group| group.sandbox.is_alive());
        let members = self.groups.iter_mut().map(|group| living(&mut group.members)).enumerate();
        let fitting = members.filter(|(_, members)| members.iter().all(|member| fits(member)));
        let index = match fitting.max_by_key(|(_, members)| members.len()) {
            Some((index, _)) => index,
            None => {
                let network = self
                    .network
                    .as_ref()
                    .ok_or("no command has run yet")
                    .doing("reach the sandbox")?;
                let sandbox = spawner.sandbox_on(network).map_err(explain)?;
                self.groups.push(Group { sandbox, members: Vec::new() });
                self.groups.len() - 1
            }
        };
        Ok(&mut self.groups[index])
    }

    /// Makes the session's first sandbox, unless it has had one.
    fn network(&mut self, spawner: &Spawner, caches: &Caches) -> Result<Arc<Network>> {
        if let Some(network) = &self.network {
            return Ok(Arc::clone(network));
        }
        let mut sandbox = spawner.sandbox(caches.for_sandbox()).map_err(explain)?;
        let network = sandbox.network().map_err(explain)?;
        self.groups.push(Group { sandbox, members: Vec::new() });
        Ok(Arc::clone(self.network.insert(network)))
    }

    fn any_sandbox(&mut self, spawner: &Spawner) -> Result<&mut Sandbox> {
        self.group(spawner, |_| true).map(|group| &mut group.sandbox)
    }

    fn add_member(&mut self, profile: &Profile) -> Arc<Member> {
        let others = living(&mut self.members);
        for other in &others {
            other.has_had_company.store(true, Ordering::SeqCst);
        }
        let member = Arc::new(Member {
            read: profile.read.clone(),
            write: profile.write.clone(),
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
    pub fn begin_alone(&self, caches: &Caches) -> Result<Sandbox> {
        self.spawner.sandbox(caches.for_sandbox()).map_err(explain)
    }

    /// For when a command has been asked for, which will most likely run where the last one did.
    pub fn expect_job(&self) {
        // Whoever holds the lock may be building a root, and a decision must not wait for that.
        if let Ok(mut session) = self.session.try_lock()
            && let Some(group) = session.groups.first_mut()
        {
            group.sandbox.expect_program();
        }
    }

    pub fn prepare_in_session(
        &self,
        profile: &Profile,
        caches: &Caches,
        view: View,
        spec: Spec,
        streams: Streams,
    ) -> Result<(Program, Arc<Member>)> {
        let mut session = lock(&self.session);
        let member = session.add_member(profile);
        let network = session.network(&self.spawner, caches)?;
        let program = if profile.is_widened() {
            drop(session);
            let apart = self.spawner.sandbox_on(&network);
            apart.and_then(|apart| apart.prepare_alone(view, spec, streams))
        } else {
            let group = session.group(&self.spawner, |older| older.can_share_with(profile))?;
            group.members.push(Arc::downgrade(&member));
            group.sandbox.prepare(view, spec, streams)
        };
        Ok((program.map_err(explain)?, member))
    }

    /// Connects to a port on the session's loopback.
    pub fn connect(&self, port: u16) -> Result<TcpStream> {
        let attempt = |address: IpAddr| {
            let socket = lock(&self.session).any_sandbox(&self.spawner)?.socket(address);
            let socket = socket.map_err(explain)?;
            rustix::net::connect(&socket, &SocketAddr::new(address, port)).doing("connect")?;
            Ok(socket.into())
        };
        attempt(Ipv4Addr::LOCALHOST.into()).or_else(|_| attempt(Ipv6Addr::LOCALHOST.into()))
    }
}
