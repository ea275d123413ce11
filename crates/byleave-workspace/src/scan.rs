//! Finds what a sandbox has to hide or protect in a tree, and keeps that current without walking the tree again.

mod candidates;
mod denied;
mod git_cache;
mod known_secrets;

pub(crate) use known_secrets::KnownSecrets;

use crate::tree::{Budget, Tree};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::Result;
use byleave_core::scan::{GitVariables, WorkspaceScan};
use byleave_core::settings::PathLists;
use byleave_host::os::bound_sockets;
use byleave_host::path::{resolve, resolve_noting};
use candidates::{Candidates, Kind, SizeLimit};
use git_cache::GitCache;
use known_secrets::Remember;
use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const KEPT_LIMIT: SizeLimit = SizeLimit::Refuse(10_000_000);
const ONCE_LIMIT: SizeLimit = SizeLimit::HideTheRest(200_000);

/// Scans a directory for one command. Nothing is watched or remembered.
pub fn once(root: &Path, home: &Path, lists: &PathLists) -> Result<WorkspaceScan> {
    let mut tree = Tree::new(root, Arc::new(Budget::new(0, 0)));
    Scanner::with_limit(&mut tree, root, home, lists, ONCE_LIMIT).scan(
        &mut tree,
        &KnownSecrets::default(),
        &byleave_assess::git::callers_variables(),
    )
}

pub(crate) struct Scanner {
    root: PathBuf,
    home: PathBuf,
    lists: PathLists,
    guard: SensitivePaths,
    candidates: Candidates,
    git: GitCache,
    /// The inodes of the hidden files whose other names have been searched for.
    hard_linked: HashSet<u64>,
}

/// The files to hide unless git tracks them.
#[derive(Default)]
struct Unreadable {
    secrets: BTreeSet<PathBuf>,
    /// The secrets that are so only for as long as a link with a secret's name leads to them.
    link_targets: HashSet<PathBuf>,
    denied: BTreeSet<PathBuf>,
}

impl Scanner {
    pub fn new(tree: &mut Tree, root: &Path, home: &Path, lists: &PathLists) -> Self {
        Self::with_limit(tree, root, home, lists, KEPT_LIMIT)
    }

    fn with_limit(
        tree: &mut Tree,
        root: &Path,
        home: &Path,
        lists: &PathLists,
        limit: SizeLimit,
    ) -> Self {
        Self {
            root: root.to_owned(),
            home: home.to_owned(),
            lists: lists.clone(),
            guard: SensitivePaths::new(lists),
            candidates: Candidates::new(root, tree, limit),
            git: GitCache::new(home),
            hard_linked: HashSet::new(),
        }
    }

    pub fn is_for(&self, home: &Path, lists: &PathLists) -> bool {
        self.home == home && self.lists == *lists
    }

    pub fn scan(
        &mut self,
        tree: &mut Tree,
        known: &KnownSecrets,
        git_variables: &GitVariables,
    ) -> Result<WorkspaceScan> {
        let mut scan = self.scan_changes(tree, known)?;
        if self.note_hard_links(&scan) {
            // The walk may have passed a secret's other name before it knew the secret.
            self.candidates.restart(tree);
            scan = self.scan_changes(tree, known)?;
        }
        self.add_git_config(&mut scan, known, git_variables)?;
        scan.protected.dedup();
        Ok(scan)
    }

    /// Says whether a hidden file with several names is new.
    fn note_hard_links(&mut self, scan: &WorkspaceScan) -> bool {
        let before = self.hard_linked.len();
        let files = scan.hidden.iter().filter_map(|path| path.symlink_metadata().ok());
        let linked = files.filter(|file| file.is_file() && file.nlink() > 1);
        self.hard_linked.extend(linked.map(|file| file.ino()));
        self.hard_linked.len() > before
    }

    pub fn scan_changes(&mut self, tree: &mut Tree, known: &KnownSecrets) -> Result<WorkspaceScan> {
        self.candidates.update(tree, &self.guard, known)?;
        let (mut scan, mut unreadable) = (WorkspaceScan::default(), Unreadable::default());
        let host_sockets = LazyCell::new(bound_sockets::file_names);
        for (path, kind) in self.candidates.iter() {
            match kind {
                Kind::Unlisted => scan.hidden.push(path.clone().into()),
                Kind::Socket => {
                    if path.file_name().is_some_and(|name| host_sockets.contains(name)) {
                        scan.hidden.push(path.clone().into());
                    }
                }
                Kind::GitDirectory => scan.git_directories.push(path.clone().into()),
                Kind::Protected => {
                    // Each link on the way could be pointed elsewhere.
                    scan.protected.push(path.clone().into());
                    let real =
                        resolve_noting(path, &mut |link, _| scan.protected.push(link.into()));
                    scan.protected.push(real.into());
                }
                Kind::Secret => self.add_if_secret(path, known, &mut unreadable),
                Kind::Denied => unreadable.denied.extend(denied::files_at(path)),
            }
        }
        self.hide_untracked(unreadable, known, &mut scan)?;
        Ok(scan)
    }

    fn add_if_secret(&self, path: &Path, known: &KnownSecrets, unreadable: &mut Unreadable) {
        if !self.guard.names_secret(path) && !known.knows(path) {
            return;
        }
        let real = resolve(path);
        if real != path {
            if is_template(&real) && !self.guard.may_be_secret(&real) {
                return;
            }
            unreadable.link_targets.insert(real.clone());
        }
        unreadable.secrets.insert(real);
    }

    fn hide_untracked(
        &mut self,
        unreadable: Unreadable,
        known: &KnownSecrets,
        scan: &mut WorkspaceScan,
    ) -> Result<()> {
        let Unreadable { secrets, link_targets, mut denied } = unreadable;
        denied.retain(|file| !secrets.contains(file));
        let mut by_work_tree: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        for file in secrets.iter().chain(&denied) {
            by_work_tree.entry(self.work_tree_of(file)).or_default().push(file.clone());
        }
        for (work_tree, mut files) in by_work_tree {
            let hidden = self.split_around_tracked(&work_tree, &mut files, &mut denied, known);
            for file in files {
                let (is_hidden, is_denied) = (hidden.contains(&file), denied.contains(&file));
                if is_denied {
                    known.set_hidden(&file, Remember::PathOnly, is_hidden)?;
                } else if !link_targets.contains(&file) {
                    known.set_hidden(&file, Remember::FileAndPath, is_hidden)?;
                }
                if is_hidden && is_denied {
                    scan.denied.push(file.into());
                } else if is_hidden {
                    scan.hidden.push(file.into());
                } else if self.guard.lists_secret(&file) || self.guard.is_denied(&file, false) {
                    scan.exposed.push(file.into());
                }
            }
        }
        Ok(())
    }

    /// Returns the files to hide. A denied directory with a tracked file in it is replaced by its entries.
    fn split_around_tracked(
        &mut self,
        work_tree: &Path,
        files: &mut Vec<PathBuf>,
        denied: &mut BTreeSet<PathBuf>,
        known: &KnownSecrets,
    ) -> BTreeSet<PathBuf> {
        let mut room = denied::MAX_BESIDE_TRACKED;
        loop {
            let hidden = self.git.untracked(work_tree, files, known);
            let mut added = Vec::new();
            for file in std::mem::take(files) {
                let is_exposed = denied.contains(&file) && !hidden.contains(&file);
                if is_exposed && let Some(entries) = denied::entries_of(&file, room) {
                    room -= entries.len();
                    added.extend(entries);
                } else {
                    files.push(file);
                }
            }
            if added.is_empty() {
                return hidden;
            }
            denied.extend(added.iter().cloned());
            files.append(&mut added);
        }
    }

    fn work_tree_of(&self, file: &Path) -> PathBuf {
        let work_tree = file.ancestors().skip(1).find(|above| above.join(".git").exists());
        work_tree.unwrap_or(&self.root).to_owned()
    }

    fn add_git_config(
        &mut self,
        scan: &mut WorkspaceScan,
        known: &KnownSecrets,
        variables: &GitVariables,
    ) -> Result<()> {
        let (root, config) = (&self.root, self.git.config(&self.root, variables));
        // In a repository of dotfiles, the user's own configuration is a link into the workspace.
        let mut sources = BTreeSet::new();
        for source in &config.sources {
            let real = resolve_noting(source, &mut |link, _| _ = sources.insert(link.to_owned()));
            sources.insert(real);
        }
        // Husky's generated hooks in `.husky/_` run the scripts one level up.
        let generated = config.hooks.iter().filter(|hooks| hooks.ends_with("_"));
        let husky = generated.filter_map(|hooks| hooks.parent());
        for path in sources.iter().chain(&config.hooks).map(PathBuf::as_path).chain(husky) {
            if path.starts_with(root) && path != root && !path.starts_with(root.join(".git")) {
                scan.protected.push(path.into());
            }
        }
        scan.git_config = config.carried.clone();
        scan.git_files = config.carried_files.iter().map(|file| file.clone().into()).collect();
        scan.git_ignore = config.ignore_file.clone().into();
        let included = sources.into_iter().filter(|file| file.starts_with(root));
        let own = scan.git_directories.iter().map(|directory| directory.join("config"));
        let known_files = self.candidates.iter().filter(|(_, kind)| matches!(kind, Kind::Secret));
        let moved = known_files.map(|(path, _)| path).filter(|path| known.had_login(path)).cloned();
        scan.redacted = self.git.redacted(own.chain(included).chain(moved).collect());
        scan.redacted.iter().try_for_each(|(path, _)| known.note_login(path))
    }
}

/// `.env` is often a link to the project's example.
fn is_template(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        ["example", "sample", "template"].iter().any(|name| extension == *name)
    })
}
