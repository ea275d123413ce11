//! An agent's own second question about a call, which the call's approval answers. These stay in memory: forgetting
//! one can only ask.

use crate::sessions::endings::Ending;
use crate::state::State;
use byleave_core::Result;
use byleave_core::decide::Verdict;
use byleave_core::effect::Effect;
use byleave_core::grant::CallContext;
use byleave_core::history::{Entry, Event};
use byleave_core::request::RequestState;
use byleave_core::{Timestamp, text};
use byleave_protocol::call::Outcome;
use byleave_store::Selector;
use std::collections::VecDeque;

const MAX_REMEMBERED: usize = 2048;

#[derive(Default)]
pub(crate) struct FollowUps {
    by_key: VecDeque<(CallContext, Vec<Effect>)>,
    /// Under ACP, Claude Code puts one question both to its hook and, by the call's id, to the editor. Codex puts a
    /// piped patch to its hook twice.
    by_call: VecDeque<(CallContext, Vec<Effect>)>,
    /// The tickets that have answered their question.
    used: VecDeque<String>,
}

fn remember<T>(queue: &mut VecDeque<T>, item: T) {
    queue.drain(..(queue.len() + 1).saturating_sub(MAX_REMEMBERED));
    queue.push_back(item);
}

impl FollowUps {
    pub fn expect(&mut self, asking: CallContext, effects: Vec<Effect>) {
        // An answer to the agent's own question is the last word on that call.
        let is_last = |effect: &Effect| {
            matches!(effect, Effect::Question | Effect::Command(_) | Effect::Opaque { .. })
        };
        if asking.key.is_some() && !effects.iter().any(is_last) {
            self.expect_by_call(asking.clone(), effects.clone());
            remember(&mut self.by_key, (asking, effects));
        }
    }

    pub fn expect_by_call(&mut self, asking: CallContext, effects: Vec<Effect>) {
        remember(&mut self.by_call, (asking, effects));
    }

    pub fn forget(&mut self, is_over: impl Fn(&CallContext) -> bool) {
        self.by_key.retain(|(asking, _)| !is_over(asking));
        self.by_call.retain(|(asking, _)| !is_over(asking));
    }
}

impl State {
    pub fn follow_up(
        &mut self,
        session: &str,
        turn: &str,
        ticket: Option<&str>,
        call: Option<&str>,
        key: &str,
    ) -> Result<Option<Outcome>> {
        self.pay()?;
        let session = self.session(session)?;
        let expected = &mut self.follow_ups;
        let found = match ticket {
            Some(ticket) if expected.used.iter().any(|used| used == ticket) => None,
            Some(ticket) => self
                .store
                .unspent_grant(ticket)?
                .filter(|grant| grant.ask.asking.session == session.id)
                .map(|grant| {
                    remember(&mut expected.used, grant.ticket.into());
                    (grant.ask.asking, grant.ask.terms.action.effects)
                }),
            None => {
                let fits = |asking: &CallContext| {
                    let has_key = asking.key.as_deref() == Some(key);
                    let is_same_call = match call {
                        // An editor knows a call by its id alone.
                        Some(call) => asking.call == call && (key.is_empty() || has_key),
                        None => asking.turn == turn && has_key,
                    };
                    asking.session == session.id && is_same_call
                };
                let expected =
                    if call.is_some() { &mut expected.by_call } else { &mut expected.by_key };
                expected
                    .iter()
                    .position(|(asking, _)| fits(asking))
                    .and_then(|index| expected.remove(index))
            }
        };
        // Another broker may have ended what this one still remembers.
        let holds = |asking: &CallContext| {
            asking.mode == session.mode && !session.ended && !session.stopped.contains(&asking.turn)
        };
        let Some((_, effects)) = found.filter(|(asking, _)| holds(asking)) else { return Ok(None) };
        let ruling = self.rule_on(&session, turn, &effects)?;
        if ruling.verdict != Verdict::Deny {
            return Ok(Some(Outcome::Allowed));
        }
        let summary =
            text::shorten(&effects.iter().map(Effect::part).collect::<Vec<_>>().join(", "), 2000);
        self.log(&Entry::new(
            Timestamp::now(),
            Event::Decision,
            Some(&session.id),
            Verdict::Deny,
            &ruling.by,
            summary,
        ))?;
        Ok(Some(Outcome::Refused(ruling.denial())))
    }

    pub fn done(&mut self, session: &str, call: &str, key: &str) -> Result<()> {
        self.follow_ups.forget(|asking| asking.session == session && asking.call == call);
        for request in self.store.waiting(Selector::Session(session))? {
            if request.effects.contains(&Effect::Question)
                && self
                    .store
                    .ask(&request.id)?
                    .is_some_and(|ask| ask.asking.key.as_deref() == Some(key))
            {
                self.end(Ending::Request(request.id.into(), RequestState::AnsweredInAgent))?;
            }
        }
        Ok(())
    }
}
