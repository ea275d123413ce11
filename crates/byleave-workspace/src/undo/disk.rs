//! Looks at and reads single files, following no link on the way: a command may be running there.

use byleave_core::checkpoint::Version;
use byleave_host::os::paths::{open_without_following_links, path_of_descriptor};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

/// A file's content passes through memory in one piece.
pub const MAX_FILE: u64 = 128 << 20;

/// Changes whenever the file does, or moves.
pub fn status(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// The time of birth tells a file from a later one that reuses its inode.
pub fn identity(file: &Metadata) -> String {
    let born = file.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    format!("{} {}", file.ino(), born.unwrap_or_default().as_nanos())
}

pub fn stamped(file: &Metadata) -> Version {
    let (size, mode) = (file.len(), file.mode() & 0o7777);
    let stamp = format!("{} {size} {}.{}", identity(file), file.mtime(), file.mtime_nsec());
    Version::Stamped { stamp, mode, size }
}

/// What stands at a path, held so that it stays the same file.
pub struct Present {
    held: File,
    pub metadata: Metadata,
}

impl Present {
    /// `None` if nothing does, or only behind a link.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        match open_without_following_links(path, OFlags::PATH | OFlags::NOFOLLOW) {
            Ok(held) => Ok(Some(Self { metadata: held.metadata()?, held })),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// It reads no content. `None` for a socket or a device, which nothing could bring back.
    pub fn version(&self) -> Option<Version> {
        let (kind, mode) = (self.metadata.file_type(), self.metadata.mode() & 0o7777);
        if kind.is_file() {
            Some(stamped(&self.metadata))
        } else if kind.is_dir() {
            Some(Version::Directory { mode })
        } else if kind.is_symlink() {
            let target = rustix::fs::readlinkat(&self.held, "", Vec::new()).ok()?;
            let target = std::os::unix::ffi::OsStringExt::from_vec(target.into_bytes());
            Some(Version::Link(std::ffi::OsString::into(target)))
        } else {
            kind.is_fifo().then_some(Version::Pipe { mode })
        }
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        std::fs::set_permissions(path_of_descriptor(&self.held), Permissions::from_mode(mode))
    }

    pub fn open(&self) -> io::Result<File> {
        if !self.metadata.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // Another process's lease on it must not hold this one up.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::open(path_of_descriptor(&self.held), flags, Mode::empty())?.into())
    }

    /// Fails past the limit.
    pub fn content(&self, limit: u64) -> io::Result<Vec<u8>> {
        read(self.open()?, self.metadata.len(), limit)
    }

    /// As [`Self::content`], for a file that is about to be changed. Its owner can read it whatever its mode.
    pub fn content_to_keep(&self, limit: u64) -> io::Result<Vec<u8>> {
        let (mode, size) = (self.metadata.mode() & 0o7777, self.metadata.len());
        match self.open() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.set_mode(mode | 0o400)?;
                let opened = self.open();
                self.set_mode(mode)?;
                read(opened?, size, limit)
            }
            opened => read(opened?, size, limit),
        }
    }
}

fn read(file: File, size: u64, limit: u64) -> io::Result<Vec<u8>> {
    if size > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut content = Vec::with_capacity(size as usize + 1);
    // It may have grown since.
    if file.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

pub fn version_at(path: &Path) -> io::Result<Option<Version>> {
    Ok(Present::at(path)?.and_then(|present| present.version()))
}

/// What this user may still write to the file system that holds a directory.
pub fn free_space(directory: &Path) -> u64 {
    rustix::fs::statvfs(directory).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// How much may be kept at once. A third of the free space, because it is there three times on its way into the
/// database, and never the last of that, which the broker needs.
pub fn room(state: &Path, quota: u64) -> u64 {
    const RESERVE: u64 = 8 << 20;
    (free_space(state).saturating_sub(RESERVE) / 3).min(quota / 2)
}
