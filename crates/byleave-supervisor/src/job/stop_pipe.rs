//! Lets a session's commands end a service that they cannot signal, because it has more rights than they do.

use byleave_host::os::paths::{open_without_following_links, open_without_links};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

/// A named pipe in the session's `/tmp`. Whatever is written to it asks for the end.
pub struct StopPipe {
    pub name: String,
    directory: OwnedFd,
    pipe: std::fs::File,
}

impl StopPipe {
    pub fn new(scratch: &Path, job: &str) -> io::Result<Self> {
        let (directory, name) = (open_without_links(scratch)?, format!("stop-{job}"));
        rustix::fs::mknodat(&directory, &name, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        // For writing too, so that a writer's leaving is no event.
        let pipe =
            open_without_following_links(&scratch.join(&name), OFlags::RDWR | OFlags::NONBLOCK)?;
        Ok(Self { name, directory, pipe })
    }
}

impl AsFd for StopPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

impl Drop for StopPipe {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
    }
}
