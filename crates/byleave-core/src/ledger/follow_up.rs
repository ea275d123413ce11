//! An agent's own second question about a call, which the call's approval answers, once.

use super::record::{Approval, KnownBy};
use super::ruling::Outcome;
use super::state::{Ledger, Transition};
use crate::effect::Effect;
use crate::grant::CallContext;
use crate::history::Event;
use crate::id::{CallId, RequestId, Ticket, TurnId};
use crate::rule::Verdict;
use crate::{Result, text};
use std::sync::Arc;

/// The call is named by its ticket, else by its id, else by its turn and key.
pub struct FollowUp {
    pub turn: TurnId,
    pub ticket: Option<Ticket>,
    pub call: Option<CallId>,
    pub key: String,
}

impl Transition for FollowUp {
    /// `None` if no approval answers it.
    type Outcome = Option<Outcome>;

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Option<Outcome>> {
        let Some(approval) = self.take_approval(ledger) else { return Ok(None) };
        let (session, asking) = (&ledger.session, &approval.asking);
        if asking.mode != session.mode || session.ended || session.stopped.contains(&asking.turn) {
            return Ok(None);
        }
        let ruling = ledger.rule_on(&self.turn, &approval.effects)?;
        if ruling.verdict != Verdict::Deny {
            return Ok(Some(Outcome::Allowed));
        }
        let parts: Vec<String> = approval.effects.iter().map(Effect::part).collect();
        let summary = text::shorten(&parts.join(", "), 2000);
        ledger.log(ledger.entry(Event::Decision, Verdict::Deny, &ruling.by, summary));
        Ok(Some(Outcome::Refused(ruling.denial())))
    }
}

impl FollowUp {
    fn take_approval(&self, ledger: &mut Ledger<'_>) -> Option<Arc<Approval>> {
        if let Some(ticket) = &self.ticket {
            let grant = ledger.grant_mut(ticket).filter(|grant| !grant.has_followed_up)?;
            grant.has_followed_up = true;
            let effects = grant.ask.terms.action.effects.clone();
            return Some(Approval { asking: grant.ask.asking.clone(), effects }.into());
        }
        let follow_ups = &mut ledger.memory.follow_ups;
        let index =
            follow_ups.iter().position(|(way, approval)| self.fits(*way, &approval.asking))?;
        Some(follow_ups.remove(index).1)
    }

    fn fits(&self, way: KnownBy, asking: &CallContext) -> bool {
        let has_key = asking.key.as_ref() == Some(&self.key);
        match (way, &self.call) {
            // An editor knows a call by its id alone.
            (KnownBy::Call, Some(call)) => asking.call == *call && (self.key.is_empty() || has_key),
            (KnownBy::Key, None) => asking.turn == self.turn && has_key,
            _ => false,
        }
    }
}

/// The agent has carried out a call, so no follow-up about it is to come.
pub struct Done {
    pub call: CallId,
    pub key: String,
}

impl Transition for Done {
    /// The agent's own questions about the call that still wait. They were answered in the agent.
    type Outcome = Vec<RequestId>;

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Vec<RequestId>> {
        ledger.forget_follow_ups(|asking| asking.call == self.call);
        let questions = ledger.memory.asked.iter().filter(|asked| {
            asked.action.terms.action.effects.contains(&Effect::Question)
                && asked.action.asking.key.as_ref() == Some(&self.key)
        });
        Ok(questions.map(|asked| asked.request.clone()).collect())
    }
}
