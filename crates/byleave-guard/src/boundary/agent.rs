//! What the guard of an agent's own sandbox knows beside what a command's does. For a command, all of it is empty.

use super::{Kind, Risk};
use byleave_assess::agent_state::AgentState;
use byleave_core::effect::Place;
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct AgentBoundary {
    pub state: AgentState,
    /// The files that a tool call which has passed the gate may change, for as long as it lasts.
    pub permitted: Vec<Permitted>,
    /// Whether the mode asks about a change to an ordinary file.
    pub asks_about_workspace: bool,
}

/// A file, with what the gate took it for. A yes to an ordinary file must not cover what it has become since.
#[derive(Clone, PartialEq, Eq)]
pub struct Permitted {
    pub path: PathBuf,
    pub place: Place,
}

impl Permitted {
    fn covers(&self, risk: Risk) -> bool {
        match self.place {
            Place::Protected | Place::Secret => true,
            // The gate does not know which files of an agent's state are code.
            Place::Outside | Place::System => !matches!(risk, Risk::Git | Risk::Secret),
            _ => matches!(risk, Risk::Workspace | Risk::Unkept),
        }
    }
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
            .map(|file| &file.path)
            .chain(settings)
            .any(|file| path == file || is_temporary_name_of(path, file))
    }

    pub fn grants(&self, risk: Risk, path: &Path, kind: Kind) -> bool {
        let is_temporary =
            |file: &PathBuf| risk != Risk::Secret && is_temporary_name_of(path, file);
        match (risk, kind) {
            (Risk::Byleaves | Risk::Socket, _) | (_, Kind::Special | Kind::Link { .. }) => false,
            // For a patch, an agent's own sandbox also makes one with a dot to mount over.
            (_, Kind::Directory) => {
                let has_dot =
                    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
                risk == Risk::Workspace
                    && self.permitted.iter().any(|file| has_dot || file.path.starts_with(path))
            }
            (_, Kind::File) => {
                // A settings file's content is judged when it arrives.
                let is_for_settings = self.state.settings.iter().any(|file| {
                    is_temporary(&file.path)
                        || (file.path == path && matches!(risk, Risk::Outside | Risk::Workspace))
                });
                is_for_settings
                    || self.permitted.iter().any(|file| {
                        file.covers(risk)
                            && (file.path == path || is_temporary_name_of(path, &file.path))
                    })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permitting(path: &str, place: Place) -> AgentBoundary {
        AgentBoundary {
            permitted: vec![Permitted { path: path.into(), place }],
            ..AgentBoundary::default()
        }
    }

    #[test]
    fn a_permit_for_an_ordinary_file_lifts_only_the_modes_question() {
        let agent = permitting("/h/w/r/config", Place::Workspace);
        let grants = |risk, path: &str, kind| agent.grants(risk, Path::new(path), kind);
        assert!(
            grants(Risk::Workspace, "/h/w/r/config", Kind::File)
                && grants(Risk::Workspace, "/h/w/r", Kind::Directory)
        );
        assert!(
            !grants(Risk::Git, "/h/w/r/config", Kind::File)
                && !grants(Risk::Outside, "/h", Kind::Directory)
        );
    }

    #[test]
    fn a_permit_covers_its_file_and_its_temporary_names() {
        let agent = permitting("/w/.claude/a.md", Place::Protected);
        let grants = |path: &str, kind| agent.grants(Risk::Settings, Path::new(path), kind);
        for file in ["a.md", "a.md.tmp.7.1", ".a.md.3f.tmp", ".tmpX1"] {
            assert!(grants(&format!("/w/.claude/{file}"), Kind::File), "{file}");
        }
        for file in ["b.md", "a.md.sh", "in/a.md.tmp", "a.md/b"] {
            assert!(!grants(&format!("/w/.claude/{file}"), Kind::File), "{file}");
        }
        assert!(!grants("/w/.claude/a.md", Kind::Link { is_local: true }));
    }
}
