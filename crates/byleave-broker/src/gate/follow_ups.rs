//! What an agent says about a call after it was allowed.

use crate::caller::Caller;
use crate::locked;
use byleave_core::Result;
use byleave_core::ledger::{Done, Ending, FollowUp, Outcome};
use byleave_core::request::RequestState;
use byleave_protocol::call;

pub(crate) fn follow_up(caller: &Caller<'_>, asked: call::FollowUp) -> Result<Option<Outcome>> {
    let call::FollowUp { session, turn, ticket, call, key } = asked;
    locked::change(caller.broker, &session, |locked| {
        locked.apply(FollowUp { turn, ticket, call, key })
    })
}

pub(crate) fn done(
    caller: &Caller<'_>,
    call::Done { session, call, key }: call::Done,
) -> Result<()> {
    let (broker, done) = (caller.broker, Done { call: call.clone(), key });
    for question in locked::change(broker, &session, |locked| locked.apply(done))? {
        locked::end(broker, &session, Ending::Request(question, RequestState::AnsweredInAgent))?;
    }
    broker.end_call(&session, &call);
    Ok(())
}
