//! A granted command, from claim to exit.

use crate::Timestamp;
use crate::action::Confinement;
use crate::effect::Effect;
use crate::session::Process;
use serde::{Deserialize, Serialize};

crate::named_enum! {
    JobState {
        Running = "running",
        Cancelling = "cancelling",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Lost = "lost",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEvent {
    Cancel,
    Exit(i32),
    HolderGone,
}

impl JobState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Cancelling)
    }

    /// The next state, or `None` if the event changes nothing. A cancelled job never becomes a success.
    pub fn after(self, event: JobEvent) -> Option<Self> {
        match (self, event) {
            (Self::Running, JobEvent::Cancel) => Some(Self::Cancelling),
            (Self::Running, JobEvent::Exit(0)) => Some(Self::Succeeded),
            (Self::Running, JobEvent::Exit(_)) => Some(Self::Failed),
            (Self::Running, JobEvent::HolderGone) => Some(Self::Lost),
            (Self::Cancelling, JobEvent::Exit(_) | JobEvent::HolderGone) => Some(Self::Cancelled),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub session: String,
    pub turn: String,
    pub call: String,
    /// The request that a person allowed. `None` if the policy did.
    pub request: Option<String>,
    pub summary: String,
    pub effects: Vec<Effect>,
    pub confinement: Confinement,
    /// Whether it can change anything but scratch space.
    pub writes: bool,
    /// Whether an approval added paths to its profile.
    pub widened: bool,
    /// The process that holds the lease. Only it can report the exit.
    pub holder: Process,
    pub state: JobState,
    pub status: Option<i32>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}
