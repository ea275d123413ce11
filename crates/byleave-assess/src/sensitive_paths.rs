//! Recognises secrets and protected files by name.

use byleave_core::effect::{Effect, Place};
use byleave_core::name_list::NameList;
use byleave_core::rule::{Match, Rule};
use byleave_core::settings::{
    DEPENDENCIES, NOT_SECRETS, PROTECTED, PROTECTED_ALONE, PathLists, SECRET_MARKERS, SECRETS,
    SECRETS_BY_CONTENT,
};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub struct SensitivePaths {
    secrets: NameList,
    by_content: NameList,
    not_secrets: NameList,
    protected: NameList,
    not_protected: NameList,
    /// The secrets that the user has added.
    listed: NameList,
    /// Each with its workspace.
    denials: Vec<(Rule, PathBuf)>,
}

impl SensitivePaths {
    pub fn new(guarded: &PathLists) -> Self {
        let list = |built_in: &[&str], added: &[String]| {
            NameList::new(built_in.iter().copied().chain(added.iter().map(String::as_str)))
        };
        let mut denials = Vec::new();
        if let Some(denied) = &guarded.denied {
            // No action runs under a rule that does not compile.
            let rules = denied.rules.iter().cloned().flat_map(Rule::new);
            denials.extend(rules.map(|rule| (rule, denied.workspace.to_path_buf())));
        }
        Self {
            denials,
            listed: list(&[], &guarded.secrets.paths),
            secrets: list(SECRETS, &guarded.secrets.paths),
            by_content: list(SECRETS_BY_CONTENT, &[]),
            not_secrets: list(NOT_SECRETS, &guarded.secrets.except),
            protected: list(&[PROTECTED, PROTECTED_ALONE].concat(), &guarded.protected.paths),
            not_protected: list(&[], &guarded.protected.except),
        }
    }

    /// Whether the name alone makes this entry worth a closer look.
    pub fn may_be_secret(&self, path: &Path) -> bool {
        (self.secrets.names(path) || self.by_content.names(path)) && !self.not_secrets.names(path)
    }

    /// Whether the user has listed this entry as a secret.
    pub fn lists_secret(&self, path: &Path) -> bool {
        self.listed.names(path)
    }

    /// Whether a deny rule keeps this entry from being read, with all that is in it.
    pub fn is_denied(&self, path: &Path, is_directory: bool) -> bool {
        self.denials.iter().any(|(rule, workspace)| {
            let may_hold_exception = is_directory && !rule.spec.except.is_empty();
            let read = Effect::Read { path: path.into(), place: Place::Workspace };
            !may_hold_exception && rule.matches(&read, workspace) == Match::Yes
        })
    }

    /// Whether this entry itself is a secret.
    pub fn names_secret(&self, path: &Path) -> bool {
        // Python environments are often called `.env`.
        let is_environment = || {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
                && path.is_dir()
        };
        self.may_be_secret(path)
            && if self.secrets.names(path) { !is_environment() } else { holds_key_or_login(path) }
    }

    /// A directory that holds protected files counts, since with it they could be created or replaced.
    pub fn names_protected(&self, path: &Path) -> bool {
        (self.protected.names(path) || holds_settings(path)) && !self.not_protected.names(path)
    }

    /// Whether the path is a secret or lies in one. What is above `root` does not count.
    pub fn is_secret(&self, path: &Path, root: Option<&Path>) -> bool {
        !self.not_secrets.names(path) && below(path, root).any(|path| self.names_secret(path))
    }

    pub fn is_protected(&self, path: &Path, root: Option<&Path>) -> bool {
        let in_git =
            |path: &Path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        below(path, root).any(|above| {
            (in_git(above) || self.names_protected(above)) && self.extends_to(above, path)
        })
    }

    /// The outermost of the listed files and directories that protects this path. Git's files are left aside, and so is
    /// what lies in a dependency or above `root`.
    pub fn protector_of<'p>(&self, path: &'p Path, root: &Path) -> Option<&'p Path> {
        let protects = |above: &&Path| {
            self.protected.names(above)
                && !self.not_protected.names(above)
                && self.extends_to(above, path)
                && !is_in_dependency(above, root)
        };
        below(path, Some(root)).filter(protects).last()
    }

    /// Whether protected files could be found through a link at this path, as with `.vscode`.
    pub fn leads_to_protected(&self, path: &Path, root: &Path) -> bool {
        self.protected.leads_to_listed(path) && !is_in_dependency(path, root)
    }

    /// Whether the protection of a file or directory covers this path.
    pub fn extends_to(&self, protected: &Path, path: &Path) -> bool {
        // Claude Code keeps whole checkouts there.
        let in_worktrees =
            protected.ends_with(".claude") && path.starts_with(protected.join("worktrees"));
        let is_ordinary =
            holds_settings(protected) && path != protected && !self.protected.names(protected);
        path.starts_with(protected)
            && !in_worktrees
            && !is_ordinary
            && !self.not_protected.names(path)
    }
}

/// Whether this is a directory, such as `.vscode`, of which only some files are protected.
pub fn holds_settings(path: &Path) -> bool {
    static DIRECTORIES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        PROTECTED.iter().filter_map(|pattern| Some(pattern.split_once('/')?.0)).collect()
    });
    let name = path
        .as_os_str()
        .as_encoded_bytes()
        .rsplit(|byte| *byte == b'/')
        .find(|name| !name.is_empty());
    DIRECTORIES.iter().any(|directory| name == Some(directory.as_bytes()))
}

fn is_in_dependency(path: &Path, root: &Path) -> bool {
    below(path, Some(root))
        .skip(1)
        .any(|above| DEPENDENCIES.iter().any(|name| above.ends_with(name)))
}

fn below<'p>(path: &'p Path, root: Option<&Path>) -> impl Iterator<Item = &'p Path> {
    path.ancestors().take_while(move |above| Some(*above) != root)
}

/// Whether a file has one of the [`SECRET_MARKERS`], or an address with a login.
pub fn holds_key_or_login(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = byleave_host::file::open_regular(path)
        .and_then(|file| file.take(256 * 1024).read_to_end(&mut start));
    match read {
        Ok(_) => {
            let text = String::from_utf8_lossy(&start);
            // A setting that takes its value from a variable holds no secret itself.
            let is_literal =
                |value: &str| !value.trim_start_matches([' ', '"', '\'']).starts_with("${");
            SECRET_MARKERS.iter().any(|marker| text.split(marker).skip(1).any(is_literal))
                || crate::logins::redact_urls(&text, &[]) != text
        }
        // A file that cannot be read counts as a secret, since its owner could make it readable again.
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    }
}
