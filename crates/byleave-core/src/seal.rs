//! Everything that an approval covers, and its digest.

use crate::action::Action;
use crate::id::{SessionId, TurnId};
use crate::mode::Mode;
use crate::session::{Provenance, Session};
use crate::text::OsText;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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
        let mut hasher = Sha256::new_with_prefix(b"byleave seal 1\n");
        #[expect(clippy::expect_used, reason = "strings, numbers and lists always serialise")]
        hasher.update(serde_json::to_vec(self).expect("terms serialise"));
        hex::encode(hasher.finalize())
    }

    /// Names the first field in which `live` differs.
    pub fn difference(&self, live: &Self) -> Option<String> {
        // Destructured so that a new field cannot be forgotten here.
        let Self { owner, session, turn, workspace, mode, provenance, action } = self;
        let Action { tool, input, intent, cwd, effects, run, targets, exhibits, described } =
            action;
        let other = &live.action;
        let plain = [
            ("the owner", *owner != live.owner),
            ("the session", *session != live.session),
            ("the turn", *turn != live.turn),
            ("the workspace", *workspace != live.workspace),
            ("the mode", *mode != live.mode),
            ("the provenance", *provenance != live.provenance),
            ("the tool", *tool != other.tool),
            ("the input", *input != other.input),
            ("the intent", *intent != other.intent),
            ("the working directory", *cwd != other.cwd),
            ("the list of effects", *effects != other.effects || *described != other.described),
            ("the profile", action.profile() != other.profile()),
            ("the command", *run != other.run),
            ("the content shown", *exhibits != other.exhibits),
            ("the list of targets", targets.len() != other.targets.len()),
        ];
        if let Some((field, _)) = plain.iter().find(|(_, differs)| *differs) {
            return Some((*field).to_owned());
        }
        let (sealed, now) =
            targets.iter().zip(&other.targets).find(|(sealed, now)| sealed != now)?;
        let field = if sealed.resolved == now.resolved { "content" } else { "real path" };
        Some(format!("the {field} of {}", sealed.named))
    }
}
