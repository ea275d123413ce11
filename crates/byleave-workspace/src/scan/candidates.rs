//! The entries of a tree that a sandbox may have to hide or protect, judged by their names.

use super::known_secrets::KnownSecrets;
use crate::tree::{Entry, ReaderId, Stale, Tree, remove_tree};
use byleave_assess::sensitive_paths::{SensitivePaths, holds_settings};
use byleave_core::settings::DEPENDENCIES;
use byleave_core::{Failure, Result};
use byleave_host::os::file_events::Coverage;
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// These tell a git directory that is not called `.git`.
const GIT_MARKERS: &[&str] = &["HEAD", "objects", "commondir"];
/// Anything deeper is hidden whole, while its path is still short enough to mount on.
const MAX_PATH: usize = 3500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Perhaps a secret, by its name or its inode.
    Secret,
    /// A deny rule covers it, and not the directory that it is in.
    Denied,
    Protected,
    GitDirectory,
    Socket,
    /// A directory whose content is unknown.
    Unlisted,
}

/// What to do in a tree with more than this many entries.
#[derive(Clone, Copy)]
pub enum SizeLimit {
    Refuse(usize),
    HideTheRest(usize),
}

pub struct Candidates {
    root: PathBuf,
    reader: ReaderId,
    limit: SizeLimit,
    /// By the directory whose listing found them.
    found: BTreeMap<PathBuf, Vec<(PathBuf, Kind)>>,
}

impl Candidates {
    pub fn new(root: &Path, tree: &mut Tree, limit: SizeLimit) -> Self {
        let reader = tree.add_reader(Coverage::Names);
        Self { root: root.to_owned(), reader, limit, found: BTreeMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(PathBuf, Kind)> {
        self.found.values().flatten()
    }

    /// Has the next update judge every entry again.
    pub fn restart(&self, tree: &mut Tree) {
        tree.restart(&self.reader);
    }

    pub fn update(
        &mut self,
        tree: &mut Tree,
        guard: &SensitivePaths,
        known: &KnownSecrets,
    ) -> Result<()> {
        let changes = tree.take_changes(&self.reader);
        for directory in &changes.forgotten {
            remove_tree(&mut self.found, directory);
        }
        let (mut queue, mut count) = (VecDeque::from_iter(changes.stale), 0);
        while let Some((directory, stale)) = queue.pop_front() {
            match self.limit {
                SizeLimit::Refuse(max) if count > max => {
                    self.restart(tree);
                    let cause = format!("{} has more than {max} files", self.root.display());
                    let hint = "choose a smaller directory with --workspace";
                    return Err(Failure::new(cause).hint(hint));
                }
                SizeLimit::HideTheRest(max) if count > max => self.set_unlisted(directory),
                _ => {
                    let entries = self.judge_again(tree, directory, stale, guard, known);
                    count += entries.len();
                    for Entry { path, kind, .. } in entries {
                        if kind.is_dir() && !tree.has_listed(&self.reader, &path) {
                            queue.push_back((path, Stale::All));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn set_unlisted(&mut self, directory: PathBuf) {
        remove_tree(&mut self.found, &directory);
        self.found.insert(directory.clone(), vec![(directory, Kind::Unlisted)]);
    }

    /// Replaces what was found among a directory's stale entries, and returns those that exist.
    fn judge_again(
        &mut self,
        tree: &mut Tree,
        directory: PathBuf,
        mut stale: Stale,
        guard: &SensitivePaths,
        known: &KnownSecrets,
    ) -> Vec<Entry> {
        let location = Location::of(&directory, &self.root);
        if location.in_git && !directory.ends_with(".git") && stale.includes_any(GIT_MARKERS) {
            stale = Stale::All;
        }
        let entries = match tree.read(&self.reader, &directory, &stale) {
            Ok(entries) if directory.as_os_str().len() < MAX_PATH => entries,
            _ => {
                self.set_unlisted(directory);
                return Vec::new();
            }
        };
        let mut found = self.found.remove(&directory).unwrap_or_default();
        match &stale {
            Stale::Names(names) => found.retain(|(path, _)| {
                *path == directory || !path.file_name().is_some_and(|name| names.contains(name))
            }),
            Stale::All if location.is_git_directory(&entries) => {
                found = vec![(directory.clone(), Kind::GitDirectory)];
            }
            Stale::All => found.clear(),
        }
        found.extend(location.judge(&entries, guard, known));
        if !found.is_empty() {
            self.found.insert(directory, found);
        }
        entries
    }
}

/// Where a directory is, which decides what the names in it mean.
struct Location<'a> {
    directory: &'a Path,
    root: &'a Path,
    in_dependency: bool,
    in_git: bool,
    /// A branch can have any name.
    in_refs: bool,
}

impl<'a> Location<'a> {
    fn of(directory: &'a Path, root: &'a Path) -> Self {
        let relative = directory.strip_prefix(root).unwrap_or(directory);
        let lies_in = |wanted: &&str| relative.iter().any(|name| name == *wanted);
        let in_git = directory.iter().any(|name| name.as_bytes().ends_with(b".git"));
        let in_dependency = DEPENDENCIES.iter().any(lies_in);
        Self { directory, root, in_dependency, in_git, in_refs: in_git && lies_in(&"refs") }
    }

    fn is_git_directory(&self, entries: &[Entry]) -> bool {
        let has = |name: &str| entries.iter().any(|entry| entry.path.ends_with(name));
        let has_markers = self.in_git && has("HEAD") && (has("objects") || has("commondir"));
        !self.in_dependency && (self.directory.ends_with(".git") || has_markers)
    }

    fn holds_protected(&self, guard: &SensitivePaths) -> bool {
        if holds_settings(self.directory) {
            true
        } else if self.in_git {
            self.directory.ends_with("hooks")
        } else {
            guard.is_protected(&self.directory.join("-"), Some(self.root))
        }
    }

    fn judge(
        &self,
        entries: &[Entry],
        guard: &SensitivePaths,
        known: &KnownSecrets,
    ) -> Vec<(PathBuf, Kind)> {
        let names_count = !self.in_dependency && !self.in_refs;
        let is_denied_whole = self.directory != self.root && guard.is_denied(self.directory, true);
        let rules_count = !is_denied_whole && !self.in_git;
        let mut found = Vec::new();
        for Entry { path, kind, inode } in entries {
            if known.may_know(*inode) || (names_count && guard.may_be_secret(path)) {
                found.push((path.clone(), Kind::Secret));
            }
            // This runs for every file, and `Path::ends_with` takes the whole path apart.
            let is_dot_git = path.as_os_str().as_bytes().ends_with(b"/.git");
            if rules_count && !is_dot_git && guard.is_denied(path, kind.is_dir()) {
                found.push((path.clone(), Kind::Denied));
            }
            let is_git_pointer = is_dot_git && !kind.is_dir();
            // What a protected link leads to takes effect just the same.
            let is_protected_link = || kind.is_symlink() && self.holds_protected(guard);
            if names_count && (is_git_pointer || guard.names_protected(path) || is_protected_link())
            {
                found.push((path.clone(), Kind::Protected));
            }
            if kind.is_socket() {
                found.push((path.clone(), Kind::Socket));
            }
        }
        found
    }
}
