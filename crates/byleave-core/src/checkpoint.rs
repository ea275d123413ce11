//! What a turn changed in a workspace.

use crate::Timestamp;
use crate::text::OsText;
use serde::{Deserialize, Serialize};

/// What stands at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    File {
        digest: String,
        mode: u32,
    },
    Link(OsText),
    /// Too large or unreadable, so only known by its size and times.
    Unkept(String),
}

impl Version {
    pub fn digest(&self) -> Option<&str> {
        if let Self::File { digest, .. } = self { Some(digest) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Relative to the workspace.
    pub path: OsText,
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// Whether it may hold work that is not the turn's.
    pub shared: bool,
}

/// A turn that changed files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub id: String,
    pub session: String,
    /// The agent's own id for it.
    pub name: String,
    /// Its first action that could change a file.
    pub summary: String,
    pub at: Timestamp,
}

crate::named_enum! {
    ChangeKind { Added = "added", Changed = "changed", Deleted = "deleted" }
}

/// One change, as `diff` and `undo` report it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileReport {
    pub path: OsText,
    pub change: ChangeKind,
    /// Why undoing leaves it alone.
    pub left_alone: Option<String>,
    pub diff: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnReport {
    pub turn: Turn,
    pub files: Vec<FileReport>,
}
