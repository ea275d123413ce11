//! Notices what no call reports: a deadline, a process that has exited, a job that is ready, a long idle time, a
//! removed socket.

use crate::server::listen::Broker;
use crate::state::State;
use byleave_core::job::JobEvent;
use byleave_core::{Context, Result};
use byleave_protocol::socket;
use byleave_store::Durability;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

const IDLE: Duration = Duration::from_secs(30 * 60);
const RETRY: Duration = Duration::from_millis(500);
/// Changes. A broker that is seldom used prunes each hour instead.
pub(crate) const PRUNE_AFTER: u32 = 5000;
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

struct Reaper {
    broker: Arc<Broker>,
    removals: Option<OwnedFd>,
    next_pruning: Instant,
    next_renewal: Instant,
}

pub(crate) fn start(broker: Arc<Broker>) -> Result<()> {
    // A broker that cannot be reached would only keep its successor from starting.
    let removals =
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().filter(|inotify| {
            inotify::add_watch(
                inotify,
                &broker.home.state,
                WatchFlags::DELETE | WatchFlags::MOVE_SELF,
            )
            .is_ok()
        });
    let mut reaper =
        Reaper { broker, removals, next_pruning: Instant::now(), next_renewal: Instant::now() };
    let reap = move || loop {
        if let Err(failure) = reaper.round() {
            crate::report(failure);
            std::thread::sleep(RETRY);
        }
    };
    std::thread::Builder::new().spawn(reap).map(drop).doing("start a thread")
}

impl Reaper {
    /// Returns the time until there is more to do.
    fn chores(&mut self, state: &mut State) -> Result<Option<Duration>> {
        let now = Instant::now();
        if state.shared.is_some() && now >= self.next_renewal {
            state.renew_own_lease()?;
            state.catch_up();
            self.next_renewal = now + state.rulebook.own_settings().jobs.lease() / 5;
        }
        let deadline = state.sweep()?;
        state.hire(&self.broker)?;
        if now >= self.next_pruning || state.changes >= PRUNE_AFTER {
            (state.changes, self.next_pruning) = (0, now + PRUNE_EVERY);
            // While the policy is broken, it is not known how much the user wants kept.
            let retention = state.rulebook.read_own_settings()?.history;
            if state.change(Durability::Lazy, |state| {
                state.store.prune(retention, state.store.now()?)
            })? {
                self.next_pruning = now;
                return Ok(Some(RETRY));
            }
        }
        let renewal =
            state.shared.as_ref().map(|_| self.next_renewal.saturating_duration_since(now));
        Ok(deadline.into_iter().chain(renewal).min())
    }

    fn round(&mut self) -> Result<()> {
        let broker = Arc::clone(&self.broker);
        let mut state = broker.state();
        let waker = Arc::clone(&state.reaper);
        waker.reset();
        let due = self.chores(&mut state).unwrap_or_else(|failure| {
            crate::report(failure);
            Some(RETRY)
        });
        let has_work = state.launches.len() + state.jobs.len() + state.askers.len() > 0;
        let patience = if has_work { IDLE } else { IDLE.saturating_sub(broker.usage().idle_for()) };
        if patience.is_zero() || !broker.home.state.join(socket::NAME).exists() {
            broker.exit(state);
        }
        let jobs = state.jobs.iter().map(|(id, (_, pidfd))| (true, id.clone(), Arc::clone(pidfd)));
        let launches =
            state.launches.iter().map(|(id, (_, pidfd))| (false, id.clone(), Arc::clone(pidfd)));
        let watched: Vec<_> = jobs.chain(launches).collect();
        drop(state);

        let sources = watched
            .iter()
            .map(|(.., pidfd)| pidfd.as_fd())
            .chain([waker.0.as_fd()])
            .chain(self.removals.iter().map(AsFd::as_fd));
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ =
            poll(&mut fds, Timespec::try_from(due.unwrap_or(patience).min(patience)).ok().as_ref());
        self.removals.iter().for_each(|removals| _ = rustix::io::read(removals, &mut [0; 4096]));
        for ((is_job, id, _), _) in
            watched.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty())
        {
            if *is_job { holder_gone(&broker, id) } else { launch_gone(&broker, id) }?;
        }
        Ok(())
    }
}

fn holder_gone(broker: &Broker, id: &str) -> Result<()> {
    let mut state = broker.state();
    let Some(job) = state.jobs.get(id).map(|(job, _)| job.clone()) else { return Ok(()) };
    state.lose(&job, &JobEvent::HolderGone { token: job.token().unwrap_or_default() })?;
    state.jobs.remove(id);
    let session = state.session(&job.session)?;
    drop(state);
    [session.workspace, session.started_in]
        .iter()
        .for_each(|directory| byleave_host::placeholder::Placeholder::sweep(directory));
    broker.end_call(&job.session, &job.call);
    Ok(())
}

fn launch_gone(broker: &Broker, id: &String) -> Result<()> {
    let mut state = broker.state();
    let sessions = state.store.open_sessions()?;
    state.end_launch(id)?;
    drop(state);
    for session in sessions.iter().filter(|session| session.launch.as_deref() == Some(id)) {
        broker.workspaces.end_all_turns(&session.id);
    }
    Ok(())
}
