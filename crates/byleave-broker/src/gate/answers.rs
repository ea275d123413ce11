//! A person's answer to a request.

use super::scopes;
use crate::caller::Caller;
use crate::locked;
use crate::log::report;
use crate::state::Broker;
use crate::state::askers::has_closed;
use crate::team::copies;
use byleave_core::ledger::{AnswerRequest, Ending};
use byleave_core::request::{Answer, AnswerError, Answerer, Request, RequestState, Saving};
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
    if known.machine.is_some() {
        return copies::answer(caller, known, answer);
    }
    let has_asker = end_if_asker_left(broker, &known)?;
    let answered = locked::change(broker, &known.session, |locked| {
        locked.sync();
        let by = Answerer {
            name: &caller.person(),
            groups: caller.groups_beside(&locked.session().owner),
        };
        let answered =
            locked.apply(AnswerRequest { request: known.id.clone(), answer: &answer, by })?;
        if let (Ok(request), Answer::Allow { save: Some(saving), .. }) = (&answered, &answer) {
            scopes::save(locked, caller, request, saving)?;
        }
        Ok(answered)
    });
    match (answered, answer) {
        // A rejection reaches an asker here even if it cannot be stored yet.
        (Err(failure), Answer::Reject { .. })
            if failure.code == Code::Unavailable && !broker.is_shared() && has_asker =>
        {
            let rejection = Ending::Request(known.id.clone(), RequestState::Rejected);
            let _ = locked::end(broker, &known.session, rejection);
            Ok(Request { state: RequestState::Rejected, ..known })
        }
        (Ok(Ok(request)), Answer::Allow { save: Some(_), .. }) => {
            // A request that cannot be judged now just goes on waiting.
            let saver = broker.session(&request.session);
            saver.and_then(|saver| scopes::release_covered(broker, &saver)).unwrap_or_else(report);
            Ok(request)
        }
        (Ok(Err(error @ AnswerError::NeedsSecondPerson(_))), _) => {
            let refusal = Failure::from(error);
            Err(match broker.uplink.obstacle() {
                Some(obstacle) if !broker.session(&known.session)?.remote => {
                    refusal.hint(format!("it still waits, but {obstacle}"))
                }
                _ => refusal,
            })
        }
        (answered, _) => Ok(answered??),
    }
}

/// The asker's own thread notices too, but an answer may get the lock first. Says whether it had an asker here.
pub(crate) fn end_if_asker_left(broker: &Broker, request: &Request) -> Result<bool> {
    let asker = broker.askers.connection(&request.id);
    if asker.as_deref().is_some_and(has_closed) {
        let ending = Ending::Request(request.id.clone(), RequestState::Disconnected);
        locked::end(broker, &request.session, ending)?;
    }
    Ok(asker.is_some())
}

fn check(caller: &Caller<'_>, request: &Request, answer: &Answer) -> Result<()> {
    caller.require_approver("answer a request")?;
    match answer {
        Answer::Reject { message: Some(message), .. } if message.len() > MAX_MESSAGE => {
            Err(Failure::refusal("a message can have 64 KiB").code(Code::TooLarge))
        }
        Answer::Allow { save: Some(_), .. } if request.machine.is_some() => {
            Err(Failure::refusal("a server cannot save a rule on a machine")
                .hint("allow it once, or answer on the machine")
                .code(Code::Invalid))
        }
        // Such a rule reaches into the owner's other sessions.
        Answer::Allow { save: Some(Saving { lifetime: Lifetime::Always, .. }), .. } => {
            let own = caller.own_session(&request.session).map(drop);
            own.map_err(|failure| failure.hint("save the scope for this session or turn instead"))
        }
        _ => Ok(()),
    }
}
