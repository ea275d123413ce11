//! One ref's part in a push.

use serde::{Deserialize, Serialize};

crate::named_enum! {
    /// What a push does to a ref.
    RefChange {
        Create = "create",
        /// The new commit has the old one in its history.
        Advance = "advance",
        Force = "force",
        Delete = "delete",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    /// The name that the user's own configuration has for the address, or else the address.
    pub remote: String,
    /// Without any login.
    pub url: String,
    /// In full, as `refs/heads/main`.
    pub reference: String,
    pub old: String,
    pub new: String,
    pub change: RefChange,
    /// Those of `git push --push-option`, with which a forge can be told to merge.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
}

impl Push {
    /// A branch's name, or any other ref in full.
    pub fn short_name(&self) -> &str {
        match self.reference.strip_prefix("refs/heads/") {
            Some(branch) if !branch.starts_with("refs/") => branch,
            _ => &self.reference,
        }
    }

    /// Whether the remote could lose commits by it.
    pub fn is_destructive(&self) -> bool {
        matches!(self.change, RefChange::Force | RefChange::Delete)
    }
}
