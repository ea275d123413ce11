//! Tells which entries of chosen directories have changed.

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The kernel's lowest defaults, for a machine that does not show its limits.
const DEFAULT_WATCHES: usize = 8192;
const DEFAULT_QUEUES: usize = 128;

/// A queue of events. Its descriptor is readable while one waits.
pub struct FileEvents(OwnedFd);

/// A directory has the same id under each of its paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(i32);

/// Which changes to a directory's entries matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Names,
    NamesAndContents,
}

#[derive(Debug, PartialEq, Eq)]
pub enum FileEvent<'a> {
    /// An entry was created, removed or renamed.
    Name(WatchId, &'a OsStr),
    /// An entry's content, permissions or times changed.
    Content(WatchId, &'a OsStr),
    /// The directory's own permissions or times changed.
    Attributes(WatchId),
    /// The directory is no longer watched.
    Ended(WatchId),
    /// Events were lost, so anything may have changed.
    Lost,
}

impl FileEvents {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Starts a watch, or widens it. Fails with [`io::ErrorKind::StorageFull`] if the user has no watches left.
    pub fn watch(&self, directory: &Path, coverage: Coverage) -> io::Result<WatchId> {
        let mut flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        flags |= WatchFlags::ATTRIB | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        if coverage == Coverage::NamesAndContents {
            flags |= WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        }
        Ok(WatchId(inotify::add_watch(&self.0, directory, flags | WatchFlags::MASK_ADD)?))
    }

    /// Reports only an entry that is written to, or that comes to have a name. It follows links.
    pub fn watch_replacements(&self, directory: &Path) -> io::Result<WatchId> {
        let flags = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::MODIFY;
        Ok(WatchId(inotify::add_watch(&self.0, directory, flags)?))
    }

    /// Reports, as a name, each entry that is read.
    pub fn watch_reads(&self, directory: &Path) -> io::Result<WatchId> {
        Ok(WatchId(inotify::add_watch(&self.0, directory, WatchFlags::ACCESS)?))
    }

    pub fn unwatch(&self, watch: WatchId) {
        // The kernel has ended the watch itself if the directory is gone.
        let _ = inotify::remove_watch(&self.0, watch.0);
    }

    /// Hands over the events that are waiting, and waits for no more.
    pub fn drain(&self, mut receive: impl FnMut(FileEvent<'_>)) {
        let mut buffer = [MaybeUninit::uninit(); 16384];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) => receive(translate(&event)),
                Err(Errno::AGAIN) => return,
                Err(_) => return receive(FileEvent::Lost),
            }
        }
    }
}

impl AsFd for FileEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn translate<'a>(event: &'a inotify::Event<'_>) -> FileEvent<'a> {
    let (watch, flags) = (WatchId(event.wd()), event.events());
    let content = ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE | ReadFlags::ATTRIB;
    match event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
        Some(name) if flags.intersects(content) => FileEvent::Content(watch, name),
        Some(name) => FileEvent::Name(watch, name),
        None if flags.contains(ReadFlags::QUEUE_OVERFLOW) => FileEvent::Lost,
        None if flags.contains(ReadFlags::ATTRIB) => FileEvent::Attributes(watch),
        None => FileEvent::Ended(watch),
    }
}

/// How many directories all of the user's programs may watch. An enclosing user namespace can set a lower limit,
/// which cannot be read.
pub fn max_watches() -> usize {
    limit("watches").unwrap_or(DEFAULT_WATCHES)
}

/// How many [`FileEvents`] all of the user's programs may have.
pub fn max_queues() -> usize {
    limit("instances").unwrap_or(DEFAULT_QUEUES)
}

/// The lower of the machine's limit and this user namespace's.
fn limit(name: &str) -> Option<usize> {
    let files = [
        format!("/proc/sys/fs/inotify/max_user_{name}"),
        format!("/proc/sys/user/max_inotify_{name}"),
    ];
    files.iter().filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}
