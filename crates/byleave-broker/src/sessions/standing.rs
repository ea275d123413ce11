//! Whether a session is working, waiting or idle.

use crate::caller::Caller;
use byleave_core::session::{Session, SessionState, Standing};
use byleave_core::{Result, Timestamp};
use byleave_protocol::call;
use byleave_store::Store;

pub(crate) fn of(store: &Store, session: &Session) -> Result<Standing> {
    let last_active_at = store.last_logged(&session.id)?.unwrap_or(session.created_at);
    let state = if session.ended {
        SessionState::Ended
    } else if !store.waiting_in(&session.id)?.is_empty() {
        SessionState::Waiting
    } else if session.seems_in_turn(last_active_at, Timestamp::now())
        || store.has_running_command(&session.id)?
    {
        SessionState::Working
    } else {
        SessionState::Idle
    };
    Ok(Standing { state, last_active_at, approvers: store.shares(&session.id)? })
}

pub(crate) fn list(caller: &Caller<'_>, call: call::Standings) -> Result<Vec<Standing>> {
    let sessions = call.sessions.iter().map(|id| caller.seen_session(id));
    sessions
        .map(|session| session.and_then(|it| caller.broker.read(|store| of(store, &it))))
        .collect()
}
