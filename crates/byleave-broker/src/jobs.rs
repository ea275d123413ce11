//! Jobs, from their claim to their end.

use crate::state::{State, identify};
use byleave_core::history::{Entry, Event};
use byleave_core::job::{Job, JobEvent};
use byleave_core::{Failure, Result, Timestamp};
use byleave_store::Durability;
use rustix::process::Signal;

/// Tells a job's holder to kill the job. A signal still reaches it after a restart of the broker, nothing else sends
/// this one, and a holder that is not yet listening dies of it.
pub const CANCEL_SIGNAL: Signal = Signal::POWER;

impl State {
    fn job(&self, id: &str) -> Result<Job> {
        self.store.read().job(id)?.ok_or_else(|| {
            Failure::new(format!("there is no job {id}")).hint("`byleave jobs` lists them")
        })
    }

    pub fn advance(&mut self, mut job: Job, event: JobEvent, by: &str) -> Result<Job> {
        let (from, now) = (job.state, Timestamp::now());
        let Some(next) = from.after(event) else { return Ok(job) };
        job.state = next;
        job.ended_at = (!next.is_open()).then_some(now);
        if let JobEvent::Exit(status) = event {
            job.status = Some(status);
        }
        if let (JobEvent::Cancel, Some((_, holder))) = (event, self.jobs.get(&job.id)) {
            let _ = rustix::process::pidfd_send_signal(holder, CANCEL_SIGNAL);
            let _ = rustix::process::pidfd_send_signal(holder, Signal::CONT);
        }
        let outcome = job
            .status
            .filter(|status| *status != 0)
            .map_or(next.to_string(), |status| format!("{next} ({status})"));
        let entry = Entry {
            job: Some(job.id.clone()),
            ..Entry::new(now, Event::Exit, Some(&job.session), outcome, by, &job.summary)
        };
        self.store.change(Durability::Lazy, |records| {
            records.advance_job(&job, from).and_then(|()| records.log(&entry))
        })?;
        match self.jobs.get_mut(&job.id) {
            Some((open, _)) if next.is_open() => *open = job.clone(),
            _ => _ = self.jobs.remove(&job.id),
        }
        self.changed(false);
        Ok(job)
    }

    pub fn finish(&mut self, id: &str, status: i32, peer: u32) -> Result<Job> {
        let job = self.job(id)?;
        if identify(peer)?.0 != job.holder {
            return Err(Failure::refusal("only a job's holder can report its exit"));
        }
        self.advance(job, JobEvent::Exit(status), "the command")
    }

    pub fn cancel(&mut self, id: &str) -> Result<Job> {
        match self.job(id)? {
            job if job.state.is_open() => self.advance(job, JobEvent::Cancel, &self.owner.clone()),
            job => Err(Failure::refusal(format!("the job has already ended: {}", job.state))),
        }
    }

    pub fn cancel_jobs(&mut self, by: &str, is_over: impl Fn(&Job) -> bool) -> Result<()> {
        let jobs: Vec<Job> =
            self.jobs.values().map(|(job, _)| job).filter(|job| is_over(job)).cloned().collect();
        // Each is signalled, even if an earlier one could not be recorded.
        let results: Vec<_> =
            jobs.into_iter().map(|job| self.advance(job, JobEvent::Cancel, by).map(drop)).collect();
        results.into_iter().collect()
    }
}
