//! Permission for one seal, usable once.

use crate::Timestamp;
use crate::action::Target;
use crate::effect::Effect;
use crate::id::{CallId, JobId, RequestId, SessionId, Ticket, TurnId};
use crate::mode::Mode;
use crate::seal::Terms;
use crate::session::Session;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// An agent claims within moments. The margin is for a slow second hook or a queue of parallel calls.
pub const LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);

/// Submitted code may have to wait for a worker.
pub const QUEUED_LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

/// Who asks, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallContext {
    pub session: SessionId,
    pub turn: TurnId,
    pub call: CallId,
    /// The mode for which the action was assessed.
    pub mode: Mode,
    /// Stands for the tool and its normalised input, by which later questions and reports find this call.
    pub key: Option<String>,
    pub wait: Option<u32>,
    pub unattended: bool,
    /// A job or its connection, which outlives the turn.
    pub of_job: bool,
    /// The running command that it comes from.
    #[serde(default)]
    pub parent_job: Option<JobId>,
    /// Its name, if a subagent asks.
    #[serde(default)]
    pub subagent: Option<String>,
}

impl CallContext {
    /// The turn whose end is the end of this call's request and grant.
    pub fn ends_with(&self) -> Option<&TurnId> {
        (!self.of_job).then_some(&self.turn)
    }
}

/// An action on its way to being granted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingAction {
    pub asking: CallContext,
    pub terms: Terms,
    /// The broker with which it dies. `None` if it has no waiting asker, and is durable.
    pub broker: Option<String>,
    /// The submitted job that it is for.
    pub job: Option<JobId>,
}

impl PendingAction {
    /// Whether its grant lives in a broker's memory. The others are rows.
    pub fn is_local(&self) -> bool {
        self.broker.is_some()
    }
}

/// How far a local grant's command has come. An agent does not wait for every command, so a turn can end before the
/// claim. Like a job, a command that has started outlives its turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Start {
    #[default]
    NotStarted,
    Started,
    /// It has started and its turn has ended, with the scopes that may have allowed it.
    Late {
        was_allowed: bool,
    },
    /// Its claim has failed.
    Failed,
}

crate::named_enum! {
    /// Every state but `Unspent` is final.
    GrantState { Unspent = "unspent", Spent = "spent", Void = "void" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub ticket: Ticket,
    /// The request that a person allowed. `None` if the policy did.
    pub request: Option<RequestId>,
    /// Who or what allowed that request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
    /// The groups for which they stood as a second person.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub second_person: BTreeSet<String>,
    pub ask: PendingAction,
    pub state: GrantState,
    pub expires_at: Timestamp,
    #[serde(skip)]
    pub start: Start,
    /// Whether its ticket has answered the agent's own question.
    #[serde(skip)]
    pub has_followed_up: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("this approval was already used")]
    Spent,
    #[error(
        "this approval ended with its turn, its session, a change of mode or a restart of the broker"
    )]
    Void,
    #[error("this approval has expired")]
    Expired,
    #[error("{0} changed after the action was approved")]
    Mismatch(String),
    #[error("the session has since seen external content and read a secret")]
    Exposed,
}

impl Grant {
    pub fn new(
        ticket: Ticket,
        ask: PendingAction,
        request: Option<RequestId>,
        now: Timestamp,
    ) -> Self {
        let expires_at = now + if ask.job.is_some() { QUEUED_LIFETIME } else { LIFETIME };
        Self {
            ticket,
            request,
            answered_by: None,
            second_person: BTreeSet::new(),
            ask,
            state: GrantState::Unspent,
            expires_at,
            start: Start::NotStarted,
            has_followed_up: false,
        }
    }

    /// Whether the grant may be spent now, given the session and the files as they are.
    pub fn check(
        &self,
        session: &Session,
        targets: &[Target],
        now: Timestamp,
    ) -> Result<(), ClaimError> {
        let terms = &self.ask.terms;
        match self.state {
            GrantState::Spent => return Err(ClaimError::Spent),
            GrantState::Void => return Err(ClaimError::Void),
            GrantState::Unspent if session.ended => return Err(ClaimError::Void),
            GrantState::Unspent if now >= self.expires_at => return Err(ClaimError::Expired),
            GrantState::Unspent => {}
        }
        if let Some(field) = terms.difference(session, targets) {
            return Err(ClaimError::Mismatch(field));
        }
        // A rise in provenance matters only to what can leak.
        let newly_exposed = session.provenance.is_exposed() && !terms.provenance.is_exposed();
        if newly_exposed && terms.action.effects.iter().any(Effect::reaches_out) {
            return Err(ClaimError::Exposed);
        }
        Ok(())
    }
}
