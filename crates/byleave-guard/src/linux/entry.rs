//! A name on the host that a call is about, with its directory and its file held open. The guard judges the path and
//! acts through the descriptors, so nothing that is swapped in between can lead it elsewhere.

use crate::boundary::Kind;
use crate::question::Question;
use byleave_host::os::paths::{open_without_links, path_of_descriptor};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

/// No configuration is larger, and nobody reads a longer diff.
const MAX_READ: u64 = 1 << 20;

/// Why the guard does not carry a call out.
#[derive(Debug)]
pub enum Stop {
    /// It is the sandbox's business.
    LeaveToKernel,
    Fail(Errno),
    Ask(Box<Question>),
    /// Something has changed under it, or it needs the other guards to keep still.
    Again,
    /// Another process has to give up its lease on the file first.
    Leased,
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        Self::Fail(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Fail(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

pub fn is_same_file(left: &Stat, right: &Stat) -> bool {
    (left.st_dev, left.st_ino) == (right.st_dev, right.st_ino)
}

pub fn kind_of_link(target: &Path) -> Kind {
    let mut parts = target.components();
    Kind::Link {
        is_local: matches!((parts.next(), parts.next()), (Some(Component::Normal(_)), None)),
    }
}

/// A file of any kind, held without being opened.
pub struct Held {
    pub descriptor: OwnedFd,
    pub status: Stat,
}

impl Held {
    pub fn new(descriptor: OwnedFd) -> Result<Self, Errno> {
        Ok(Self { status: rustix::fs::fstat(&descriptor)?, descriptor })
    }

    /// A link is held itself.
    pub fn at(directory: impl AsFd, name: &OsStr) -> Result<Option<Self>, Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match rustix::fs::openat(directory, name, flags, Mode::empty()) {
            Err(Errno::NOENT) => Ok(None),
            opened => Self::new(opened?).map(Some),
        }
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }

    pub fn target(&self) -> Result<PathBuf, Errno> {
        let target = rustix::fs::readlinkat(&self.descriptor, "", Vec::new())?;
        Ok(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(target.into_bytes())
            .into())
    }

    pub fn kind(&self) -> Kind {
        match self.file_type() {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => kind_of_link(&self.target().unwrap_or_default()),
            _ => Kind::Special,
        }
    }

    /// For the calls that take no descriptor of this kind.
    pub fn path(&self) -> PathBuf {
        path_of_descriptor(&self.descriptor)
    }

    /// `None` unless it is a small file that can be read.
    pub fn content(&self) -> Option<Vec<u8>> {
        read_small(File::open(self.file_type().is_file().then(|| self.path())?).ok()?)
    }
}

pub fn read_small(file: impl Read) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    (file.take(MAX_READ + 1).read_to_end(&mut content).ok()? as u64 <= MAX_READ).then_some(content)
}

/// How the sandbox shows an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// As it is on the host.
    Same,
    /// As a mount of its own, in a directory that is not the host's.
    Mounted,
    /// Something else stands in its place.
    Covered,
    /// Its directory is not the host's, and has no such name.
    Missing,
}

pub struct Entry {
    pub path: PathBuf,
    pub directory: Rc<OwnedFd>,
    pub found: Option<Held>,
    pub sight: Sight,
    /// Whether the call has spelled it with a slash at the end, which only a directory may have.
    pub has_slash: bool,
}

impl Entry {
    /// Fails if there is a link above it.
    pub fn at(path: PathBuf) -> Result<Self, Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
        let directory = Rc::new(open_without_links(parent)?);
        let found = Held::at(&directory, name)?;
        Ok(Self { path, directory, found, sight: Sight::Same, has_slash: false })
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The name as the call has spelled it, for the kernel to object to.
    pub fn spelled_name(&self) -> PathBuf {
        if self.has_slash { Path::new(self.name()).join("") } else { self.name().into() }
    }

    pub fn is_seen(&self) -> bool {
        matches!(self.sight, Sight::Same | Sight::Mounted)
    }

    pub fn existing(&self) -> Result<&Held, Errno> {
        self.found.as_ref().ok_or(Errno::NOENT)
    }

    /// Puts a new file with this content in the place of the one that is there. No descriptor that the command holds
    /// leads to it, and no other name.
    pub fn replace_with(&mut self, mut content: impl Read) -> io::Result<()> {
        let status = self.existing()?.status;
        rustix::fs::unlinkat(&self.directory, self.name(), AtFlags::empty())?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy =
            File::from(rustix::fs::openat(&self.directory, self.name(), flags, Mode::empty())?);
        rustix::fs::fchmod(&copy, Mode::from_raw_mode(status.st_mode & 0o777))?;
        io::copy(&mut content, &mut copy)?;
        // Only root can give a file away.
        let _ = std::os::unix::fs::fchown(&copy, Some(status.st_uid), Some(status.st_gid));
        copy.set_modified(self.existing()?.path().metadata()?.modified()?)?;
        self.found = Held::at(&self.directory, self.name())?;
        Ok(())
    }
}

/// Calls `visit` with everything below a directory, each directory before what it holds, for as long as it says to
/// look inside. It follows no link.
pub fn walk(
    top: &Path,
    visit: &mut dyn FnMut(&std::fs::DirEntry) -> Result<bool, Stop>,
) -> Result<(), Stop> {
    let mut unlisted = vec![top.to_owned()];
    while let Some(directory) = unlisted.pop() {
        for entry in directory.read_dir()? {
            let entry = entry?;
            if visit(&entry)? && entry.file_type()?.is_dir() {
                unlisted.push(entry.path());
            }
        }
    }
    Ok(())
}

pub fn kind_of(entry: &std::fs::DirEntry) -> io::Result<Kind> {
    let kind = entry.file_type()?;
    Ok(if kind.is_symlink() {
        kind_of_link(&entry.path().read_link()?)
    } else if kind.is_dir() {
        Kind::Directory
    } else if kind.is_file() {
        Kind::File
    } else {
        Kind::Special
    })
}

/// Never blocks, since the other guards may be waiting for their turn.
pub fn reopen(file: &Path, flags: OFlags) -> Result<OwnedFd, Stop> {
    match rustix::fs::open(file, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::WOULDBLOCK) if !flags.contains(OFlags::NONBLOCK) => Err(Stop::Leased),
        Ok(file) => Ok(rustix::fs::fcntl_setfl(&file, flags).map(|()| file)?),
        Err(error) => Err(error.into()),
    }
}
