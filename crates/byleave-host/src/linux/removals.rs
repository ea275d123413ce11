//! Tells when something is removed from a directory, or the directory is moved.

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

/// It is readable from a removal until it is reset.
pub struct Removals(OwnedFd);

impl Removals {
    /// `None` if the system has no watch to spare.
    pub fn watch(directory: &Path) -> Option<Self> {
        let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        inotify::add_watch(&watcher, directory, WatchFlags::DELETE | WatchFlags::MOVE_SELF).ok()?;
        Some(Self(watcher))
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 4096]);
    }
}

impl AsFd for Removals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
