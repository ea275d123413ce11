//! Says what speaks against changing a path, from the path alone.

mod agent;

pub use agent::{AgentBoundary, Permitted};

use byleave_assess::private_home;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_host::path::rebase;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Programs try these in passing, and do without.
const TRIED_IN_PASSING: &[&str] = &["/dev", "/run", "/sys", "/var/cache", "/var/log"];

/// With such a name, pnpm tries each directory above a project for a place for its store.
const PNPMS_PROBE: &[u8] = b"_tmp_";

/// Why a change needs an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Risk {
    /// byleave's own files, for which the answer is always no.
    Byleaves,
    Outside,
    /// An ordinary file, which an agent changes by itself in a mode that asks about that.
    Workspace,
    Secret,
    /// A protected file that is not git's.
    Settings,
    /// Git could run something, or be led elsewhere.
    Git,
    /// Undo cannot keep what would be lost.
    Unkept,
    /// No change, but a connection to one of the host's Unix sockets.
    Socket,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Concern {
    pub risk: Risk,
    /// The file or directory within which the command's changes belong together.
    pub scope: PathBuf,
}

/// What stands at a path, or is about to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// A local link leads to a name in its own directory.
    Link {
        is_local: bool,
    },
    Special,
}

/// All paths are the host's, with no link in them.
pub struct Boundary {
    /// The directories of the profile in which the command may change ordinary files.
    pub roots: Vec<PathBuf>,
    /// The paths that were approved with the command.
    pub granted: Vec<PathBuf>,
    /// The paths that the command was given to read.
    pub readable: Vec<PathBuf>,
    /// The paths outside the others that have been approved since.
    pub approved_outside: Vec<PathBuf>,
    /// Protected although their names do not say so: a link or git's configuration leads to them.
    pub protected: Vec<PathBuf>,
    pub secrets: Vec<PathBuf>,
    /// The secrets that a rule knows by their paths, and that therefore must not move.
    pub denied: Vec<PathBuf>,
    /// Git's configurations that are shown without their logins.
    pub redacted: Vec<PathBuf>,
    /// What is only there to be read, so that a change is not worth a question: the copies of the user's settings, and
    /// the repository around a workspace that is only a part of it.
    pub for_reading: Vec<PathBuf>,
    pub byleaves: Vec<PathBuf>,
    pub home: PathBuf,
    /// What the sandbox shows in place of the home directory.
    pub private_home: Option<PathBuf>,
    pub sensitive: SensitivePaths,
    pub agent: Arc<AgentBoundary>,
}

/// As `Path::starts_with`, for paths with no `.` and no doubled slash, and several times as fast.
pub fn lies_in(path: &Path, directory: &Path) -> bool {
    let rest =
        path.as_os_str().as_encoded_bytes().strip_prefix(directory.as_os_str().as_encoded_bytes());
    rest.is_some_and(|rest| {
        rest.is_empty() || rest.starts_with(b"/") || directory.parent().is_none()
    })
}

/// Whether a program that cannot write this does not fail for that.
pub fn is_never_missed(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
        || path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PNPMS_PROBE))
}

fn holder<'l>(list: &'l [PathBuf], path: &Path) -> Option<&'l PathBuf> {
    list.iter().find(|listed| lies_in(path, listed))
}

impl Boundary {
    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        self.roots.iter().chain(&self.granted).chain(&self.approved_outside)
    }

    pub fn is_root(&self, path: &Path) -> bool {
        self.writable().chain(&self.agent.state.directories).any(|root| root == path)
    }

    /// The innermost of the profile's directories that holds the path, or else the outermost approved path that does.
    /// A directory of the profile does not hold itself, since its name lies outside.
    pub fn root_of<'p>(&'p self, path: &'p Path) -> Option<&'p Path> {
        let length = |root: &&PathBuf| root.as_os_str().len();
        let holding = self
            .roots
            .iter()
            .chain(&self.agent.state.directories)
            .filter(|root| lies_in(path, root) && length(root) < path.as_os_str().len());
        let approved =
            self.granted.iter().chain(&self.approved_outside).filter(|it| lies_in(path, it));
        let root = holding.max_by_key(length).or_else(|| approved.min_by_key(length));
        root.map(PathBuf::as_path).or_else(|| self.agent.reaches(path).then_some(path))
    }

    /// Whether it is one of an agent's own files, and not a project's that lies among those.
    pub fn is_agents_state(&self, path: &Path) -> bool {
        let directories = &self.agent.state.directories;
        !directories.is_empty()
            && self.root_of(path).is_some_and(|root| directories.iter().any(|it| it == root))
    }

    /// Whether only an answer to the guard has put the path within reach.
    pub fn is_approved_outside(&self, path: &Path) -> bool {
        let in_reach = [&self.roots, &self.granted, &self.agent.state.directories];
        (holder(&self.approved_outside, path).is_some() || self.agent.reaches(path))
            && in_reach.iter().all(|list| holder(list, path).is_none())
    }

    /// The changes in a directory that the command has named belong together, as when it removes that.
    pub fn outside_scope(&self, path: &Path) -> PathBuf {
        let named = self.readable.iter().find(|it| lies_in(path, it) && !lies_in(&self.home, it));
        named.map_or(path, PathBuf::as_path).to_owned()
    }

    pub fn is_byleaves(&self, path: &Path) -> bool {
        holder(&self.byleaves, path).is_some()
    }

    pub fn secret_holding(&self, path: &Path) -> Option<&Path> {
        holder(&self.secrets, path).or(holder(&self.denied, path)).map(PathBuf::as_path)
    }

    pub fn is_denied(&self, path: &Path) -> bool {
        holder(&self.denied, path).is_some()
    }

    /// Whether a change outside the profile is not worth a question: tools tidy the user's toolchains, and
    /// leave compiled files beside the system's.
    pub fn is_tried_in_passing(&self, path: &Path) -> bool {
        private_home::holds(path, &self.home)
            || holder(&self.for_reading, path).is_some()
            || is_never_missed(path)
            || TRIED_IN_PASSING.iter().any(|directory| path.starts_with(directory))
    }

    /// The protected file or directory that a path belongs to, other than git's.
    pub fn settings_holding(&self, path: &Path, kind: Kind) -> Option<PathBuf> {
        let root = self.root_of(path)?;
        let (is_link, state) = (matches!(kind, Kind::Link { .. }), &self.agent.state);
        if self.is_agents_state(path) || state.settings_at(path).is_some() {
            // An empty directory runs nothing, and what a moved one holds is judged by itself.
            let protector = state.protector_of(path).filter(|_| kind != Kind::Directory);
            return protector
                .or((is_link && state.leads_to_protected(path)).then_some(path))
                .map(Path::to_owned);
        }
        // For a patch, an agent's own sandbox makes empty ones to mount over.
        if kind == Kind::Directory && !self.agent.permitted.is_empty() {
            return None;
        }
        let leads_on = || {
            self.sensitive.leads_to_protected(path, root)
                || self.protected.iter().any(|protected| lies_in(protected, path))
        };
        let listed = self
            .protected
            .iter()
            .find(|it| lies_in(path, it) && self.sensitive.extends_to(it, path));
        let by_name = || self.sensitive.protector_of(path, root);
        let scope = listed.map(PathBuf::as_path).or_else(by_name);
        scope.or_else(|| (is_link && leads_on()).then_some(path)).map(Path::to_owned)
    }

    /// Whether the name of a directory is part of what protects the files in it, as with `.vscode`.
    pub fn leads_to_settings(&self, path: &Path) -> bool {
        self.root_of(path).is_some_and(|root| self.sensitive.leads_to_protected(path, root))
    }

    /// Whether moving a directory changes what this entry of it means. `.envrc` is as protected at one place as at the
    /// other, but a link or git's configuration leads to one place only.
    pub fn move_changes_settings(&self, from: &Path, to: &Path, kind: Kind) -> bool {
        self.settings_holding(from, kind).is_some() != self.settings_holding(to, kind).is_some()
            || [from, to].iter().any(|path| {
                holder(&self.protected, path).is_some()
                    || self.agent.state.protector_of(path).is_some()
            })
    }

    /// Whether the approval of the command itself covers this. A directory opens the protected files or secrets in it
    /// only if it was asked for as one.
    pub fn grants(&self, risk: Risk, path: &Path) -> bool {
        let opens = |granted: &PathBuf| match risk {
            Risk::Byleaves | Risk::Unkept | Risk::Socket => false,
            Risk::Workspace => true,
            _ if granted == path => !self.roots.contains(granted),
            Risk::Outside => true,
            Risk::Secret => self.sensitive.names_secret(granted) || self.secrets.contains(granted),
            Risk::Settings | Risk::Git => {
                let is_protected = self
                    .sensitive
                    .is_protected(granted, self.root_of(granted).and_then(Path::parent));
                !self.roots.contains(granted) && (is_protected || self.protected.contains(granted))
            }
        };
        self.granted.iter().any(|granted| lies_in(path, granted) && opens(granted))
    }

    /// Call after a directory has been renamed, or two have been exchanged.
    pub fn follow_move(&mut self, from: &Path, to: &Path) {
        for secret in self.secrets.iter_mut().chain(&mut self.redacted) {
            if let Some(moved) = rebase(secret, from, to).or_else(|| rebase(secret, to, from)) {
                *secret = moved;
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use byleave_core::settings::PathLists;

    pub fn boundary() -> Boundary {
        Boundary {
            roots: vec!["/h/w".into(), "/h/added".into()],
            granted: vec!["/h/w/.codex".into(), "/h/out".into()],
            readable: Vec::new(),
            approved_outside: Vec::new(),
            protected: vec!["/h/w/tools/hooks".into()],
            secrets: vec!["/h/w/api/.env".into()],
            denied: Vec::new(),
            redacted: Vec::new(),
            for_reading: Vec::new(),
            private_home: None,
            byleaves: vec!["/h/state".into()],
            home: "/h".into(),
            sensitive: SensitivePaths::new(&PathLists::default()),
            agent: Arc::default(),
        }
    }

    #[test]
    fn a_protected_name_counts_at_any_depth_and_in_any_case_but_not_in_a_dependency() {
        let link = Kind::Link { is_local: true };
        for (path, kind, scope) in [
            ("/h/w/a/b/.ENVRC", Kind::File, Some("/h/w/a/b/.ENVRC")),
            ("/h/added/.claude/x/y", Kind::File, Some("/h/added/.claude")),
            ("/h/out/.envrc", Kind::File, Some("/h/out/.envrc")),
            ("/h/w/.claude/worktrees/t/a", Kind::File, None),
            (
                "/h/w/.claude/worktrees/t/.envrc",
                Kind::File,
                Some("/h/w/.claude/worktrees/t/.envrc"),
            ),
            ("/h/w/.vscode", Kind::Directory, None),
            ("/h/w/.vscode/extensions.json", Kind::File, None),
            ("/h/w/.vscode", link, Some("/h/w/.vscode")),
            ("/h/w/.github", link, Some("/h/w/.github")),
            ("/h/w/tools", Kind::Directory, None),
            ("/h/w/tools", link, Some("/h/w/tools")),
            ("/h/w/tools/hooks/pre-push", Kind::File, Some("/h/w/tools/hooks")),
            ("/h/w/tools/hooks2", Kind::File, None),
            ("/h/w/node_modules/p/.vscode/tasks.json", Kind::File, None),
        ] {
            assert_eq!(
                boundary().settings_holding(Path::new(path), kind),
                scope.map(PathBuf::from),
                "{path}"
            );
        }
    }

    #[test]
    fn a_root_does_not_hold_its_own_name_or_its_neighbours() {
        let boundary = boundary();
        let roots =
            ["/h/w", "/h/w2/a", "/h/w/a", "/h/out"].map(|it| boundary.root_of(Path::new(it)));
        assert_eq!(roots, [None, None, Some(Path::new("/h/w")), Some(Path::new("/h/out"))]);
    }

    #[test]
    fn a_granted_directory_opens_protected_files_only_if_it_is_one() {
        let grants = |risk, path| boundary().grants(risk, Path::new(path));
        assert!(grants(Risk::Settings, "/h/w/.codex/config.toml"));
        assert!(!grants(Risk::Settings, "/h/out/.envrc"));
        assert!(!grants(Risk::Git, "/h/out/.git/hooks/pre-commit"));
        assert!(!grants(Risk::Secret, "/h/w/.codex/auth.json"));
    }
}
