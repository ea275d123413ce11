//! The record of what was decided and done.

use crate::Timestamp;
use crate::effect::Effect;
use crate::id::{JobId, RequestId, SessionId};
use crate::mode::Mode;
use crate::session::Provenance;
use serde::{Deserialize, Serialize};

crate::named_enum! {
    Event {
        Decision = "decision",
        /// A request stopped waiting, whether a person answered or it died.
        Answer = "answer",
        Claim = "claim",
        Exit = "exit",
        Mode = "mode",
        Rule = "rule",
        Undo = "undo",
        /// A server's user or token, or who a session is given to.
        User = "user",
    }
}

/// One row of history. It holds no file content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub event: Event,
    pub session: Option<SessionId>,
    pub outcome: String,
    /// The deciding rule, mode or person.
    pub by: String,
    pub summary: String,
    pub request: Option<RequestId>,
    pub job: Option<JobId>,
    /// For a decision: what it was made from, so that it can be replayed against another policy.
    pub basis: Option<Basis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    pub mode: Mode,
    pub provenance: Provenance,
    pub workspace: crate::text::OsText,
    pub effects: Vec<Effect>,
}

impl Entry {
    pub fn new(
        at: Timestamp,
        event: Event,
        session: Option<&str>,
        outcome: impl ToString,
        by: &str,
        summary: impl ToString,
    ) -> Self {
        Self {
            at,
            event,
            session: session.map(SessionId::from),
            outcome: outcome.to_string(),
            by: by.to_owned(),
            summary: summary.to_string(),
            request: None,
            job: None,
            basis: None,
        }
    }
}
