//! The ends of turns and sessions.

use crate::caller::Caller;
use crate::locked;
use crate::state::Broker;
use byleave_core::id::{SessionId, TurnId};
use byleave_core::ledger::{BeginTurn, Ending};
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;

pub(crate) fn begin_turn(
    caller: &Caller<'_>,
    call::BeginTurn { session, turn, prompt }: call::BeginTurn,
) -> Result<()> {
    let broker = caller.broker;
    let begun = broker.session(&session).and_then(|known| {
        if let Some(last) = known.turn {
            locked::end(broker, &session, Ending::Turn(last))?;
        }
        locked::change(broker, &session, |locked| {
            locked.apply(BeginTurn { turn, prompt, by: caller.person() })
        })
    });
    broker.workspaces.end_all_turns(&session);
    begun
}

pub(crate) fn end_turn(broker: &Broker, session: &SessionId, turn: &TurnId) -> Result<()> {
    // PostgreSQL takes no such text, and an ending that cannot be stored voids all of the session's grants.
    if turn.contains('\0') {
        return Err(Failure::new("a turn's id cannot hold a NUL").code(Code::Invalid));
    }
    let ending = if broker.is_shared() { Ending::SharedTurn } else { Ending::Turn };
    let ended = locked::end(broker, session, ending(turn.clone()));
    broker.workspaces.end_turn(session, turn);
    ended
}

pub(crate) fn interrupt(
    caller: &Caller<'_>,
    call::Interrupt { session }: call::Interrupt,
) -> Result<()> {
    locked::end(caller.broker, &session, Ending::Interrupt)
}

pub(crate) fn end_session(broker: &Broker, session: &SessionId) -> Result<()> {
    let ended = end_all_but_undo(broker, session);
    broker.workspaces.end_all_turns(session);
    ended
}

/// For the reaper, which must not wait for one workspace.
pub(crate) fn end_session_without_waiting(broker: &Broker, session: SessionId) -> Result<()> {
    let ended = end_all_but_undo(broker, &session);
    broker.workspaces.without_waiting(move |workspaces| workspaces.end_all_turns(&session));
    ended
}

fn end_all_but_undo(broker: &Broker, session: &SessionId) -> Result<()> {
    let ended = locked::end(broker, session, Ending::Session);
    // Its jobs are killed even if that cannot be recorded.
    if ended.is_err() {
        broker.processes.cancel(|job| job.session == *session);
    }
    ended
}
