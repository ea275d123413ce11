//! A person's answer to a request.

use super::scopes;
use crate::caller::Caller;
use crate::locked;
use crate::log::report;
use crate::state::askers::has_closed;
use byleave_core::ledger::{AnswerRequest, Ending};
use byleave_core::request::{Answer, Request, RequestState, Saving};
use byleave_core::rule::Lifetime;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;

const MAX_MESSAGE: usize = 64 * 1024;

pub(crate) fn answer(
    caller: &Caller<'_>,
    call::Decide { request, answer }: call::Decide,
) -> Result<Request> {
    let (broker, known) = (caller.broker, caller.seen_request(&request)?);
    check(caller, &known, &answer)?;
    let end_as =
        |state| locked::end(broker, &known.session, Ending::Request(known.id.clone(), state));
    // The asker's own thread notices too, but this one may get the lock first.
    let asker = broker.askers.connection(&known.id);
    if asker.as_deref().is_some_and(has_closed) {
        end_as(RequestState::Disconnected)?;
    }
    let answered = locked::change(broker, &known.session, |locked| {
        locked.sync();
        let answered = locked.apply(AnswerRequest {
            request: known.id.clone(),
            answer: &answer,
            by: &caller.person(),
        })?;
        if let (Ok(request), Answer::Allow { save: Some(saving), .. }) = (&answered, &answer) {
            scopes::save(locked, caller, request, saving)?;
        }
        Ok(answered)
    });
    match (answered, answer) {
        // A rejection reaches an asker here even if it cannot be stored yet.
        (Err(failure), Answer::Reject { .. })
            if failure.code == Code::Unavailable && !broker.is_shared() && asker.is_some() =>
        {
            let _ = end_as(RequestState::Rejected);
            Ok(Request { state: RequestState::Rejected, ..known })
        }
        (Ok(Ok(request)), Answer::Allow { save: Some(_), .. }) => {
            // A request that cannot be judged now just goes on waiting.
            let saver = broker.session(&request.session);
            saver.and_then(|saver| scopes::release_covered(broker, &saver)).unwrap_or_else(report);
            Ok(request)
        }
        (answered, _) => Ok(answered??),
    }
}

fn check(caller: &Caller<'_>, request: &Request, answer: &Answer) -> Result<()> {
    caller.require_approver("answer a request")?;
    match answer {
        Answer::Reject { message: Some(message), .. } if message.len() > MAX_MESSAGE => {
            Err(Failure::refusal("a message can have 64 KiB").code(Code::TooLarge))
        }
        // Such a rule reaches into the owner's other sessions.
        Answer::Allow { save: Some(Saving { lifetime: Lifetime::Always, .. }), .. } => {
            let own = caller.own_session(&request.session).map(drop);
            own.map_err(|failure| failure.hint("save the scope for this session or turn instead"))
        }
        _ => Ok(()),
    }
}
