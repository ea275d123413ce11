//! Says what a path means to git. A git directory is told by its entries as well as by its name, since git does so too.

use crate::boundary::{Boundary, Kind, Risk, lies_in};
use std::path::{Component, Path};

/// The entries whose arrival can make a git directory of any other.
const MARKERS: &[&str] = &["HEAD", "objects", "refs", "commondir", "worktrees"];
/// The entries of a git directory that have a [`Role`], or hold what has.
pub const SENSITIVE: &[&str] = &[
    "config",
    "config.worktree",
    "commondir",
    "hooks",
    "remotes",
    "branches",
    "modules",
    "worktrees",
];

/// Whether a directory has an entry of this name.
pub type Has<'a> = &'a dyn Fn(&Path, &str) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A directory called `.git`.
    Repository,
    /// Judged by its keys.
    Config,
    /// A file called `.git`, which names a git directory.
    Pointer,
    /// A linked worktree's `commondir`, in the place where git puts it.
    CommonDirectory,
    /// A hook, or anything else that git would run or follow.
    Dangerous,
    /// Not git's, but judged by its keys in the same way: one of an agent's own settings files.
    AgentSettings,
}

impl Role {
    pub fn risk(self) -> Risk {
        if self == Self::AgentSettings { Risk::Settings } else { Risk::Git }
    }
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|one| name.eq_ignore_ascii_case(one)))
}

/// `rsync` writes one as `.NAME.sample.RANDOM` first.
fn is_sample(hook: &Path) -> bool {
    let name = hook.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".sample") || (name.starts_with('.') && name.contains(".sample."))
}

pub fn is_marker(path: &Path) -> bool {
    is_named(path, MARKERS)
}

/// A worktree needs no `HEAD` of the directory that it shares. That directory always has `worktrees`, because a
/// `commondir` is asked about whenever it comes to stand anywhere else.
pub fn is_git_directory(directory: &Path, has: Has<'_>) -> bool {
    let has = |name| has(directory, name);
    is_named(directory, &[".git"])
        || (has("commondir") && has("HEAD"))
        || (has("objects") && has("refs") && (has("HEAD") || has("worktrees")))
}

/// With the entry of the git directory to which the path belongs.
pub fn role<'p>(path: &'p Path, kind: Kind, has: Has<'_>) -> Option<(Role, &'p Path)> {
    if is_named(path, &[".git"]) {
        let role = match kind {
            Kind::Directory => Role::Repository,
            Kind::File => Role::Pointer,
            _ => Role::Dangerous,
        };
        return Some((role, path));
    }
    if kind == Kind::Directory {
        return None;
    }
    let is_in_git = |entry: &Path| entry.parent().is_some_and(|it| is_git_directory(it, has));
    let mut entries = path.ancestors().filter(|it| is_named(it, SENSITIVE) && is_in_git(it));
    entries.find_map(|entry| {
        let is_file = entry == path && kind == Kind::File;
        let role = if is_named(entry, &["modules", "worktrees"]) {
            // A pointer may lead anywhere in these, so nothing in them may lead on.
            let is_local = kind == Kind::Link { is_local: true } && entry != path;
            (matches!(kind, Kind::Link { .. }) && !is_local).then_some(Role::Dangerous)?
        } else if is_file && is_named(entry, &["config", "config.worktree"]) {
            Role::Config
        } else if is_file && is_named(entry, &["commondir"]) {
            let worktrees = entry.ancestors().nth(2).filter(|it| is_named(it, &["worktrees"]));
            if worktrees.is_some_and(is_in_git) { Role::CommonDirectory } else { Role::Dangerous }
        } else {
            let is_unused = path.parent() == Some(entry) && is_sample(path);
            (!(is_unused && is_named(entry, &["hooks"]))).then_some(Role::Dangerous)?
        };
        Some((role, entry))
    })
}

/// The directory in which git keeps a linked worktree's state, if this file is part of that.
pub fn worktree_record<'p>(path: &'p Path, has: Has<'_>) -> Option<&'p Path> {
    let is_record = |record: &&Path| {
        let worktrees = record.parent().filter(|it| is_named(it, &["worktrees"]));
        worktrees.and_then(Path::parent).is_some_and(|it| is_git_directory(it, has))
    };
    path.ancestors()
        .skip(1)
        .find(is_record)
        .filter(|_| path.extension().is_none_or(|it| it != "lock"))
}

/// All that a `commondir` may hold.
pub const COMMON_DIRECTORY: &[u8] = b"../..\n";

/// Whether a pointer leads to a worktree or a submodule of a repository around it or of a root, and will do so whatever
/// is renamed later. The guard has judged the configuration there.
pub fn is_harmless_pointer(content: &[u8], boundary: &Boundary) -> bool {
    let text = std::str::from_utf8(content).ok().and_then(|text| text.strip_prefix("gitdir: "));
    // Git drops a carriage return at the end, and stops at a zero. Either could hide a `..`.
    let text = text.filter(|text| !text.contains(['\r', '\0']));
    let Some(target) = text.map(|text| Path::new(text.trim_end_matches('\n'))) else {
        return false;
    };
    let is_plain = |part: Component<'_>| matches!(part, Component::Normal(_));
    let lies_in_git = |inside: &Path| {
        (inside.starts_with("modules") || inside.starts_with("worktrees"))
            && inside.components().all(is_plain)
    };
    if target.is_relative() {
        let mut rest = target;
        while let Ok(inner) = rest.strip_prefix("..") {
            rest = inner;
        }
        return rest.strip_prefix(".git").is_ok_and(lies_in_git);
    }
    boundary.roots.iter().filter(|root| lies_in(target, root)).any(|root| {
        let is_git = root.as_os_str().as_encoded_bytes().ends_with(b".git");
        let git = if is_git { root.clone() } else { root.join(".git") };
        target.strip_prefix(git).is_ok_and(lies_in_git)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_directory_is_told_by_its_name_or_its_entries() {
        let entries = [
            "/w/bare/HEAD",
            "/w/bare/objects",
            "/w/bare/refs",
            "/w/src/objects",
            "/w/src/refs",
            "/w/.git/worktrees/t/HEAD",
            "/w/.git/worktrees/t/commondir",
        ];
        let has = |directory: &Path, name: &str| {
            entries.iter().any(|it| directory.join(name) == Path::new(it))
        };
        let (local, far) = (Kind::Link { is_local: true }, Kind::Link { is_local: false });
        for (path, kind, expected) in [
            ("/w/.git/config", Kind::File, Some(Role::Config)),
            ("/w/.GIT/Config", Kind::File, Some(Role::Config)),
            ("/w/.git/config", local, Some(Role::Dangerous)),
            ("/w/.git/config.lock", Kind::File, None),
            ("/w/.git/refs/heads/config", Kind::File, None),
            ("/w/.git/refs/remotes/origin/hooks", Kind::File, None),
            ("/w/.git/hooks", Kind::Directory, None),
            ("/w/.git/hooks", local, Some(Role::Dangerous)),
            ("/w/.git/hooks/update.sample", Kind::File, None),
            ("/w/.git/hooks/update.d/a.sample", Kind::File, Some(Role::Dangerous)),
            ("/w/.git/commondir", Kind::File, Some(Role::Dangerous)),
            ("/w/.git/worktrees/t/commondir", Kind::File, Some(Role::CommonDirectory)),
            ("/w/.git/worktrees/t/config.worktree", Kind::File, Some(Role::Config)),
            ("/w/.git/modules/m", far, Some(Role::Dangerous)),
            ("/w/.git/modules/m/probe", local, None),
            ("/w/bare/hooks/update", Kind::File, Some(Role::Dangerous)),
            ("/w/src/hooks/use_thing.ts", Kind::File, None),
            ("/w/sub/.git", Kind::File, Some(Role::Pointer)),
            ("/w/sub/.git", local, Some(Role::Dangerous)),
        ] {
            assert_eq!(role(Path::new(path), kind, &has).map(|(role, _)| role), expected, "{path}");
        }
    }

    #[test]
    fn a_pointer_may_lead_only_into_a_guarded_repository() {
        let boundary = crate::boundary::tests::boundary();
        let is_harmless =
            |target| is_harmless_pointer(format!("gitdir: {target}\n").as_bytes(), &boundary);
        assert_eq!(["../../.git/modules/a/b", "/h/w/.git/worktrees/t"].map(is_harmless), [true; 2]);
        let others = [
            "/tmp/x/.git/modules/m",
            "../link/.git/modules/m",
            "../.git/modules/../../x",
            "/h/w/link/.git/worktrees/t",
            "x",
            "../.git/modules/..\r",
            "../.git/modules/..\0",
        ];
        assert_eq!(others.map(is_harmless), [false; 7]);
    }
}
