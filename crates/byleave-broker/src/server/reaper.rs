//! Notices what no call reports: a deadline, a process that has exited, a job that is ready, a long idle time, a
//! removed socket.

use super::recovery;
use crate::jobs::workers::spawn_workers;
use crate::locked;
use crate::log::report;
use crate::sessions::launches::end_launch;
use crate::state::Broker;
use crate::state::processes::Watched;
use byleave_core::{Code, Context, Result};
use byleave_host::os::alarm::Alarm;
use byleave_host::os::removals::Removals;
use byleave_protocol::socket;
use byleave_store::{Durability, Unsent};
use rustix::event::{PollFd, PollFlags, poll};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

const IDLE: Duration = Duration::from_secs(30 * 60);
const RETRY: Duration = Duration::from_millis(500);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

struct Reaper {
    broker: Arc<Broker>,
    /// A broker that cannot be reached would only keep its successor from starting.
    removals: Option<Removals>,
    /// Deadlines are on the wall clock, which goes on while the machine sleeps.
    alarm: Alarm,
    next_pruning: Instant,
}

pub(super) fn start(broker: Arc<Broker>) -> Result<()> {
    let removals = Removals::watch(&broker.home.state);
    let mut reaper =
        Reaper { broker, removals, alarm: Alarm::new()?, next_pruning: Instant::now() };
    let reap = move || loop {
        if let Err(failure) = reaper.round() {
            report(failure);
            std::thread::sleep(RETRY);
        }
    };
    std::thread::Builder::new().spawn(reap).map(drop).doing("start a thread")
}

impl Reaper {
    fn round(&mut self) -> Result<()> {
        let broker = Arc::clone(&self.broker);
        broker.chores.waker.reset();
        let due = self.chores().unwrap_or_else(|failure| {
            report(failure);
            // Otherwise what has just been put off would wake this thread at once.
            std::thread::sleep(RETRY / 5);
            Some(RETRY)
        });
        let has_work = !broker.processes.askers().is_empty() || !broker.askers.is_empty();
        let until_exit = if has_work { IDLE } else { IDLE.saturating_sub(broker.usage.idle_for()) };
        // A call that is stopping the broker exits once it has replied.
        if (until_exit.is_zero() || !broker.home.state.join(socket::NAME).exists())
            && !broker.is_stopping()
        {
            broker.begin_stopping();
            std::process::exit(0);
        }
        self.alarm.ring_in(due.map_or(until_exit, |due| due.min(until_exit)))?;

        let watched = broker.processes.watched();
        let exits = watched.iter().map(|(_, exit)| exit.as_fd());
        let others = [broker.chores.waker.0.as_fd(), self.alarm.as_fd()];
        let sources = exits.chain(others).chain(self.removals.as_ref().map(AsFd::as_fd));
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, None);
        if let Some(removals) = &self.removals {
            removals.reset();
        }
        for ((gone, _), _) in watched.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty()) {
            match gone {
                Watched::Holder(holder) => recovery::holder_gone(&broker, *holder)?,
                Watched::Launch(launch) => end_launch(&broker, launch)?,
            }
        }
        Ok(())
    }

    /// Returns the time until there is more to do.
    fn chores(&mut self) -> Result<Option<Duration>> {
        self.catch_up_sessions()?;
        let deadline = recovery::end_overdue(&self.broker)?;
        spawn_workers(&self.broker)?;
        if Instant::now() >= self.next_pruning || self.broker.chores.needs_pruning() {
            self.broker.chores.note_pruning();
            self.next_pruning = Instant::now() + PRUNE_EVERY;
            if self.prune()? {
                self.next_pruning = Instant::now();
                return Ok(Some(RETRY));
            }
        }
        Ok(deadline)
    }

    /// Locking a session stores its pending endings, and applies what other brokers have done to it.
    fn catch_up_sessions(&self) -> Result<()> {
        let mut result = Ok(());
        for session in self.broker.chores.take_sessions_behind() {
            // While the database is down, each attempt can take long.
            result =
                result.and_then(|()| match locked::change(&self.broker, &session, |_| Ok(())) {
                    Err(failure) if failure.code == Code::Unavailable => Err(failure),
                    _ => Ok(()),
                });
            if result.is_err() {
                self.broker.chores.catch_up_later(session);
            }
        }
        result
    }

    /// Says whether there may be more to prune.
    fn prune(&self) -> Result<bool> {
        let broker = &self.broker;
        // While the policy is broken, it is not known how much the user wants kept.
        let retention = broker.policies.read_own_settings()?.history;
        let (membership, contact) = (broker.uplink.membership(), broker.uplink.contact());
        // A server that has revoked this machine takes nothing more.
        let unsent = membership.filter(|_| !contact.is_revoked()).map(|membership| Unsent {
            chain: &broker.owner,
            after: contact.sent_until.unwrap_or(membership.joined_after.position),
        });
        broker.change(Durability::Lazy, |store| store.prune(retention, store.now()?, unsent))
    }
}
