//! The entries of interest in a directory tree. inotify says which directories have to be listed again.

use super::Memory;
use crate::guard::Guard;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileTypeExt};
use std::path::{Path, PathBuf};

/// Packages ship test keys and editor settings, and have to be removable.
const DEPENDENCIES: &[&str] = &["node_modules", "site-packages", ".cache"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Perhaps a secret, by its name or its inode.
    Secret,
    Protected,
    GitDirectory,
    Socket,
    /// A directory whose content is unknown.
    Unlisted,
}

pub(super) struct Tree {
    root: PathBuf,
    inotify: Option<OwnedFd>,
    is_watching: bool,
    watches: HashMap<i32, PathBuf>,
    listed: BTreeSet<PathBuf>,
    /// Directories to list at the next update: changed ones, and those that could not be watched.
    stale: BTreeSet<PathBuf>,
    /// By the directory whose listing found them.
    found: BTreeMap<PathBuf, Vec<(PathBuf, Kind)>>,
    budget: usize,
    /// Tells when the root was replaced, which no watch in it reports.
    root_identity: Option<(u64, Option<std::time::SystemTime>)>,
}

impl Tree {
    pub fn new(root: &Path, is_watching: bool, budget: usize) -> Self {
        let inotify = is_watching
            .then(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
            .flatten();
        let (stale, root_identity) = ([root.to_owned()].into(), identity(root));
        Self {
            root: root.to_owned(),
            inotify,
            is_watching,
            watches: HashMap::new(),
            listed: BTreeSet::new(),
            stale,
            found: BTreeMap::new(),
            budget,
            root_identity,
        }
    }

    pub fn found(&self) -> impl Iterator<Item = &(PathBuf, Kind)> {
        self.found.values().flatten()
    }

    /// False if a watched tree is beyond its budget.
    pub fn update(&mut self, guard: &Guard, memory: &Memory) -> bool {
        if !self.take_events() || identity(&self.root) != self.root_identity {
            *self = Self::new(&self.root, self.is_watching, self.budget);
        }
        let mut queue: VecDeque<PathBuf> = std::mem::take(&mut self.stale).into_iter().collect();
        let mut entries = 0;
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

    /// False if events were lost.
    fn take_events(&mut self) -> bool {
        let Some(inotify) = &self.inotify else { return true };
        let mut buffer = [MaybeUninit::uninit(); 16384];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut replaced = BTreeSet::new();
        loop {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(rustix::io::Errno::AGAIN) => break,
                _ => return false,
            };
            let Some(directory) = self.watches.get(&event.wd()) else { continue };
            self.stale.insert(directory.clone());
            if event.events().contains(ReadFlags::IGNORED) {
                self.watches.remove(&event.wd());
            } else if event.events().contains(ReadFlags::ISDIR)
                && !event.events().contains(ReadFlags::ATTRIB)
            {
                replaced.extend(
                    event
                        .file_name()
                        .map(|name| directory.join(OsStr::from_bytes(name.to_bytes()))),
                );
            }
        }
        replaced.iter().for_each(|directory| self.forget(directory));
        self.stale.retain(|directory| self.listed.contains(directory) || *directory == self.root);
        true
    }

    fn forget(&mut self, directory: &Path) {
        let within: Vec<PathBuf> = self
            .listed
            .range(directory.to_owned()..)
            .take_while(|path| path.starts_with(directory))
            .cloned()
            .collect();
        for path in &within {
            self.listed.remove(path);
            self.found.remove(path);
        }
    }

    fn list(
        &mut self,
        directory: PathBuf,
        guard: &Guard,
        memory: &Memory,
        queue: &mut VecDeque<PathBuf>,
    ) -> usize {
        let flags = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ATTRIB
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        match self
            .inotify
            .as_ref()
            .and_then(|inotify| inotify::add_watch(inotify, &directory, flags).ok())
        {
            Some(watch) => _ = self.watches.insert(watch, directory.clone()),
            None => _ = self.stale.insert(directory.clone()),
        }
        // Without search permission the entries have names, but could not be judged or covered.
        let entries = match std::fs::read_dir(directory.join("."))
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        {
            Err(error)
                if matches!(
                    error.kind(),
                    std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
                ) =>
            {
                self.forget(&directory);
                return 0;
            }
            Err(_) => {
                self.forget(&directory);
                self.found.insert(directory.clone(), vec![(directory.clone(), Kind::Unlisted)]);
                self.listed.insert(directory);
                return 0;
            }
            Ok(entries) => entries,
        };
        let relative = directory.strip_prefix(&self.root).unwrap_or(&directory);
        let in_dependency =
            relative.iter().any(|name| DEPENDENCIES.iter().any(|dependency| name == *dependency));
        let in_git = relative
            .iter()
            .chain(self.root.file_name())
            .any(|name| name.as_bytes().ends_with(b".git"));
        let has = |name: &str| entries.iter().any(|entry| entry.file_name() == name);
        let mut found = Vec::new();
        if !in_dependency
            && (directory.ends_with(".git")
                || (in_git && has("HEAD") && (has("config") || has("commondir"))))
        {
            found.push((directory.clone(), Kind::GitDirectory));
        }
        for entry in &entries {
            let (path, kind) =
                (entry.path().components().collect::<PathBuf>(), entry.file_type().ok());
            let is_directory = kind.is_some_and(|kind| kind.is_dir());
            let by_name = !in_dependency && !in_git;
            if memory.may_know(entry.ino()) || (by_name && guard.may_be_secret(&path)) {
                found.push((path.clone(), Kind::Secret));
            }
            if by_name
                && (guard.names_protected(&path) || (path.ends_with(".git") && !is_directory))
            {
                found.push((path.clone(), Kind::Protected));
            }
            if kind.is_some_and(|kind| kind.is_socket()) {
                found.push((path, Kind::Socket));
            } else if is_directory && !self.listed.contains(&path) {
                queue.push_back(path);
            }
        }
        if found.is_empty() {
            self.found.remove(&directory);
        } else {
            self.found.insert(directory.clone(), found);
        }
        self.listed.insert(directory);
        entries.len()
    }
}

fn identity(root: &Path) -> Option<(u64, Option<std::time::SystemTime>)> {
    root.metadata()
        .ok()
        .map(|root| (std::os::unix::fs::MetadataExt::ino(&root), root.created().ok()))
}
