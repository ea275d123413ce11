//! What the rules say about an action, and what its asker is told.

use crate::decide::{Situation, decide};
use crate::effect::Effect;
use crate::id::Ticket;
use crate::request::{Reason, Request};
use crate::rule::{DecidingRule, Rule, Verdict};
use crate::session::Session;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// The agent may carry it out.
    Allowed,
    Granted {
        ticket: Ticket,
    },
    /// It would ask, so it has to be submitted again with its files pinned.
    WouldAsk,
    /// The mode has changed, so it has to be assessed again.
    Stale,
    Waiting(Box<Request>),
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// For the model.
    pub reason: String,
    pub stop: bool,
    /// False if the request ended with no answer.
    pub decided: bool,
}

impl Refusal {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), stop: false, decided: true }
    }
}

/// A decision, without its borrowed rules.
pub struct Ruling {
    pub verdict: Verdict,
    /// Empty if it allows.
    pub explanation: String,
    /// The deciding rules, or the mode.
    pub by: String,
    pub reasons: Vec<Reason>,
    pub rules: Vec<DecidingRule>,
    /// What a deciding rule has to say.
    pub message: Option<String>,
    pub second_person: BTreeSet<String>,
}

impl Ruling {
    pub fn new(effects: &[Effect], session: &Session, rules: &[&Rule]) -> Self {
        let decision = decide(effects, Situation::of(session), rules);
        let deciding = decision.rules();
        let origins: Vec<&str> = deciding.iter().map(|rule| rule.spec.origin.as_str()).collect();
        let by =
            if origins.is_empty() { format!("{} mode", session.mode) } else { origins.join(", ") };
        let (explanation, reasons) = match decision.verdict {
            Verdict::Allow => Default::default(),
            _ => (decision.explanation(effects), decision.reasons()),
        };
        let message = deciding.iter().find_map(|rule| rule.spec.message.clone());
        let rules = deciding
            .into_iter()
            .map(|rule| DecidingRule::new(&rule.id, &rule.spec.origin, &rule.spec))
            .collect();
        let (verdict, second_person) = (decision.verdict, decision.second_person);
        Self { verdict, explanation, by, reasons, rules, message, second_person }
    }

    pub fn denial(&self) -> Refusal {
        Refusal::new(format!("Denied by policy. {}", self.explanation))
    }
}
