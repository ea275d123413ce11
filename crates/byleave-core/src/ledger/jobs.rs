//! Takes a job from its lease to its end.

use super::record::Selector;
use super::state::{Ledger, Transition};
use crate::id::JobId;
use crate::job::{Job, JobEvent};
use crate::request::RequestState;
use crate::{Code, Failure, Result};

/// Any event but the taking of a job, which only a claim does.
pub struct AdvanceJob<'a> {
    pub job: JobId,
    pub event: JobEvent,
    /// Who or what caused it.
    pub by: &'a str,
}

impl Transition for AdvanceJob<'_> {
    type Outcome = Job;

    fn reads(&self) -> Selector {
        Selector::Job(self.job.clone())
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Job> {
        let job = ledger.job(&self.job)?;
        match self.event {
            JobEvent::Take(_) => Err(Failure::new("a job is taken only by claiming its grant")),
            // The reply to an earlier report was lost.
            JobEvent::Exit { status, .. } if job.status == Some(status) => Ok(job.clone()),
            // Output is stored beside the job, which stays as it is.
            JobEvent::Write { .. } => Ok(job.after(&self.event, ledger.now)?),
            _ => ledger.advance(&self.job, &self.event, self.by),
        }
    }
}

/// Cancels a job, and ends the request or grant that it waits for.
pub struct CancelJob<'a> {
    pub job: JobId,
    pub by: &'a str,
}

impl Transition for CancelJob<'_> {
    type Outcome = Job;

    fn reads(&self) -> Selector {
        Selector::Job(self.job.clone())
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Job> {
        let state = ledger.job(&self.job)?.state;
        if !state.is_open() {
            return Err(
                Failure::refusal(format!("the job has already ended: {state}")).code(Code::Settled)
            );
        }
        let job = ledger.advance(&self.job, &JobEvent::Cancel, self.by)?;
        ledger.withdraw(&self.reads(), RequestState::Cancelled)?;
        Ok(job)
    }
}
