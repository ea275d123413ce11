//! Permission for one seal, usable once.

use crate::Timestamp;
use crate::action::Target;
use crate::effect::Effect;
use crate::seal::Terms;
use crate::session::Session;
use serde::{Deserialize, Serialize};

/// An agent claims within moments. The margin is for a slow second hook or a queue of parallel calls.
pub const LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);

crate::named_enum! {
    /// Every state but `Unspent` is final.
    GrantState { Unspent = "unspent", Spent = "spent", Void = "void" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub ticket: String,
    pub call: String,
    /// The request that a person allowed. `None` if the policy did.
    pub request: Option<String>,
    pub terms: Terms,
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
    /// Whether the grant may be spent now, given the session and the files as they are.
    pub fn check(
        &self,
        session: &Session,
        targets: &[Target],
        now: Timestamp,
    ) -> Result<(), ClaimError> {
        match self.state {
            GrantState::Spent => return Err(ClaimError::Spent),
            GrantState::Void => return Err(ClaimError::Void),
            GrantState::Unspent if session.ended => return Err(ClaimError::Void),
            GrantState::Unspent if now >= self.expires_at => return Err(ClaimError::Expired),
            GrantState::Unspent => {}
        }
        let mut live = Terms::new(session, self.terms.turn.clone(), self.terms.action.clone());
        live.action.targets = targets.to_vec();
        // A rise in provenance matters only to what can leak, which is checked below.
        live.provenance = self.terms.provenance;
        if let Some(field) = self.terms.difference(&live) {
            return Err(ClaimError::Mismatch(field));
        }
        let newly_exposed = session.provenance.is_exposed() && !self.terms.provenance.is_exposed();
        if newly_exposed && self.terms.action.effects.iter().any(Effect::reaches_out) {
            return Err(ClaimError::Exposed);
        }
        Ok(())
    }
}
