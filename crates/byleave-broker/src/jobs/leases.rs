//! Jobs, from their lease to their end.

use crate::caller::Caller;
use crate::state::{State, not_found};
use byleave_core::history::{Entry, Event};
use byleave_core::job::{Job, JobError, JobEvent, JobState, Lease, Port};
use byleave_core::request::RequestState;
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result, Timestamp, code};
use byleave_host::os::process;
use byleave_protocol::call::Held;
use byleave_store::{Durability, Selector};
use std::time::Duration;

/// Room for what byleave itself says after the limit.
const MAX_STORED: u64 = (code::MAX_OUTPUT_MIB + 1) << 20;

fn refused(error: JobError) -> Failure {
    Failure::refusal(error).code(Code::Settled)
}

fn durability(job: &Job) -> Durability {
    if job.submitted { Durability::Synced } else { Durability::Lazy }
}

impl State {
    pub fn job(&self, id: &str) -> Result<Job> {
        self.store.job(id)?.ok_or_else(|| not_found("job", id, "jobs"))
    }

    /// The job as the caller holds it, to be stored in this transaction. If that fails, the holder is forgotten when
    /// it exits.
    pub fn lease(&mut self, queued: &Job, caller: &Caller) -> Result<(Job, Held)> {
        let ((holder, pidfd), now) = (process::identify(caller.peer)?, self.store.now()?);
        let length = (queued.submitted || self.shared.is_some())
            .then(|| self.rulebook.own_settings().jobs.lease());
        let token = self.store.next_token()?;
        let lease = Lease {
            token,
            broker: self.id.clone(),
            holder,
            until: length.map(|length| now + length),
            seconds: length.map(|length| length.as_secs()),
        };
        let job = queued.after(&JobEvent::Take(lease), now).map_err(refused)?;
        self.jobs.insert(job.id.to_string(), (job.clone(), pidfd));
        self.reaper.wake();
        Ok((job, Held { job: queued.id.clone(), token, lease: length }))
    }

    /// The session has to be locked. `by` is who or what caused it.
    fn advance(&mut self, job: &Job, event: &JobEvent, by: &str) -> Result<Job> {
        let mut next = job.after(event, self.store.now()?).map_err(refused)?;
        if next.state == JobState::Lost || (*event == JobEvent::Cancel && job.reason.is_none()) {
            next.reason = Some(by.to_owned());
        }
        self.store.advance_job(job, &next)?;
        if next.state != job.state {
            let failed = next.status.filter(|status| *status != 0);
            let outcome = failed
                .map_or(next.state.to_string(), |status| format!("{} ({status})", next.state));
            let entry = Entry::new(
                Timestamp::now(),
                Event::Exit,
                Some(&job.session),
                outcome,
                by,
                &job.summary,
            );
            self.store.log(&Entry { job: Some(job.id.clone()), ..entry })?;
        }
        Ok(next)
    }

    /// Hands over the job as it is once its session is locked.
    fn change_job<T>(
        &mut self,
        known: &Job,
        durability: Durability,
        change: impl FnOnce(&mut Self, Job) -> Result<T>,
    ) -> Result<T> {
        self.change_session(&known.session, durability, |state, _| {
            change(state, state.job(&known.id)?)
        })
    }

    /// Does nothing if the holder has reported or renewed first.
    pub fn lose(&mut self, job: &Job, event: &JobEvent) -> Result<()> {
        let why = if *event == JobEvent::Expire { "its lease ran out" } else { "its process died" };
        // The token of a claim that was rolled back may have gone to another holder since.
        let holder = |job: &Job| job.lease.clone().map(|lease| (lease.broker, lease.holder));
        let lose = |state: &mut Self, stored: Job| {
            if holder(&stored) == holder(job) {
                state.advance(&stored, event, why).map(drop)
            } else {
                Ok(())
            }
        };
        match self.change_job(job, Durability::Lazy, lose) {
            Err(failure) if !matches!(failure.code, Code::Settled | Code::NotFound) => Err(failure),
            _ => Ok(()),
        }
    }

    pub fn renew(&mut self, id: &str, token: u64) -> Result<JobState> {
        self.change_job(&self.job(id)?, Durability::Lazy, |state, job| {
            let seconds = job.lease.as_ref().and_then(|lease| lease.seconds).unwrap_or_default();
            let until = state.store.now()? + Duration::from_secs(seconds);
            Ok(state.advance(&job, &JobEvent::Renew { token, until }, "")?.state)
        })
    }

    pub fn append(&mut self, id: &str, token: u64, end: u64, bytes: &OsText) -> Result<()> {
        self.change_job(&self.job(id)?, Durability::Lazy, |state, job| {
            let now = state.store.now()?;
            job.after(&JobEvent::Write { token }, now).map_err(refused)?;
            if end > MAX_STORED {
                Ok(())
            } else {
                state.store.add_output(&job, token, end, bytes, now)
            }
        })
    }

    pub fn describe_job(
        &mut self,
        id: &str,
        token: u64,
        service: bool,
        ports: Vec<Port>,
    ) -> Result<()> {
        self.change_job(&self.job(id)?, Durability::Lazy, |state, job| {
            state.advance(&job, &JobEvent::Describe { token, service, ports }, "").map(drop)
        })
    }

    pub fn finish(&mut self, id: &str, token: u64, status: i32) -> Result<Job> {
        let known = self.job(id)?;
        self.change_job(&known, durability(&known), |state, job| match job.status {
            // The reply to an earlier report was lost.
            Some(reported) if reported == status => Ok(job),
            _ => state.advance(&job, &JobEvent::Exit { token, status }, "the command"),
        })
    }

    pub fn cancel(&mut self, id: &str, caller: &Caller) -> Result<Job> {
        let (known, by) = (self.seen_job(caller, id)?, self.name_of(caller));
        self.change_job(&known, Durability::Synced, |state, job| {
            if !job.state.is_open() {
                return Err(Failure::refusal(format!("the job has already ended: {}", job.state))
                    .code(Code::Settled));
            }
            let job = state.cancel_job(&job, &by)?;
            state.withdraw(
                Selector::Call { session: &job.session, call: &job.id },
                RequestState::Cancelled,
            )?;
            Ok(job)
        })
        // It is killed even if that cannot be recorded.
        .inspect_err(|_| self.signal_holders(|job| job.id == known.id))
    }

    /// Its holder is told when this is committed, by whichever broker watches it.
    pub fn cancel_job(&mut self, job: &Job, by: &str) -> Result<Job> {
        self.advance(job, &JobEvent::Cancel, by)
    }

    /// Cancels the submitted job, if there is one, whose request or grant has ended.
    pub fn abandon(&mut self, job: Option<&str>, why: &str) -> Result<()> {
        match job.map(|job| self.job(job)).transpose()? {
            Some(job) if job.state == JobState::Queued => self.cancel_job(&job, why).map(drop),
            _ => Ok(()),
        }
    }

    pub fn signal_holders(&self, is_over: impl Fn(&Job) -> bool) {
        for (job, holder) in self.jobs.values().filter(|(job, _)| is_over(job)) {
            byleave_sandbox::send_cancellation(holder, job.token().unwrap_or_default());
        }
    }

    /// Brings a holder on this machine into line with its stored job.
    pub fn tell_holder(&mut self, id: &str) {
        let Some(Ok(job)) = self.jobs.contains_key(id).then(|| self.job(id)) else { return };
        if job.state != JobState::Running && job.status.is_none() {
            self.signal_holders(|held| held.id == id);
        }
        if job.status.is_some() {
            self.jobs.remove(id);
        }
    }
}
