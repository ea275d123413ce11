//! Everything that an approval covers, and its digest.

use crate::action::{Action, Target};
use crate::id::{SessionId, TurnId};
use crate::mode::Mode;
use crate::session::{Provenance, Session};
use crate::text::{OsText, digest_of_json};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub owner: String,
    pub session: SessionId,
    pub turn: TurnId,
    pub workspace: OsText,
    pub mode: Mode,
    pub provenance: Provenance,
    pub action: Action,
}

impl Terms {
    pub fn new(session: &Session, turn: TurnId, action: Action) -> Self {
        Self {
            owner: session.owner.clone(),
            session: session.id.clone(),
            turn,
            workspace: session.workspace.clone(),
            mode: session.mode,
            provenance: session.provenance,
            action,
        }
    }

    /// SHA-256 over a label and the compact JSON of the terms. They hold no map and no float, and the tool's
    /// input stays text, so different terms never have the same encoding.
    pub fn seal(&self) -> String {
        #[expect(clippy::expect_used, reason = "strings, numbers and lists always serialise")]
        digest_of_json("byleave seal 1\n", self).expect("terms serialise")
    }

    /// Names the first thing that is no longer as it was sealed. The action itself cannot differ, since the sealed one
    /// is the one that runs.
    pub fn difference(&self, session: &Session, targets: &[Target]) -> Option<String> {
        let sealed = &self.action.targets;
        let plain = [
            ("the owner", self.owner != session.owner),
            ("the session", self.session != session.id),
            ("the workspace", self.workspace != session.workspace),
            ("the mode", self.mode != session.mode),
            ("the list of targets", sealed.len() != targets.len()),
        ];
        if let Some((field, _)) = plain.iter().find(|(_, differs)| *differs) {
            return Some((*field).to_owned());
        }
        let (sealed, now) = sealed.iter().zip(targets).find(|(sealed, now)| sealed != now)?;
        let field = if sealed.resolved == now.resolved { "content" } else { "real path" };
        Some(format!("the {field} of {}", sealed.named))
    }
}
