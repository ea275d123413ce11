//! Settles a request, by a person's answer or by rules that have changed.

use super::record::Selector;
use super::ruling::Ruling;
use super::state::{Ledger, Transition};
use crate::Result;
use crate::id::{RequestId, TurnId};
use crate::request::{Answer, AnswerError, Answerer, ClaimState, Request, RequestState};
use crate::rule::Verdict;

/// How many stopped turns a session remembers.
const MAX_STOPPED: usize = 64;
const NOW_NEEDS_SECOND: &str =
    "Not run: the policy has changed, and this now needs a second person's answer. Ask again.";

pub struct AnswerRequest<'a> {
    pub request: RequestId,
    pub answer: &'a Answer,
    pub by: Answerer<'a>,
}

impl Transition for AnswerRequest<'_> {
    /// An answer that does not count can still have settled the request, as expired or denied.
    type Outcome = Result<Request, AnswerError>;

    fn reads(&self) -> Selector {
        match self.answer {
            Answer::Reject { stop: true, .. } => Selector::SessionAnd(self.request.clone()),
            _ => Selector::Request(self.request.clone()),
        }
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Self::Outcome> {
        let waiting = ledger.stored_request(&self.request)?.request.clone();
        let state = match waiting.answered(self.answer, self.by, ledger.now) {
            Ok(state) => state,
            Err(error @ AnswerError::Settled(state)) if waiting.state == RequestState::Waiting => {
                ledger.settle(&Request { state, ..waiting }, "byleave")?;
                return Ok(Err(error));
            }
            Err(error) => return Ok(Err(error)),
        };
        let mut request = Request { state, answered_by: Some(self.by.name.into()), ..waiting };
        match self.answer {
            Answer::Reject { message, stop } => {
                (request.message, request.stop) = (message.clone(), *stop)
            }
            Answer::Allow { .. } => {
                let ruling = ledger.rule_on(&request.turn, &request.effects)?;
                if ruling.verdict == Verdict::Deny {
                    deny(ledger, request, &ruling)?;
                    return Ok(Err(AnswerError::Settled(RequestState::Denied)));
                }
                // No one in those groups was shown it, so it has to be asked again.
                if !ruling.second_person.is_subset(&request.second_person) {
                    request.state = RequestState::Denied;
                    request.message = Some(format!("{NOW_NEEDS_SECOND} {}", ruling.explanation));
                    ledger.settle(&request, &ruling.by)?;
                    return Ok(Err(AnswerError::Settled(RequestState::Denied)));
                }
                request.claim = Some(ClaimState::Pending);
            }
        }
        ledger.settle(&request, self.by.name)?;
        if request.stop {
            stop_turn(ledger, &request.turn)?;
        }
        Ok(Ok(request))
    }
}

/// Settles a waiting request if the rules now allow or deny it.
pub struct Reconsider(pub RequestId);

impl Transition for Reconsider {
    type Outcome = ();

    fn reads(&self) -> Selector {
        Selector::Request(self.0.clone())
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<()> {
        let mut request = ledger.stored_request(&self.0)?.request.clone();
        if request.state != RequestState::Waiting || ledger.now >= request.expires_at {
            return Ok(());
        }
        let ruling = ledger.rule_on(&request.turn, &request.effects)?;
        match ruling.verdict {
            Verdict::Ask => Ok(()),
            Verdict::Deny => deny(ledger, request, &ruling),
            Verdict::Allow => {
                request.state = RequestState::Allowed;
                request.claim = Some(ClaimState::Pending);
                request.answered_by = Some(ruling.by.clone());
                ledger.settle(&request, &ruling.by)
            }
        }
    }
}

fn deny(ledger: &mut Ledger<'_>, mut request: Request, ruling: &Ruling) -> Result<()> {
    request.state = RequestState::Denied;
    request.message = Some(ruling.denial().reason);
    request.answered_by = Some(ruling.by.clone());
    ledger.settle(&request, &ruling.by)
}

/// Stopping a subagent's turn stops the conversation that started it too.
fn stop_turn(ledger: &mut Ledger<'_>, turn: &TurnId) -> Result<()> {
    ledger.stop_started()?;
    let turns: Vec<TurnId> =
        [turn.clone()].into_iter().chain(ledger.session.turn.clone()).collect();
    for turn in &turns {
        ledger.end_turn(turn)?;
    }
    ledger.change_session(|session| {
        session.stopped.extend(turns);
        session.stopped.drain(..session.stopped.len().saturating_sub(MAX_STOPPED));
    });
    ledger.raise_epoch();
    Ok(())
}
