//! Submits an action, and waits for what becomes of it.

use crate::caller::Caller;
use crate::locked::{self, LockedSession};
use crate::quota;
use crate::secrets;
use crate::state::askers::WaitingClient;
use crate::state::watchers::Subscription;
use byleave_core::id::{RequestId, SessionId, Ticket};
use byleave_core::ledger::{Outcome, Refusal, Source, Submit};
use byleave_core::request::{Request, RequestState};
use byleave_core::{Failure, Result};
use byleave_protocol::call;
use std::sync::Arc;

pub(crate) fn submit(
    caller: &Caller<'_>,
    call::Submit { asking, action, pinned }: call::Submit,
) -> Result<Outcome> {
    let (broker, link_check) = (caller.broker, caller.link_check());
    caller.end_assessing();
    secrets::remember(broker, &asking.session, &action)?;
    locked::change(broker, &asking.session.clone(), |locked| {
        locked.set_link_check(link_check);
        let source = Source::Local { broker: broker.id.clone(), pinned };
        let asker = WaitingClient(Some(Arc::clone(&caller.stream)));
        decide(locked, Submit { asking, action, source }, asker)
    })
}

pub(crate) fn ask_remote(
    caller: &Caller<'_>,
    call::AskRemote { asking, action }: call::AskRemote,
) -> Result<Outcome> {
    let session = caller.remote_session(&asking.session)?;
    quota::check_storage_of(caller)?;
    locked::change(caller.broker, &session.id, |locked| {
        decide(locked, Submit { asking, action, source: Source::Remote }, WaitingClient(None))
    })
}

/// Applies a submission, and tells the user if it raises a request on this machine.
pub(crate) fn decide(
    locked: &mut LockedSession<'_>,
    submit: Submit,
    asker: WaitingClient,
) -> Result<Outcome> {
    locked.enforce_limits_on_mode()?;
    let outcome = locked.apply(submit)?;
    if let Outcome::Waiting(request) = &outcome
        && !locked.session().remote
    {
        let (request, home) = (request.clone(), locked.session().home.clone());
        locked.after_commit(move |broker| {
            broker.askers.add(
                &request,
                asker,
                broker.policies.own_settings().notify.clone(),
                &home,
            );
        });
    }
    Ok(outcome)
}

/// Returns once a local request has stopped waiting.
pub(crate) fn wait(
    caller: &Caller<'_>,
    session: &SessionId,
    request: &RequestId,
) -> Result<Outcome> {
    caller.wait_for(Subscription::Only(request.to_string()), None, |_| {
        let outcome = locked::change(caller.broker, session, |locked| outcome(locked, request))?;
        // The asker of a broker that stops is told that it has lost the broker, and what to do.
        Ok(outcome.filter(|_| !caller.broker.is_stopping()))
    })
}

/// What a request's asker is told. `None` while it waits.
fn outcome(locked: &LockedSession<'_>, id: &RequestId) -> Result<Option<Outcome>> {
    if let Some(grant) =
        locked.ledger.grants().iter().find(|grant| grant.request.as_ref() == Some(id))
    {
        return Ok(Some(Outcome::Granted { ticket: grant.ticket.clone() }));
    }
    let request = locked.read(|store| store.request(id))?;
    let request = request.ok_or_else(|| Failure::not_found("request", id, "pending"))?;
    let reason = match (request.state, &request.claim_reason) {
        (RequestState::Waiting, _) => return Ok(None),
        (RequestState::Allowed, Some(why)) => format!("Not run: {why}."),
        (RequestState::Allowed, None) => "Not run: its approval has ended.".into(),
        _ => request.refusal(),
    };
    let decided = matches!(request.state, RequestState::Denied | RequestState::Rejected);
    Ok(Some(Outcome::Refused(Refusal { reason, stop: request.stop, decided })))
}

pub(crate) fn outcome_of(
    caller: &Caller<'_>,
    call::OutcomeOf { request }: call::OutcomeOf,
) -> Result<(Request, Option<Ticket>)> {
    let request = caller.seen_request(&request)?;
    caller.remote_session(&request.session)?;
    let has_ticket = request.state == RequestState::Allowed && request.job.is_none();
    let ticket =
        if has_ticket { caller.broker.read(|store| store.ticket(&request.id))? } else { None };
    Ok((request, ticket))
}
