//! The ends of turns and sessions.

use crate::caller::Caller;
use crate::locked;
use crate::state::Broker;
use byleave_core::Result;
use byleave_core::id::{SessionId, TurnId};
use byleave_core::ledger::{BeginTurn, Ending};
use byleave_protocol::call;

pub(crate) fn begin_turn(
    caller: &Caller<'_>,
    call::BeginTurn { session, turn }: call::BeginTurn,
) -> Result<()> {
    let broker = caller.broker;
    let begun = broker.session(&session).and_then(|known| {
        if let Some(last) = known.turn {
            locked::end(broker, &session, Ending::Turn(last))?;
        }
        locked::change(broker, &session, |locked| locked.apply(BeginTurn(turn)))
    });
    broker.workspaces.end_all_turns(&session);
    begun
}

pub(crate) fn end_turn(broker: &Broker, session: &SessionId, turn: &TurnId) -> Result<()> {
    let ended = locked::end(broker, session, Ending::Turn(turn.clone()));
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
    let ended = locked::end(broker, session, Ending::Session);
    // Its jobs are killed even if that cannot be recorded.
    if ended.is_err() {
        broker.processes.cancel(|job| job.session == *session);
    }
    broker.workspaces.end_all_turns(session);
    ended
}
