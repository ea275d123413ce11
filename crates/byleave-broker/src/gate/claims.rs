//! Claims a grant.

use crate::caller::Caller;
use crate::locked::{self, LockedSession};
use crate::log::report;
use crate::state::askers::has_closed;
use crate::state::policies::LinkCheck;
use crate::state::{Broker, tickets};
use byleave_core::action::{Action, Target};
use byleave_core::grant::Grant;
use byleave_core::id::{SessionId, Ticket};
use byleave_core::job::{Job, Lease};
use byleave_core::ledger::{BeginClaim, Claim, Claimant, Claimed, Ending, ReportStart};
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::random_id;
use byleave_protocol::call::{self, GrantDetails, Held};
use byleave_store::Store;
use std::time::Duration;

pub(crate) fn details(broker: &Broker, grant: &Grant, session: &Session) -> GrantDetails {
    GrantDetails {
        asking: grant.ask.asking.clone(),
        action: grant.ask.terms.action.clone(),
        session: session.clone(),
        directories: (broker.home.config.clone().into(), broker.home.cache.clone().into()),
        credentials: Vec::new(),
    }
}

pub(crate) fn get_grant(broker: &Broker, ticket: &Ticket) -> Result<GrantDetails> {
    let found = locked::change(broker, &broker.tickets.session_of(ticket)?, |locked| {
        let grant = locked.apply(BeginClaim(ticket.clone()))?;
        Ok(grant.map(|grant| details(broker, &grant, locked.session())))
    })?;
    let details = found.ok_or_else(|| broker.tickets.refusal(ticket))?;
    let credentials = broker.policy(&details.session, LinkCheck::Now)?.settings.credentials.clone();
    Ok(GrantDetails { credentials, ..details })
}

pub(crate) fn session_of_ticket(
    caller: &Caller<'_>,
    call: call::SessionOfTicket,
) -> Result<Session> {
    caller.broker.session(&caller.broker.tickets.session_of(&call.ticket)?)
}

pub(crate) fn started(caller: &Caller<'_>, call::Started { ticket }: call::Started) -> Result<()> {
    let Ok(session) = caller.broker.tickets.session_of(&ticket) else { return Ok(()) };
    locked::change(caller.broker, &session, |locked| locked.apply(ReportStart(ticket)))
}

pub(crate) fn awaits_claim(caller: &Caller<'_>, call: call::AwaitsClaim) -> Result<bool> {
    Ok(caller.broker.tickets.awaits_claim(&call.launch, caller.broker.read(Store::now)?))
}

/// For a claimant that has failed or left before it could spend its grant.
pub(crate) fn give_up(broker: &Broker, session: &SessionId, ticket: Ticket, why: &str) {
    locked::end(broker, session, Ending::Claim(ticket, why.into())).unwrap_or_else(report);
}

pub(crate) fn claim(
    caller: &Caller<'_>,
    ticket: &Ticket,
    targets: &[Target],
) -> Result<call::Claimed> {
    let broker = caller.broker;
    let session = broker.tickets.session_of(ticket)?;
    let claimed = spend_local(caller, &session, ticket, targets)
        .inspect_err(|failure| give_up(broker, &session, ticket.clone(), &failure.cause))?;
    match claimed {
        Claimed::Spent(_, job) => Ok(call::Claimed::Spent(job.as_deref().map(held))),
        Claimed::AskAgain(_) => Ok(call::Claimed::AskAgain),
        Claimed::Refused(refusal) => Err(refusal),
        Claimed::NoGrant => Err(broker.tickets.refusal(ticket)),
    }
}

fn spend_local(
    caller: &Caller<'_>,
    session: &SessionId,
    ticket: &Ticket,
    targets: &[Target],
) -> Result<Claimed> {
    let broker = caller.broker;
    let token = broker.new_lease_token()?;
    locked::change(broker, session, |locked| {
        // It gave up while this broker was stopped or busy, so nobody would run the job or report its end.
        if has_closed(&caller.stream) {
            return Err(Failure::new("its claimant went away"));
        }
        locked.enforce_limits_on_mode()?;
        let is_run =
            locked.ledger.grant(ticket).is_some_and(|grant| grant.ask.terms.action.run.is_some());
        let claimant = if is_run {
            // A broker that has the database to itself watches the holder instead.
            let length = broker.is_shared().then(|| broker.policies.own_settings().jobs.lease());
            Claimant::Holder(
                random_id(10)?.into(),
                lease(caller, token, length, locked.ledger.now())?,
            )
        } else {
            Claimant::Agent
        };
        spend(locked, caller, Claim { ticket: ticket.clone(), targets, claimant })
    })
}

pub(crate) fn lease(
    caller: &Caller<'_>,
    token: u64,
    length: Option<Duration>,
    now: Timestamp,
) -> Result<Lease> {
    Ok(Lease {
        token,
        broker: caller.broker.id.clone(),
        holder: caller.identify()?.0,
        until: length.map(|length| now + length),
        seconds: length.map(|length| length.as_secs()),
    })
}

/// Applies a claim. If that starts a job, the caller is watched as its holder.
pub(crate) fn spend(
    locked: &mut LockedSession<'_>,
    caller: &Caller<'_>,
    claim: Claim<'_>,
) -> Result<Claimed> {
    let claimed = locked.apply(claim)?;
    if let Claimed::Spent(_, Some(job)) = &claimed {
        let (job, (_, exit)) = (Job::clone(job), caller.identify()?);
        locked.after_commit(move |broker| {
            let has_deadline = job.lease.as_ref().is_some_and(|lease| lease.until.is_some());
            if broker.processes.hold(job, exit) || has_deadline {
                broker.chores.wake();
            }
        });
    }
    Ok(claimed)
}

pub(crate) fn held(job: &Job) -> Held {
    let seconds = job.lease.as_ref().and_then(|lease| lease.seconds);
    Held {
        job: job.id.clone(),
        token: job.token().unwrap_or_default(),
        lease: seconds.map(Duration::from_secs),
    }
}

pub(crate) fn claim_remote(
    caller: &Caller<'_>,
    call::ClaimRemote { ticket }: call::ClaimRemote,
) -> Result<Action> {
    let stored = || caller.broker.read(|store| store.grant_state(&ticket));
    let (session, _) = stored()?.ok_or_else(|| tickets::refusal(None))?;
    match caller.remote_session(&session) {
        Ok(_) => {}
        Err(failure) if failure.code == Code::Unavailable => return Err(failure),
        Err(_) => return Err(tickets::refusal(None)),
    }
    let claimed = locked::change(caller.broker, &session, |locked| {
        locked.sync();
        locked.enforce_limits_on_mode()?;
        locked.apply(Claim { ticket: ticket.clone(), targets: &[], claimant: Claimant::Remote })
    })?;
    match claimed {
        Claimed::Spent(grant, _) => Ok(grant.ask.terms.action.clone()),
        Claimed::AskAgain(refusal) | Claimed::Refused(refusal) => Err(refusal),
        Claimed::NoGrant => Err(tickets::refusal(stored()?.map(|(_, state)| state))),
    }
}
