//! Jobs, from their lease to their end.

use crate::caller::Caller;
use crate::locked;
use crate::state::Broker;
use crate::state::watchers::Subscription;
use byleave_core::id::{JobId, SessionId};
use byleave_core::job::{Job, JobEvent, JobState};
use byleave_core::ledger::{AdvanceJob, CancelJob};
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result, code};
use byleave_protocol::call;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

/// Room for what byleave itself says after the limit.
const MAX_STORED: u64 = (code::MAX_OUTPUT_MIB + 1) << 20;

/// The job as it was at some time since it was taken. Only a locked session shows it as it is.
fn known(broker: &Broker, id: &JobId) -> Result<Job> {
    match broker.processes.job(id) {
        Some(held) => Ok(held),
        None => {
            broker.read(|store| store.job(id))?.ok_or_else(|| Failure::not_found("job", id, "jobs"))
        }
    }
}

fn advance(
    broker: &Broker,
    session: &SessionId,
    job: JobId,
    event: JobEvent,
    by: &str,
) -> Result<Job> {
    locked::change(broker, session, |locked| locked.apply(AdvanceJob { job, event, by }))
}

/// Ends a job whose lease has run out, or whose holder has died. Does nothing if the holder reported or renewed first.
pub(crate) fn lose(broker: &Broker, job: &Job, event: JobEvent) -> Result<()> {
    let why = if event == JobEvent::Expire { "its lease ran out" } else { "its process died" };
    match advance(broker, &job.session, job.id.clone(), event, why) {
        Err(failure) if !matches!(failure.code, Code::Settled | Code::NotFound) => Err(failure),
        _ => Ok(()),
    }
}

pub(crate) fn renew(
    caller: &Caller<'_>,
    call::Renew { job, token }: call::Renew,
) -> Result<JobState> {
    let known = known(caller.broker, &job)?;
    let seconds = known.lease.and_then(|lease| lease.seconds).unwrap_or_default();
    locked::change(caller.broker, &known.session, |locked| {
        let until = locked.ledger.now() + Duration::from_secs(seconds);
        Ok(locked.apply(AdvanceJob { job, event: JobEvent::Renew { token, until }, by: "" })?.state)
    })
}

pub(crate) fn append(
    caller: &Caller<'_>,
    call::Append { job, token, end, bytes }: call::Append,
) -> Result<()> {
    locked::change(caller.broker, &known(caller.broker, &job)?.session, |locked| {
        let job = locked.apply(AdvanceJob { job, event: JobEvent::Write { token }, by: "" })?;
        if end <= MAX_STORED {
            let now = locked.ledger.now();
            locked.write(move |store| store.add_output(&job, token, end, &bytes, now));
        }
        Ok(())
    })
}

pub(crate) fn describe(caller: &Caller<'_>, call: call::DescribeJob) -> Result<()> {
    let call::DescribeJob { job, token, service, ports } = call;
    let session = known(caller.broker, &job)?.session;
    advance(caller.broker, &session, job, JobEvent::Describe { token, service, ports }, "")
        .map(drop)
}

pub(crate) fn finish(
    caller: &Caller<'_>,
    call::Finish { job, token, status }: call::Finish,
) -> Result<()> {
    let (broker, known) = (caller.broker, known(caller.broker, &job)?);
    let finished = locked::change(broker, &known.session, |locked| {
        if known.submitted {
            locked.sync();
        }
        locked.apply(AdvanceJob { job, event: JobEvent::Exit { token, status }, by: "the command" })
    });
    // A job that was given up as lost has still ended for its holder, which may live on.
    let has_ended = match &finished {
        Ok(_) => true,
        Err(failure) => failure.code == Code::Settled && known.token() == Some(token),
    };
    if has_ended {
        broker.processes.release(&known.id);
        broker.end_call(&known.session, &known.call);
    }
    finished.map(drop)
}

pub(crate) fn cancel(caller: &Caller<'_>, call: call::Cancel) -> Result<Job> {
    let known = caller.seen_job(&call.job)?;
    let cancelled = locked::change(caller.broker, &known.session, |locked| {
        locked.sync();
        locked.apply(CancelJob { job: known.id.clone(), by: &caller.person() })
    });
    // Its holder is told when this is committed, by whichever broker watches it. It is killed even if that fails.
    cancelled.inspect_err(|_| caller.broker.processes.cancel(|job| job.id == known.id))
}

pub(crate) fn show(caller: &Caller<'_>, call: call::ShowJob) -> Result<Job> {
    caller.seen_job(&call.job)
}

pub(crate) fn output(
    caller: &Caller<'_>,
    call::Output { job, offset, seconds }: call::Output,
) -> Result<(Job, OsText)> {
    caller.wait_for(Subscription::Only(job.to_ascii_lowercase()), Some(seconds), |is_late| {
        let job = caller.seen_job(&job)?;
        let bytes = caller.broker.read(|store| store.output(&job.id, offset))?;
        let is_ready = is_late || !bytes.is_empty() || !job.state.is_open();
        Ok(is_ready.then(|| (job, OsString::from_vec(bytes).into())))
    })
}
