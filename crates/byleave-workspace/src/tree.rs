//! Says which entries of a directory tree have changed, so that nobody walks it twice.
//!
//! A tree has several readers: a scan for each set of lists, and undo. They share one set of watches. A watched
//! directory reports the names that change in it, and is not listed again. Beyond the budget of watches, a directory
//! is listed again when its change time moves. On a file system that is not local, it is listed every time.

mod budget;
mod paths;
mod reader;
mod watches;

pub use budget::Budget;
pub use paths::remove_tree;
pub use reader::Stale;

use budget::Priority;
use byleave_host::os::file_events::Coverage;
use byleave_host::os::mounts;
use reader::{DirectoryStamp, Reader, TreeChanges, Unwatched};
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;
use watches::{Exhausted, Happening, Watches};

/// The tree keeps a reader's changes for as long as this exists.
pub struct ReaderId(Arc<usize>);

pub struct Entry {
    pub path: PathBuf,
    pub kind: FileType,
    pub inode: u64,
}

pub struct Tree {
    root: PathBuf,
    budget: Arc<Budget>,
    watches: Option<Watches>,
    /// A [`ReaderId`] is an index into these.
    readers: Vec<(Weak<usize>, Reader)>,
    /// Tells when the root was replaced, which no watch in it reports. `None` has everything listed again.
    root_identity: Option<(u64, u64, Option<SystemTime>)>,
}

impl Tree {
    pub fn new(root: &Path, budget: Arc<Budget>) -> Self {
        let root = root.to_owned();
        Self { root, budget, watches: None, readers: Vec::new(), root_identity: None }
    }

    pub fn add_reader(&mut self, coverage: Coverage) -> ReaderId {
        let vacant = self.readers.iter().position(|(id, _)| id.strong_count() == 0);
        let id = Arc::new(vacant.unwrap_or(self.readers.len()));
        let slot = (Arc::downgrade(&id), Reader::new(&self.root, coverage));
        match vacant {
            Some(index) => self.readers[index] = slot,
            None => self.readers.push(slot),
        }
        ReaderId(id)
    }

    fn reader(&mut self, id: &ReaderId) -> &mut Reader {
        &mut self.readers[*id.0].1
    }

    /// Has the reader list everything again.
    pub fn restart(&mut self, id: &ReaderId) {
        let coverage = self.reader(id).coverage;
        *self.reader(id) = Reader::new(&self.root, coverage);
    }

    pub fn has_listed(&self, id: &ReaderId, directory: &Path) -> bool {
        self.readers[*id.0].1.listed.contains_key(directory)
    }

    /// The reader has to [`read`](Self::read) all that is stale, and each directory in it that it has not listed.
    pub fn take_changes(&mut self, id: &ReaderId) -> TreeChanges {
        self.take_events();
        self.check_unwatched(id);
        std::mem::take(&mut self.reader(id).changes)
    }

    fn take_events(&mut self) {
        let root = self.root.metadata().ok();
        let identity = root.map(|root| (root.dev(), root.ino(), root.created().ok()));
        let earlier = std::mem::replace(&mut self.root_identity, identity);
        let happenings = match &mut self.watches {
            _ if identity.is_none() || identity != earlier => None,
            Some(watches) if !watches.is_empty() && self.budget.is_overdrawn() => None,
            Some(watches) => watches.take_happenings(),
            None => Some(Vec::new()),
        };
        let Some(happenings) = happenings else { return self.start_over() };
        for (path, happening) in happenings {
            self.tell_readers(&path, &happening);
        }
    }

    fn start_over(&mut self) {
        self.watches = None;
        for (_, reader) in &mut self.readers {
            *reader = Reader::new(&self.root, reader.coverage);
        }
    }

    fn tell_readers(&mut self, path: &Path, happening: &Happening) {
        if matches!(happening, Happening::Replaced) {
            if path == self.root {
                return self.start_over();
            }
            if let Some(watches) = &mut self.watches {
                watches.remove(path);
            }
        }
        for (_, reader) in &mut self.readers {
            match happening {
                Happening::Replaced => reader.mark_replaced(path),
                Happening::PermissionsChanged => reader.mark_directory(path),
                Happening::Written if reader.coverage == Coverage::Names => {}
                Happening::Written => reader.mark_entry(path),
            }
        }
    }

    /// Compares each directory that raises no events with its stamp, and watches it if the budget now has room.
    fn check_unwatched(&mut self, id: &ReaderId) {
        let coverage = self.reader(id).coverage;
        let mut unwatched = std::mem::take(&mut self.reader(id).unwatched);
        let (mut changed, mut replaced) = (Vec::new(), Vec::new());
        unwatched.retain(|directory, known| {
            let is_watched = known.is_reliable && self.watch(directory, coverage, known.priority);
            match known.stamp.zip(DirectoryStamp::of(directory)) {
                Some((then, now)) if then.identity == now.identity => {
                    let has_same_names = then == now && then.changed_at.is_some();
                    // Writing to a file leaves its directory's times alone.
                    if !(known.is_reliable && has_same_names && coverage == Coverage::Names) {
                        changed.push(directory.clone());
                    }
                }
                _ => replaced.push(directory.clone()),
            }
            !is_watched
        });
        self.reader(id).unwatched = unwatched;
        for directory in changed {
            self.reader(id).mark_directory(&directory);
        }
        for directory in replaced {
            self.tell_readers(&directory, &Happening::Replaced);
        }
    }

    /// Says whether a directory on a local file system is watched from now on.
    fn watch(&mut self, directory: &Path, coverage: Coverage, priority: Priority) -> bool {
        if self.watches.is_none() && directory == self.root {
            self.watches = Watches::new(&self.root, &self.budget);
        }
        let Some(watches) = &mut self.watches else { return false };
        match watches.add(directory, coverage, priority) {
            Ok(is_watched) => is_watched,
            Err(Exhausted) => {
                // The user's programs get every watch back at once. The next look takes a smaller share.
                self.budget.shrink();
                self.watches = None;
                self.root_identity = None;
                false
            }
        }
    }

    /// Those of a directory's stale entries that exist. A directory that has gone is empty.
    pub fn read(
        &mut self,
        id: &ReaderId,
        directory: &Path,
        stale: &Stale,
    ) -> io::Result<Vec<Entry>> {
        let entries = match stale {
            Stale::All => {
                self.start_following(id, directory);
                list(directory)
            }
            Stale::Names(names) => look_up(names.iter().map(|name| directory.join(name))),
        };
        let Err(error) = entries else { return entries };
        let (stamp, priority) = (DirectoryStamp::of(directory), Priority::Source);
        let reader = self.reader(id);
        reader.forget(directory);
        reader.listed.insert(directory.to_owned(), ());
        let unlisted = Unwatched { stamp, is_reliable: false, priority };
        reader.unwatched.insert(directory.to_owned(), unlisted);
        if is_absence(&error) { Ok(Vec::new()) } else { Err(error) }
    }

    /// Comes before a listing, so that no change can fall between the two.
    fn start_following(&mut self, id: &ReaderId, directory: &Path) {
        let coverage = self.reader(id).coverage;
        let priority = match coverage {
            Coverage::Names => {
                Priority::of(directory.strip_prefix(&self.root).unwrap_or(directory))
            }
            // Without a watch, each of its files would have to be looked at every time.
            Coverage::NamesAndContents => Priority::Source,
        };
        let is_reliable = mounts::is_local(directory);
        let is_watched = is_reliable && self.watch(directory, coverage, priority);
        let reader = self.reader(id);
        reader.listed.insert(directory.to_owned(), ());
        if is_watched {
            reader.unwatched.remove(directory);
        } else {
            let stamp = DirectoryStamp::of(directory);
            reader
                .unwatched
                .insert(directory.to_owned(), Unwatched { stamp, is_reliable, priority });
        }
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn list(directory: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    // Through `.`, since without search permission the entries have names but cannot be looked at.
    for entry in std::fs::read_dir(directory.join("."))? {
        let entry = entry?;
        let path = directory.join(entry.file_name());
        match entry.file_type() {
            Ok(kind) => entries.push(Entry { path, kind, inode: entry.ino() }),
            Err(error) if is_absence(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

fn look_up(paths: impl Iterator<Item = PathBuf>) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in paths {
        match path.symlink_metadata() {
            Ok(found) => entries.push(Entry { path, kind: found.file_type(), inode: found.ino() }),
            Err(error) if is_absence(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests;
