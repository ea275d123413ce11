//! Permission for one seal, usable once.

use crate::Timestamp;
use crate::action::Target;
use crate::effect::Effect;
use crate::id::{CallId, JobId, RequestId, SessionId, Ticket, TurnId};
use crate::mode::Mode;
use crate::seal::Terms;
use crate::session::Session;
use serde::{Deserialize, Serialize};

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

crate::named_enum! {
    /// Every state but `Unspent` is final.
    GrantState { Unspent = "unspent", Spent = "spent", Void = "void" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub ticket: Ticket,
    /// The request that a person allowed. `None` if the policy did.
    pub request: Option<RequestId>,
    pub ask: PendingAction,
    pub state: GrantState,
    pub expires_at: Timestamp,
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
        Self { ticket, request, ask, state: GrantState::Unspent, expires_at }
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
        let mut live = Terms::new(session, terms.turn.clone(), terms.action.clone());
        live.action.targets = targets.to_vec();
        // A rise in provenance matters only to what can leak, which is checked below.
        live.provenance = terms.provenance;
        if let Some(field) = terms.difference(&live) {
            return Err(ClaimError::Mismatch(field));
        }
        let newly_exposed = session.provenance.is_exposed() && !terms.provenance.is_exposed();
        if newly_exposed && terms.action.effects.iter().any(Effect::reaches_out) {
            return Err(ClaimError::Exposed);
        }
        Ok(())
    }
}
