//! What a turn changed in a workspace.

use crate::Timestamp;
use crate::id::TurnId;
use crate::session::Session;
use crate::text::{OsText, digest};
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
    /// A file whose content is not kept, as the first release recorded it.
    Unkept(String),
    /// A file whose content is not kept, or not yet. The stamp stays the same until it is written to, wherever it moves.
    Stamped {
        stamp: String,
        mode: u32,
        size: u64,
    },
    Directory {
        mode: u32,
    },
    /// A directory that a build makes again, by its identity. Undo only follows its renames.
    Built(String),
    Pipe {
        mode: u32,
    },
}

impl Version {
    pub fn digest(&self) -> Option<&str> {
        if let Self::File { digest, .. } = self { Some(digest) } else { None }
    }

    /// What tells it from any other, if its content is not kept.
    pub fn stamp(&self) -> Option<&str> {
        match self {
            Self::Stamped { stamp, .. } | Self::Built(stamp) => Some(stamp),
            _ => None,
        }
    }

    /// The same file, now that its content is kept.
    pub fn with_digest(&self, digest: &str) -> Self {
        match self {
            Self::Stamped { mode, .. } => Self::File { digest: digest.to_owned(), mode: *mode },
            other => other.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Relative to the workspace, unless it lies outside.
    pub path: OsText,
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// Whether it may hold work that is not the turn's.
    pub shared: bool,
    /// Whether it was noted as it was made. A scan only finds it afterwards, and knows nothing of directories.
    #[serde(default)]
    pub was_seen: bool,
    /// Its content is never shown.
    #[serde(default)]
    pub is_secret: bool,
}

impl Change {
    /// This and a later change of the same file, as one.
    pub fn followed_by(self, later: Self) -> Self {
        let is_unbroken =
            later.before == self.after || later.before == self.before || later.after == self.after;
        Self {
            // Someone else's version in between is the one that must not be lost.
            before: if is_unbroken || !later.was_seen { self.before } else { later.before },
            shared: self.shared || later.shared || !is_unbroken,
            was_seen: self.was_seen && later.was_seen,
            is_secret: self.is_secret || later.is_secret,
            ..later
        }
    }
}

/// The changes that `diff` or `undo` is about. By default, those of the last turn that made any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub turn: Option<String>,
    /// All of its turns.
    pub session: Option<String>,
    /// Only these files and directories, by their absolute paths.
    pub files: Vec<OsText>,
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

impl Turn {
    /// The turn of a call. What a subagent changes is part of the work that the prompt started.
    pub fn of(session: &Session, asked_in: &TurnId, summary: String, at: Timestamp) -> Self {
        let name = match &session.turn {
            Some(turn) if session.agent != "exec" => turn,
            _ => asked_in,
        };
        Self::named(&session.id, name, summary, at)
    }

    /// The turn that takes another back. `undone` is that one's id, or a whole session's.
    pub fn undoing(undone: &str, at: Timestamp) -> Self {
        let id = digest(format!("{undone} {at}"))[..8].to_owned();
        Self { name: id.clone(), id, session: String::new(), summary: format!("undo {undone}"), at }
    }

    /// The id of what it took back, if it is an undo.
    pub fn undoes(&self) -> Option<&str> {
        self.summary.strip_prefix("undo ").filter(|_| self.session.is_empty())
    }

    pub fn id_of(session: &Session, asked_in: &TurnId) -> String {
        Self::of(session, asked_in, String::new(), Timestamp::UNIX_EPOCH).id
    }

    pub fn named(session: &str, name: &str, summary: String, at: Timestamp) -> Self {
        let id = digest(format!("{session} {name}"))[..8].to_owned();
        Self { id, session: session.to_owned(), name: name.to_owned(), summary, at }
    }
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
