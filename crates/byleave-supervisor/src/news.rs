//! What the gate tells an agent's own sandbox.

use byleave_core::action::Target;
use byleave_core::effect::Effect;
use byleave_core::id::{CallId, TurnId};
use byleave_protocol::call::Opened;

/// What an agent's own sandbox has to know of a step in one of its sessions.
pub struct News {
    pub opened: Opened,
    pub turn: TurnId,
    pub step: Step,
}

pub enum Step {
    Other,
    TurnBegan,
    Permitted(Permit),
    CallEnded(CallId),
    TurnEnded,
}

/// An action that has passed the gate, and that the agent now carries out itself.
#[derive(Clone)]
pub struct Permit {
    pub call: CallId,
    pub summary: String,
    pub effects: Vec<Effect>,
    pub targets: Vec<Target>,
    /// By a person, and not by a rule or the mode.
    pub is_approved: bool,
}
