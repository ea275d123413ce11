//! Says which directories of a tree have to be listed again, so that nobody walks it twice.

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Every directory is stale every time.
    Nothing,
    Names,
    Contents,
}

pub struct Watch {
    root: PathBuf,
    interest: Interest,
    inotify: Option<OwnedFd>,
    watches: HashMap<i32, PathBuf>,
    listed: BTreeSet<PathBuf>,
    /// Changed, or not watchable.
    stale: BTreeSet<PathBuf>,
    /// Tells when the root was replaced, which no watch in it reports. `None` has everything listed again.
    root_identity: Option<(u64, Option<std::time::SystemTime>)>,
}

/// What has happened since the last look.
pub struct Stale {
    /// Directories to list again.
    pub changed: Vec<PathBuf>,
    /// Trees of which nothing is known any more. What is left of them turns up in the listings.
    pub forgotten: Vec<PathBuf>,
}

impl Watch {
    pub fn new(root: &Path, interest: Interest) -> Self {
        let inotify = (interest != Interest::Nothing)
            .then(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
            .flatten();
        Self {
            root: root.to_owned(),
            interest,
            inotify,
            watches: HashMap::new(),
            listed: BTreeSet::new(),
            stale: BTreeSet::new(),
            root_identity: None,
        }
    }

    pub fn forget_all(&mut self) {
        self.root_identity = None;
    }

    pub fn take_stale(&mut self) -> Stale {
        let identity = self.root.metadata().ok().map(|root| (root.ino(), root.created().ok()));
        let is_same_root =
            std::mem::replace(&mut self.root_identity, identity) == identity && identity.is_some();
        let forgotten = self.take_events().filter(|_| is_same_root).unwrap_or_else(|| {
            self.stale = [self.root.clone()].into();
            [self.root.clone()].into()
        });
        forgotten.iter().for_each(|directory| self.forget(directory));
        let changed = std::mem::take(&mut self.stale)
            .into_iter()
            .filter(|directory| self.listed.contains(directory) || *directory == self.root);
        Stale { changed: changed.collect(), forgotten: forgotten.into_iter().collect() }
    }

    /// The directories that came or went. `None` if events were lost.
    fn take_events(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut replaced = BTreeSet::new();
        let Some(inotify) = &self.inotify else { return Some(replaced) };
        let mut buffer = [MaybeUninit::uninit(); 16384];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(rustix::io::Errno::AGAIN) => return Some(replaced),
                _ => return None,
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
    }

    pub fn forget(&mut self, directory: &Path) {
        let within: Vec<PathBuf> = self
            .listed
            .range(directory.to_owned()..)
            .take_while(|path| path.starts_with(directory))
            .cloned()
            .collect();
        within.iter().for_each(|path| _ = self.listed.remove(path));
    }

    pub fn knows(&self, directory: &Path) -> bool {
        self.listed.contains(directory)
    }

    /// Watches a directory from now on, and then lists it. One that has gone is empty.
    pub fn list(&mut self, directory: &Path) -> std::io::Result<Vec<std::fs::DirEntry>> {
        let mut flags = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ATTRIB
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        flags
            .set(WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE, self.interest == Interest::Contents);
        match self
            .inotify
            .as_ref()
            .and_then(|inotify| inotify::add_watch(inotify, directory, flags).ok())
        {
            Some(watch) => _ = self.watches.insert(watch, directory.to_owned()),
            None => _ = self.stale.insert(directory.to_owned()),
        }
        // Through `.`, since without search permission the entries have names but cannot be looked at.
        let entries = std::fs::read_dir(directory.join(".")).and_then(Iterator::collect);
        if entries.is_err() {
            self.forget(directory);
        }
        match entries {
            Err(error)
                if matches!(
                    error.kind(),
                    std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(Vec::new())
            }
            entries => {
                self.listed.insert(directory.to_owned());
                entries
            }
        }
    }
}

/// Takes the entries for a directory and all below it out of a map.
pub fn remove_tree<T>(
    map: &mut std::collections::BTreeMap<PathBuf, T>,
    directory: &Path,
) -> Vec<(PathBuf, T)> {
    let within: Vec<PathBuf> = map
        .range(directory.to_owned()..)
        .map(|(path, _)| path)
        .take_while(|path| path.starts_with(directory))
        .cloned()
        .collect();
    within.iter().filter_map(|path| map.remove_entry(path)).collect()
}
