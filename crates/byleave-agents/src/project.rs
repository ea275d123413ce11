//! Where an agent was started, which decides what settings it reads.

use byleave_core::Result;
use byleave_core::session::Session;
use byleave_host::home::user_home;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Project {
    pub started_in: PathBuf,
    pub workspace: PathBuf,
    /// The user's home directory.
    pub home: PathBuf,
}

impl Project {
    pub fn at(directory: &Path) -> Result<Self> {
        let home = user_home()?;
        let workspace = byleave_assess::git::workspace(directory, None, &home)
            .unwrap_or_else(|_| directory.to_owned());
        Ok(Self { started_in: directory.to_owned(), workspace, home })
    }

    pub(crate) fn of(session: &Session) -> Self {
        Self {
            started_in: session.started_in.to_path_buf(),
            workspace: session.workspace.to_path_buf(),
            home: session.home.to_path_buf(),
        }
    }

    /// The workspace, and each directory from there down to where the agent was started.
    pub(crate) fn directories(&self) -> Vec<&Path> {
        let mut directories: Vec<&Path> = self
            .started_in
            .ancestors()
            .take_while(|above| above.starts_with(&self.workspace))
            .collect();
        if directories.is_empty() {
            directories = vec![&self.started_in, &self.workspace];
        }
        directories.reverse();
        directories
    }
}
