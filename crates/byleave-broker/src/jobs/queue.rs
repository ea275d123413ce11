//! Submitted code: its way into the queue, and out of it.

use crate::caller::Caller;
use crate::gate::{claims, submit};
use crate::lock::lock;
use crate::locked;
use crate::quota;
use crate::secrets;
use crate::state::askers::WaitingClient;
use byleave_core::grant::CallContext;
use byleave_core::id::{JobId, SessionId, Ticket};
use byleave_core::job::Job;
use byleave_core::ledger::{Claim, Claimant, Claimed, Ending, Outcome, Source, Submit};
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call::{GrantDetails, Held, Queue, Take};
use byleave_store::SERVERS;

const MAX_KEY: usize = 256;

/// Also says whether the job is new.
pub(crate) fn queue(caller: &Caller<'_>, call: Queue) -> Result<(Job, bool)> {
    if call.key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_KEY) {
        let cause = format!("an idempotency key has 1 to {MAX_KEY} bytes");
        return Err(Failure::refusal(cause).code(Code::Invalid));
    }
    let session = match caller.user {
        Some(_) => caller.remote_session(&call.asking.session)?,
        None => caller.broker.session(&call.asking.session)?,
    };
    let (key, digest) = (call.key.clone(), call.digest.clone());
    let earlier = || match &key {
        Some(key) => submitted_with(caller, &session.owner, key, &digest),
        None => Ok(None),
    };
    if let Some(job) = earlier()? {
        return Ok((job, false));
    }
    match add(caller, &session, call) {
        Ok(job) => Ok((job, true)),
        // Another call with the same key may have come first.
        Err(failure) => earlier()?.map(|job| (job, false)).ok_or(failure),
    }
}

fn submitted_with(
    caller: &Caller<'_>,
    owner: &str,
    key: &str,
    digest: &str,
) -> Result<Option<Job>> {
    caller.broker.read(|store| match store.submission(owner, key)? {
        None => Ok(None),
        Some((job, before)) if before == digest => {
            store.job(&job)?.map(Some).ok_or_else(|| Failure::not_found("job", &job, "jobs"))
        }
        Some((job, _)) => {
            let cause = format!(
                "this idempotency key was used for job {job}, with other code or capabilities"
            );
            Err(Failure::refusal(cause).hint("use a new key").code(Code::KeyConflict))
        }
    })
}

fn add(
    caller: &Caller<'_>,
    session: &Session,
    Queue { asking, action, key, digest }: Queue,
) -> Result<Job> {
    let pool = if caller.user.is_some() { SERVERS } else { &caller.broker.workers.pool };
    quota::check_storage_of(caller)?;
    quota::check_open_jobs(caller)?;
    secrets::remember(caller.broker, &session.id, &action)?;
    let id = JobId::from(asking.call.as_str());
    let asking = CallContext { of_job: true, ..asking };
    let submit = Submit { asking, action, source: Source::Queue { pool: pool.into() } };
    // A refusal is committed, since it is logged.
    locked::change(caller.broker, &session.id, |locked| {
        locked.sync();
        if let Outcome::Refused(refusal) = submit::decide(locked, submit, WaitingClient(None))? {
            return Ok(Err(Failure::refusal(refusal.reason)));
        }
        if let Some(key) = key {
            let (owner, id) = (session.owner.clone(), id.clone());
            locked.write(move |store| store.add_submission(&owner, &key, &id, &digest));
        }
        locked.ledger.job(&id).cloned().map(Ok)
    })?
}

pub(crate) fn take(caller: &Caller<'_>, _: Take) -> Result<Option<(GrantDetails, Held)>> {
    let broker = caller.broker;
    broker.workers.note_call(caller.peer);
    // Otherwise two workers could each see room for one more of an owner's jobs.
    let _taking = lock(&broker.workers.taking);
    let (quota, mut tried) = (broker.policies.own_settings().quota, None);
    while let Some((session, ticket)) =
        broker.read(|store| store.next_ready(broker.workers.pools(), quota))?
    {
        if tried.replace(ticket.clone()).as_ref() == Some(&ticket) {
            break;
        }
        match take_one(caller, &session, &ticket) {
            Ok(Some(taken)) => return Ok(Some(taken)),
            // Another worker came first, or the grant no longer holds.
            Ok(None) => {}
            Err(failure) if failure.code == Code::Unavailable => return Err(failure),
            // Such as a broken policy. Left in the queue, the job would hold up every one behind it.
            Err(failure) => locked::end(broker, &session, Ending::Grant(ticket, failure.cause))?,
        }
    }
    Ok(None)
}

/// Spends the grant and takes the lease in one synced change.
fn take_one(
    caller: &Caller<'_>,
    session: &SessionId,
    ticket: &Ticket,
) -> Result<Option<(GrantDetails, Held)>> {
    let broker = caller.broker;
    // This is the worker's fault, and not the job's.
    caller.identify().map_err(|failure| failure.code(Code::Unavailable))?;
    let (token, length) = (broker.new_lease_token()?, broker.policies.own_settings().jobs.lease());
    locked::change(broker, session, |locked| {
        locked.sync();
        locked.enforce_limits_on_mode()?;
        let claimant =
            Claimant::Worker(claims::lease(caller, token, Some(length), locked.ledger.now())?);
        let claim = Claim { ticket: ticket.clone(), targets: &[], claimant };
        Ok(match claims::spend(locked, caller, claim)? {
            Claimed::Spent(grant, Some(job)) => {
                Some((claims::details(broker, &grant, locked.session()), claims::held(&job)))
            }
            _ => None,
        })
    })
}
