//! What the broker knows, and who it wakes when that changes.

use crate::grants::Grants;
use crate::inbox::Waiting;
use crate::process;
use crate::rules::Rulebook;
use byleave_assess::home::Home;
use byleave_core::job::Job;
use byleave_core::request::RequestState;
use byleave_core::session::{Launch, Process};
use byleave_core::{Doing, Failure, Result, Timestamp};
use byleave_store::{Durability, Store};
use rustix::event::EventfdFlags;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub(crate) struct State {
    pub home: Home,
    pub store: Store,
    pub rulebook: Rulebook,
    /// Oldest first.
    pub waiting: Vec<Waiting>,
    pub grants: Grants,
    /// With descriptors that tell when their processes exit.
    pub launches: HashMap<String, (Launch, Arc<OwnedFd>)>,
    pub jobs: HashMap<String, (Job, Arc<OwnedFd>)>,
    /// The turns that a person has stopped, by session.
    pub stopped: HashMap<String, Vec<String>>,
    /// The user that this broker serves.
    pub owner: String,
    pub connections: usize,
    pub last_used: Instant,
    pub reaper: Arc<Waker>,
    /// Rise with each change to the waiting requests, and to anything that the inbox shows.
    pub requests_edition: u64,
    pub edition: u64,
    /// Each with whether it cares only about requests.
    watchers: Vec<(Weak<Waker>, bool)>,
}

pub(crate) struct Waker(pub OwnedFd);

impl Waker {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .doing("wait")?,
        )))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// Random characters that are easy to type and hard to misread, five bits to each.
pub(crate) fn random_id(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).doing("get random bytes")?;
    Ok(bytes
        .iter()
        .map(|byte| char::from(b"0123456789abcdefghjkmnpqrstvwxyz"[usize::from(byte % 32)]))
        .collect())
}

impl State {
    /// Picks up from the last broker: its requests are dead, and its jobs and launches carry on if their processes do.
    pub fn recover(home: &Home) -> Result<Self> {
        let store = Store::open(&home.database())?;
        let mut state = Self {
            home: home.clone(),
            rulebook: Rulebook::new(home, store.read().rules()?)?,
            store,
            waiting: Vec::new(),
            grants: Grants::default(),
            launches: HashMap::new(),
            jobs: HashMap::new(),
            stopped: HashMap::new(),
            owner: format!("uid {}", rustix::process::geteuid().as_raw()),
            connections: 0,
            last_used: Instant::now(),
            reaper: Waker::new()?,
            requests_edition: 0,
            edition: 0,
            watchers: Vec::new(),
        };
        state.store.change(Durability::Lazy, |records| {
            for mut request in records.waiting_requests()? {
                request.state = RequestState::BrokerRestarted;
                crate::inbox::record(records, &request, "byleave")?;
            }
            records.prune(Timestamp::now())
        })?;
        for job in state.store.read().open_jobs()? {
            match process::watch(job.holder) {
                Some(pidfd) => _ = state.jobs.insert(job.id.clone(), (job, pidfd.into())),
                None => {
                    _ = state.advance(job, byleave_core::job::JobEvent::HolderGone, "byleave")?
                }
            }
        }
        for launch in state.store.read().launches()? {
            match process::watch(launch.process) {
                Some(pidfd) => _ = state.launches.insert(launch.id.clone(), (launch, pidfd.into())),
                None => state.end_launch(&launch.id)?,
            }
        }
        for session in state.store.read().open_sessions()? {
            if session.fleeting && !state.jobs.values().any(|(job, _)| job.session == session.id) {
                state.end_session(&session.id)?;
            }
        }
        Ok(state)
    }

    /// The waker is woken by each change until it is dropped.
    pub fn subscribe(&mut self, requests_only: bool) -> Result<Arc<Waker>> {
        let waker = Waker::new()?;
        self.watchers.retain(|(waker, _)| waker.strong_count() > 0);
        self.watchers.push((Arc::downgrade(&waker), requests_only));
        Ok(waker)
    }

    pub fn changed(&mut self, in_requests: bool) {
        self.edition += 1;
        self.requests_edition += u64::from(in_requests);
        let concerned =
            self.watchers.iter().filter(|(_, requests_only)| in_requests || !requests_only);
        concerned.filter_map(|(waker, _)| waker.upgrade()).for_each(|waker| waker.wake());
    }

    /// Refuses an approver's call from below an agent or a job. This guards against accidents; the boundary is that
    /// sandboxes cannot see the socket.
    pub fn require_approver(&self, peer: u32, doing: &str) -> Result<()> {
        let is_asker = |process: Process| {
            self.launches.values().any(|(launch, _)| launch.process == process)
                || self.jobs.values().any(|(job, _)| job.holder == process)
        };
        let mut lineage = process::lineage(peer);
        if lineage.next().is_none() || lineage.any(|above| is_asker(above.process)) {
            return Err(Failure::refusal(format!("an agent or a job cannot {doing}"))
                .hint("a person has to do this, from a terminal of their own"));
        }
        Ok(())
    }
}

pub(crate) fn identify(peer: u32) -> Result<(Process, Arc<OwnedFd>)> {
    let watched = process::lineage(peer)
        .next()
        .and_then(|found| Some((found.process, process::watch(found.process)?.into())));
    watched.ok_or_else(|| {
        Failure::new("the broker cannot see the calling process")
            .hint("run `byleave broker stop`, so that it restarts beside its callers")
    })
}
