//! What a dead broker, a dead worker or a passed deadline leaves behind.

use crate::sessions::endings::Ending;
use crate::state::State;
use byleave_core::grant::Grant;
use byleave_core::job::JobEvent;
use byleave_core::request::RequestState;
use byleave_core::{Result, Timestamp};
use byleave_host::home::Home;
use byleave_host::os::process;
use byleave_store::{Durability, Selector};
use std::time::Instant;

impl State {
    /// Picks up from this home's last broker: its requests and grants are dead, and its jobs and launches carry on if
    /// their processes do.
    pub fn recover(home: &Home) -> Result<Self> {
        let mut state = Self::open_store(home)?;
        for job in state.store.open_jobs(None)? {
            let Some(lease) = job.lease.clone().filter(|lease| lease.broker == state.id) else {
                continue;
            };
            match process::watch(lease.holder) {
                Some(pidfd) => {
                    state.jobs.insert(job.id.to_string(), (job.clone(), pidfd.into()));
                    state.tell_holder(&job.id);
                }
                None => state.lose(&job, &JobEvent::HolderGone { token: lease.token })?,
            }
        }
        for launch in state.store.launches(&state.id)? {
            match process::watch(launch.process) {
                Some(pidfd) => {
                    _ = state.launches.insert(launch.id.to_string(), (launch, pidfd.into()))
                }
                None => state.end_launch(&launch.id)?,
            }
        }
        state.bury(&state.id.clone())?;
        state.renew_own_lease()?;
        Ok(state)
    }

    fn bury(&mut self, broker: &str) -> Result<()> {
        for request in self.store.waiting(Selector::Broker(broker))? {
            self.end(Ending::Request(request.id.into(), RequestState::BrokerRestarted))?;
        }
        for grant in self.store.unspent_grants(Selector::Broker(broker))? {
            self.void(&grant, "its approval ended when the broker restarted")?;
        }
        for session in self.store.open_sessions()? {
            if session.ephemeral
                && !session.remote
                && session.broker == broker
                && self.store.open_jobs(Some(&session.id))?.is_empty()
            {
                self.end_session(&session.id)?;
            }
        }
        Ok(())
    }

    fn void(&mut self, grant: &Grant, why: &str) -> Result<()> {
        self.change_session(&grant.ask.asking.session, Durability::Lazy, |state, _| {
            if state.store.unspent_grant(&grant.ticket)?.is_none() {
                return Ok(());
            }
            state.void_grant(grant, why)?;
            state.abandon(grant.ask.job.as_deref(), why)
        })
    }

    pub fn renew_own_lease(&mut self) -> Result<()> {
        if self.shared.is_none() {
            return Ok(());
        }
        let lease = self.rulebook.own_settings().jobs.lease();
        let until = self.store.now()? + lease;
        self.change(Durability::Lazy, |state| state.store.renew_broker(&state.id, until))?;
        let ((first, last), now) = (self.renewals, Instant::now());
        self.renewals = (if now - last > lease / 2 { now } else { first }, now);
        Ok(())
    }

    /// After an outage of the database every broker looks dead, so the others get a lease's time to speak.
    fn can_judge_silence(&mut self) -> bool {
        let ((first, last), lease) = (self.renewals, self.rulebook.own_settings().jobs.lease());
        last - first >= lease && last.elapsed() <= lease / 2
    }

    /// Ends what has run out. Returns the time until something else will.
    pub fn sweep(&mut self) -> Result<Option<std::time::Duration>> {
        self.pay()?;
        let now = self.store.now()?;
        let is_due = |deadline: Option<Timestamp>| deadline.is_some_and(|deadline| deadline <= now);
        if self.shared.is_some() && self.can_judge_silence() {
            for broker in self.store.silent_brokers(now)? {
                self.bury(&broker)?;
                self.change(Durability::Lazy, |state| state.store.forget_broker(&broker, now))?;
            }
        }
        let mut next = self.store.next_deadline()?;
        if is_due(next) {
            for request in self.store.waiting(Selector::Expired(now))? {
                self.end(Ending::Request(request.id.into(), RequestState::Expired))?;
            }
            for job in self.store.overdue_jobs(now)? {
                self.lose(&job, &JobEvent::Expire)?;
            }
            for grant in self
                .store
                .unspent_grants(Selector::Expired(now))?
                .iter()
                .filter(|grant| grant.ask.job.is_some())
            {
                self.void(grant, "no worker took it before its approval expired")?;
            }
            next = self.store.next_deadline()?;
        }
        Ok(next.map(|next| next.duration_since(now).try_into().unwrap_or_default()))
    }
}
