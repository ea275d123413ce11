//! The entries of interest in a directory tree. It is kept current without walking the tree again.

use super::KnownSecrets;
use crate::watch::{Interest, Watch, remove_tree};
use byleave_assess::sensitive_paths::SensitivePaths;
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileTypeExt};
use std::path::{Path, PathBuf};

/// Packages ship test keys and editor settings, and have to be removable.
const DEPENDENCIES: &[&str] = &["node_modules", "site-packages"];
/// Anything deeper is hidden whole, while its path is still short enough to mount on.
const MAX_PATH: usize = 3500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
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

pub(super) struct Tree {
    root: PathBuf,
    watch: Watch,
    is_watching: bool,
    /// By the directory whose listing found them.
    found: BTreeMap<PathBuf, Vec<(PathBuf, Kind)>>,
    budget: usize,
}

impl Tree {
    pub fn new(root: &Path, is_watching: bool, budget: usize) -> Self {
        let watch = Watch::new(root, if is_watching { Interest::Names } else { Interest::Nothing });
        Self { root: root.to_owned(), watch, is_watching, found: BTreeMap::new(), budget }
    }

    pub fn found(&self) -> impl Iterator<Item = &(PathBuf, Kind)> {
        self.found.values().flatten()
    }

    /// False if a watched tree is beyond its budget.
    pub fn update(&mut self, guard: &SensitivePaths, memory: &KnownSecrets) -> bool {
        let stale = self.watch.take_stale();
        stale.forgotten.iter().for_each(|directory| _ = remove_tree(&mut self.found, directory));
        let (mut queue, mut entries) = (VecDeque::from(stale.changed), 0);
        while let Some(directory) = queue.pop_front() {
            if entries <= self.budget {
                entries += self.list(directory, guard, memory, &mut queue);
            } else if self.is_watching {
                *self = Self::new(&self.root, true, self.budget);
                return false;
            } else {
                self.found.insert(directory.clone(), vec![(directory, Kind::Unlisted)]);
            }
        }
        true
    }

    fn list(
        &mut self,
        directory: PathBuf,
        guard: &SensitivePaths,
        memory: &KnownSecrets,
        queue: &mut VecDeque<PathBuf>,
    ) -> usize {
        let Some(entries) =
            self.watch.list(&directory).ok().filter(|_| directory.as_os_str().len() < MAX_PATH)
        else {
            remove_tree(&mut self.found, &directory);
            self.found.insert(directory.clone(), vec![(directory, Kind::Unlisted)]);
            return 0;
        };
        let relative = directory.strip_prefix(&self.root).unwrap_or(&directory);
        let in_dependency =
            relative.iter().any(|name| DEPENDENCIES.iter().any(|dependency| name == *dependency));
        let in_git = directory.iter().any(|name| name.as_bytes().ends_with(b".git"));
        // A branch can have any name.
        let in_refs = in_git && relative.iter().any(|name| name == "refs");
        let by_name = !in_dependency && !in_refs;
        let holds_protected = (in_git && directory.ends_with("hooks"))
            || guard.is_protected(&directory.join("-"), Some(&self.root)) && !in_git
            || byleave_assess::sensitive_paths::holds_settings(&directory);
        let has = |name: &str| entries.iter().any(|entry| entry.file_name() == name);
        let is_denied = directory != self.root && guard.is_denied(&directory, true);
        let mut found = Vec::new();
        if !in_dependency
            && (directory.ends_with(".git")
                || (in_git && has("HEAD") && (has("objects") || has("commondir"))))
        {
            found.push((directory.clone(), Kind::GitDirectory));
        }
        for entry in &entries {
            let (path, kind) =
                (entry.path().components().collect::<PathBuf>(), entry.file_type().ok());
            let is_directory = kind.is_some_and(|kind| kind.is_dir());

            if memory.may_know(entry.ino()) || (by_name && guard.may_be_secret(&path)) {
                found.push((path.clone(), Kind::Secret));
            }
            if !is_denied
                && !in_git
                && !path.ends_with(".git")
                && guard.is_denied(&path, is_directory)
            {
                found.push((path.clone(), Kind::Denied));
            }
            // What a protected link leads to takes effect just the same.
            let is_protected_link = holds_protected && kind.is_some_and(|kind| kind.is_symlink());
            if by_name
                && (is_protected_link
                    || guard.names_protected(&path)
                    || (path.ends_with(".git") && !is_directory))
            {
                found.push((path.clone(), Kind::Protected));
            }
            if kind.is_some_and(|kind| kind.is_socket()) {
                found.push((path, Kind::Socket));
            } else if is_directory && !self.watch.knows(&path) {
                queue.push_back(path);
            }
        }
        if found.is_empty() {
            self.found.remove(&directory);
        } else {
            self.found.insert(directory.clone(), found);
        }
        entries.len()
    }
}
