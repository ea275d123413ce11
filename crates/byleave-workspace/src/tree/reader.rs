//! What one user of a tree has listed, and what of that it has to look at again.

use super::budget::Priority;
use super::paths::remove_tree;
use byleave_host::os::file_events::Coverage;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// With more changed entries than this, a directory is listed again instead.
const MAX_STALE_NAMES: usize = 128;
/// Two changes within this time can leave a directory with the same change time.
const CLOCK_STEP: Duration = Duration::from_millis(50);
/// The same, on a file system that keeps no fractions of a second.
const COARSE_CLOCK_STEP: Duration = Duration::from_secs(2);

/// Which entries of a directory have to be looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stale {
    All,
    Names(BTreeSet<OsString>),
}

impl Stale {
    pub fn includes_any(&self, wanted: &[&str]) -> bool {
        match self {
            Self::All => true,
            Self::Names(names) => names.iter().any(|name| wanted.iter().any(|one| name == *one)),
        }
    }
}

/// What has happened since a reader last asked.
#[derive(Debug, Default)]
pub struct TreeChanges {
    /// Trees of which nothing is known any more. What is left of them turns up among the stale entries.
    pub forgotten: Vec<PathBuf>,
    /// By directory.
    pub stale: BTreeMap<PathBuf, Stale>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DirectoryStamp {
    /// Its device and inode.
    pub identity: (u64, u64),
    /// `None` if it is so recent that another change might not alter it.
    pub changed_at: Option<Duration>,
}

impl DirectoryStamp {
    pub fn of(directory: &Path) -> Option<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let metadata = directory.symlink_metadata().ok().filter(|found| found.is_dir())?;
        let nanoseconds = metadata.ctime_nsec() as u32;
        let changed_at = Duration::new(metadata.ctime().unsigned_abs(), nanoseconds);
        let step = if nanoseconds == 0 { COARSE_CLOCK_STEP } else { CLOCK_STEP };
        Some(Self {
            identity: (metadata.dev(), metadata.ino()),
            changed_at: (changed_at + step < now).then_some(changed_at),
        })
    }
}

/// A directory that raises no events.
pub struct Unwatched {
    /// From just before it was listed.
    pub stamp: Option<DirectoryStamp>,
    /// False if its file system is not local or it could not be listed. It is then listed every time.
    pub is_reliable: bool,
    pub priority: Priority,
}

pub struct Reader {
    pub coverage: Coverage,
    pub listed: BTreeMap<PathBuf, ()>,
    /// Some of the listed.
    pub unwatched: BTreeMap<PathBuf, Unwatched>,
    pub changes: TreeChanges,
}

impl Reader {
    pub fn new(root: &Path, coverage: Coverage) -> Self {
        let stale = [(root.to_owned(), Stale::All)].into();
        let changes = TreeChanges { forgotten: vec![root.to_owned()], stale };
        Self { coverage, listed: BTreeMap::new(), unwatched: BTreeMap::new(), changes }
    }

    pub fn mark_directory(&mut self, directory: &Path) {
        if self.listed.contains_key(directory) {
            self.changes.stale.insert(directory.to_owned(), Stale::All);
        }
    }

    pub fn mark_entry(&mut self, path: &Path) {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return };
        if !self.listed.contains_key(directory) {
            return;
        }
        let stale = self.changes.stale.entry(directory.to_owned());
        match stale.or_insert_with(|| Stale::Names(BTreeSet::new())) {
            Stale::Names(names) if names.len() < MAX_STALE_NAMES => {
                names.insert(name.to_owned());
            }
            stale => *stale = Stale::All,
        }
    }

    /// Something else, or nothing, stands at the path now.
    pub fn mark_replaced(&mut self, path: &Path) {
        if self.listed.contains_key(path) {
            self.forget(path);
            self.changes.forgotten.push(path.to_owned());
        }
        self.mark_entry(path);
    }

    pub fn forget(&mut self, directory: &Path) {
        remove_tree(&mut self.listed, directory);
        remove_tree(&mut self.unwatched, directory);
        remove_tree(&mut self.changes.stale, directory);
    }
}
