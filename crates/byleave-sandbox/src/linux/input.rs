//! Keeps a file that is given as standard input from being changed.
//!
//! A descriptor leads to the host's own mount, where opening `/dev/stdin` for writing would succeed. So the command
//! gets the same file, opened through a read-only mount.

use super::{root, sys};
use crate::error::{Error, Step};
use rustix::fs::{CWD, FileType, Mode, OFlags, SeekFrom};
use rustix::stdio::stdin;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub struct Original {
    /// The caller's own descriptor for the input, and the command's.
    given: OwnedFd,
    reopened: OwnedFd,
}

impl Drop for Original {
    /// The caller reads on from where the command stopped, as if they had shared the descriptor.
    fn drop(&mut self) {
        if let Ok(position) = rustix::fs::tell(&self.reopened) {
            let _ = rustix::fs::seek(&self.given, SeekFrom::Start(position));
        }
    }
}

/// A directory's descriptor would lead out of the sandbox by `..`.
pub fn refuse_directories(streams: &[OwnedFd]) -> Result<(), Error> {
    let is_directory = |stream| {
        rustix::fs::fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir())
    };
    if streams.iter().any(is_directory) {
        let cause = "a standard stream is a directory; redirect it from a file or /dev/null";
        return Err(Error::Setup(cause.into()));
    }
    Ok(())
}

pub fn is_changeable_file() -> Result<bool, Error> {
    let given = rustix::fs::fstat(stdin()).step("look at standard input")?;
    let kind = FileType::from_raw_mode(given.st_mode);
    let flags = rustix::fs::fcntl_getfl(stdin()).step("look at standard input")?;
    // A file with no name is nobody else's, and one that was opened for writing is meant to be written to.
    Ok(matches!(kind, FileType::RegularFile | FileType::BlockDevice)
        && given.st_nlink > 0
        && !flags.intersects(OFlags::WRONLY | OFlags::RDWR)
        && (given.st_uid == rustix::process::geteuid().as_raw()
            || rustix::fs::access("/proc/self/fd/0", rustix::fs::Access::WRITE_OK).is_ok()))
}

/// For a mount namespace that has the host's mounts.
pub fn make_read_only() -> Result<Original, Error> {
    let reopen = || -> std::io::Result<Original> {
        let file = root::locate(CWD, &std::fs::read_link("/proc/self/fd/0")?)?;
        let mount = root::copy_tree(&file, libc::MOUNT_ATTR_RDONLY)?;
        let path = format!("/proc/self/fd/{}", mount.as_raw_fd());
        let reopened = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        sys::restrict_mount(mount.as_fd(), libc::MOUNT_ATTR_NODEV, false)?;
        let given = rustix::fs::fstat(stdin())?;
        let found = rustix::fs::fstat(&reopened)?;
        if (found.st_dev, found.st_ino) != (given.st_dev, given.st_ino) {
            return Err(std::io::Error::other("the file has been replaced"));
        }
        rustix::fs::seek(&reopened, SeekFrom::Start(rustix::fs::tell(stdin())?))?;
        let original = stdin().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(&reopened)?;
        Ok(Original { given: original, reopened })
    };
    reopen().step("make the file on standard input read-only; pipe it in instead")
}
