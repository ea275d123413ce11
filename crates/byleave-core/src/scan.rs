//! What a sandbox has to hide or protect in a directory tree.

use crate::text::OsText;
use serde::{Deserialize, Serialize};

/// The variables with which a user moves their own configuration of git.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitVariables {
    pub xdg_config_home: Option<OsText>,
    pub git_config_global: Option<OsText>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceScan {
    /// Untracked secrets, the host's sockets, and directories that cannot be listed.
    pub hidden: Vec<OsText>,
    /// Untracked files that a deny rule keeps from being read.
    pub denied: Vec<OsText>,
    /// What the user has listed as secret or denied, but git tracks. Hiding it would show it as changed.
    pub exposed: Vec<OsText>,
    /// These need not exist.
    pub protected: Vec<OsText>,
    pub git_directories: Vec<OsText>,
    /// Git's configurations that hold a login, each with its text without that.
    pub redacted: Vec<(OsText, String)>,
    /// The user's own settings for git, the files that those name, and their file of patterns to ignore.
    pub git_config: String,
    pub git_files: Vec<OsText>,
    pub git_ignore: OsText,
}

impl WorkspaceScan {
    /// For the user, if a file that they want hidden is not.
    pub fn warning(&self) -> Option<String> {
        let (first, others) = self.exposed.split_first()?;
        let others = match others.len() {
            0 => String::new(),
            count => format!(" and {count} more like it"),
        };
        Some(format!(
            "git tracks {first}{others}, so a command that does not name it can read it in spite \
                of your policy; `git rm --cached` lets byleave hide it"
        ))
    }
}
