//! What the guard of an agent's own sandbox knows beside what a command's does. For a command, all of it is empty.

use crate::boundary::{Kind, Risk};
use byleave_assess::agent_state::AgentState;
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct AgentBoundary {
    pub state: AgentState,
    /// The files that a tool call which has passed the gate may change, for as long as it lasts.
    pub permitted: Vec<PathBuf>,
    /// Whether the mode asks about a change to an ordinary file.
    pub asks_about_workspace: bool,
}

/// Whether a program would write this in order to rename it to that file.
fn is_temporary_name_of(path: &Path, file: &Path) -> bool {
    let Some((name, files)) = path.file_name().zip(file.file_name()) else { return false };
    let (name, files) = (name.to_string_lossy(), files.to_string_lossy());
    let added =
        name.strip_prefix(&*files).or_else(|| name.strip_prefix('.')?.strip_prefix(&*files));
    let is_temporary = added.map_or(name.starts_with(".tmp"), |added| added.contains(".tmp"));
    is_temporary && path.parent() == file.parent()
}

impl AgentBoundary {
    /// Whether it is a permitted file or a settings file, or a temporary name of one. These may lie anywhere.
    pub fn reaches(&self, path: &Path) -> bool {
        let settings = self.state.settings.iter().map(|file| &file.path);
        self.permitted
            .iter()
            .chain(settings)
            .any(|file| path == file || is_temporary_name_of(path, file))
    }

    pub fn grants(&self, risk: Risk, path: &Path, kind: Kind) -> bool {
        let is_temporary =
            |file: &PathBuf| risk != Risk::Secret && is_temporary_name_of(path, file);
        match (risk, kind) {
            (Risk::Byleaves | Risk::Socket, _) | (_, Kind::Special | Kind::Link { .. }) => false,
            (_, Kind::Directory) => self.permitted.iter().any(|file| file.starts_with(path)),
            (_, Kind::File) => {
                // A settings file's content is judged when it arrives.
                let is_for_settings = self.state.settings.iter().any(|file| {
                    is_temporary(&file.path)
                        || (file.path == path && matches!(risk, Risk::Outside | Risk::Workspace))
                });
                is_for_settings
                    || self.permitted.iter().any(|file| file == path || is_temporary(file))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permit_covers_its_file_its_temporary_names_and_its_directories() {
        let agent =
            AgentBoundary { permitted: vec!["/w/.claude/a.md".into()], ..AgentBoundary::default() };
        let grants = |path: &str, kind| agent.grants(Risk::Settings, Path::new(path), kind);
        for file in ["a.md", "a.md.tmp.7.1", ".a.md.3f.tmp", ".tmpX1"] {
            assert!(grants(&format!("/w/.claude/{file}"), Kind::File), "{file}");
        }
        for file in ["b.md", "a.md.sh", "in/a.md.tmp", "a.md/b"] {
            assert!(!grants(&format!("/w/.claude/{file}"), Kind::File), "{file}");
        }
        assert!(grants("/w/.claude", Kind::Directory));
        assert!(!grants("/w/.claude/a.md", Kind::Link { is_local: true }));
    }
}
