//! Finds sessions as a person names them.

use crate::caller::Caller;
use crate::state::Broker;
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;

/// One of the broker's own user, by its name, or any by its id.
pub(crate) fn by_id_or_name(broker: &Broker, given: &str) -> Result<Session> {
    let mut named = broker.read(|store| store.sessions_named(&broker.owner, given))?;
    match (broker.session(given), named.pop()) {
        (Err(_), Some(only)) if named.is_empty() => Ok(only),
        (Err(_), Some(_)) => Err(several_named(given)),
        (by_id, _) => by_id,
    }
}

/// One that the caller may see, by its id, or by its name if no other of them has that.
pub(crate) fn seen(caller: &Caller<'_>, given: &str) -> Result<Session> {
    let by_id = caller.seen_session(given);
    if !by_id.as_ref().is_err_and(|failure| failure.code == Code::NotFound) {
        return by_id;
    }
    let mut named = Vec::new();
    for session in caller.broker.read(|store| store.all_sessions_named(given))? {
        named.extend(caller.sees(&session.id)?.then_some(session));
    }
    if named.iter().any(|session| session.owner == caller.name()) {
        named.retain(|session| session.owner == caller.name());
    }
    match named.pop() {
        Some(_) if !named.is_empty() => Err(several_named(given)),
        Some(only) => Ok(only),
        None => by_id,
    }
}

fn several_named(given: &str) -> Failure {
    Failure::new(format!("several sessions are named {given}"))
        .hint("use the id that `byleave sessions` shows")
        .code(Code::Invalid)
}

pub(crate) fn reach(
    caller: &Caller<'_>,
    call::Reach { session, workspace }: call::Reach,
) -> Result<Session> {
    let broker = caller.broker;
    caller.require_approver("forward a port")?;
    let newest_here = || {
        let mut jobs = broker.processes.jobs();
        jobs.retain(|job| {
            !job.submitted
                && broker.session(&job.session).is_ok_and(|its| its.workspace == workspace)
        });
        jobs.into_iter().max_by_key(|job| job.started_at).map(|job| job.session.into())
    };
    let Some(session) = session.or_else(newest_here) else {
        return Err(Failure::new("no command is running in this workspace")
            .hint("start the server first, or name its session with --session"));
    };
    let session = by_id_or_name(broker, &session)?;
    if session.ephemeral {
        return Err(Failure::new("that command has a loopback to itself")
            .hint("start it with `byleave exec --session NAME`"));
    }
    Ok(session)
}
