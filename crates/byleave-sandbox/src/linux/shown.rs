//! Shows a running program more than its root was built with: what its write guard has made for it outside its view, as
//! with `mkdir ../task`, and what an agent has been allowed since it started.

use super::messages::ShowOrder;
use super::{root, sys};
use crate::view::{Extension, Mount};
use byleave_host::os::confinement::{MOUNT_POINT_BIT, NOTICE_PATH};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, OpenTreeFlags};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The sandbox's other programs see the mount points too, so those go when this is dropped.
pub struct Shown<'a> {
    host_mounts: BorrowedFd<'a>,
    own_mounts: BorrowedFd<'a>,
    /// Parents come first.
    points: Vec<PathBuf>,
    /// Where it has mounted something of the host's.
    mounted: Vec<PathBuf>,
}

/// Opens one of the root's own read-only directories so that it can be changed, and returns it with the name in it.
fn writable_parent(path: &Path) -> io::Result<(OwnedFd, &Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let copy = mount::open_tree(root::locate(CWD, parent)?, "", flags)?;
    sys::make_mount_writable(copy.as_fd())?;
    Ok((copy, Path::new(name)))
}

/// Writes one of the root's own read-only files.
pub fn rewrite(file: &Path, content: &str) -> io::Result<()> {
    let (parent, name) = writable_parent(file)?;
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o644))?;
    io::Write::write_all(&mut std::fs::File::from(file), content.as_bytes())
}

/// Other sessions share a private home, and may have mounts on the same point. The supervisor removes those.
fn is_in_private_home(point: &Path) -> bool {
    let parent = point.parent().and_then(|parent| rustix::fs::statvfs(parent).ok());
    parent.is_some_and(|it| !it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}

fn remove_point(path: &Path) -> io::Result<()> {
    let _ = root::unmount(path);
    let (parent, name) = writable_parent(path)?;
    let removed = rustix::fs::unlinkat(&parent, name, AtFlags::empty());
    Ok(removed.or_else(|_| rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR))?)
}

/// What stands at a path on the host.
enum Source {
    Directory(Option<OwnedFd>),
    File(OwnedFd),
    Link(PathBuf),
}

/// What covers a secret if that is a file, not yet mounted anywhere.
fn stand_in_for_file(path: &Path, mount: &Mount) -> io::Result<OwnedFd> {
    let mut file = PathBuf::from(NOTICE_PATH);
    if let Mount::Redacted(content) = mount {
        file = root::stand_in(root::COPIES, path);
        rewrite(&file, content)?;
    }
    root::copy_tree(&root::locate(CWD, &file)?, root::SAFE | root::READ_ONLY)
}

impl Source {
    /// The covers are mounted in a copy of the host's mounts, so the program never sees the tree without them.
    fn with_covers(extension: &Extension, stand_ins: Vec<OwnedFd>) -> io::Result<Self> {
        sys::unshare(libc::CLONE_NEWNS)?;
        for ((path, _), stand_in) in extension.covers.iter().zip(stand_ins) {
            match root::locate(CWD, path) {
                Err(Errno::NOENT) => {}
                Ok(secret) if root::is_directory(&secret)? => {
                    root::attach(&root::empty_directory()?, &secret)?
                }
                secret => root::attach(&stand_in, &secret?)?,
            }
        }
        let found = root::locate(CWD, &extension.path)?;
        let read_only = if extension.writable { 0 } else { root::READ_ONLY };
        let copy = || root::copy_tree(&found, root::SAFE | read_only);
        match FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) {
            FileType::Directory => Ok(Self::Directory(Some(copy()?))),
            FileType::RegularFile => Ok(Self::File(copy()?)),
            // The path had no link in it when it was judged, and a socket or a device would give more than a read.
            _ => Err(io::Error::other("it is neither a file nor a directory")),
        }
    }

    fn find(order: &ShowOrder) -> io::Result<Option<Self>> {
        let found = match root::locate(CWD, &order.path) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        let copy = || root::copy_tree(&found, root::SAFE | root::READ_ONLY);
        Ok(Some(match FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) {
            FileType::Directory => Self::Directory(order.with_content.then(copy).transpose()?),
            FileType::Symlink => Self::Link(order.path.read_link()?),
            _ => Self::File(copy()?),
        }))
    }
}

impl<'a> Shown<'a> {
    pub fn new(host_mounts: BorrowedFd<'a>, own_mounts: BorrowedFd<'a>) -> Self {
        Self { host_mounts, own_mounts, points: Vec::new(), mounted: Vec::new() }
    }

    pub fn show(&mut self, order: &ShowOrder) -> io::Result<()> {
        let path = order.path.path();
        if order.only_if_missing && path.symlink_metadata().is_ok() {
            return Ok(());
        }
        if self.points.iter().any(|point| point == path) {
            remove_point(path)?;
            self.points.retain(|point| point != path);
        } else if self.mounted.iter().any(|it| it == path)
            || path.symlink_metadata().is_ok_and(|it| it.nlink() == 0)
        {
            // Nothing can be mounted on a file that the host has removed or replaced.
            root::unmount(path)?;
        }
        self.mounted.retain(|mounted| mounted != path);
        root::enter_mounts(self.host_mounts)?;
        let source = Source::find(order);
        root::enter_mounts(self.own_mounts)?;
        source?.map_or(Ok(()), |source| self.place(path, source))
    }

    pub fn extend(&mut self, extension: &Extension) -> io::Result<()> {
        let stand_ins = extension.covers.iter().map(|(path, mount)| stand_in_for_file(path, mount));
        let stand_ins = stand_ins.collect::<io::Result<Vec<_>>>()?;
        root::enter_mounts(self.host_mounts)?;
        let source = Source::with_covers(extension, stand_ins);
        root::enter_mounts(self.own_mounts)?;
        match source {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            source => self.place(&extension.path, source?),
        }
    }

    /// Says whether the path itself had been mounted.
    pub fn retract(&mut self, path: &Path) -> io::Result<bool> {
        let mounted = Vec::from_iter(self.mounted.extract_if(.., |it| it.starts_with(path)));
        mounted.iter().rev().try_for_each(|mounted| root::unmount(mounted))?;
        let points = Vec::from_iter(self.points.extract_if(.., |it| it.starts_with(path)));
        for point in points.iter().rev() {
            // One that stays is empty.
            let _ = remove_point(point);
        }
        Ok(mounted.iter().any(|mounted| mounted == path))
    }

    fn place(&mut self, path: &Path, source: Source) -> io::Result<()> {
        let is_missing = |above: &&Path| above.symlink_metadata().is_err();
        let missing = Vec::from_iter(path.ancestors().take_while(is_missing));
        let mark = Mode::from_raw_mode(MOUNT_POINT_BIT);
        for point in missing.into_iter().rev() {
            let (parent, name) = writable_parent(point)?;
            match &source {
                Source::Link(target) if point == path => {
                    rustix::fs::symlinkat(target, parent, name)
                }
                Source::File(_) if point == path => {
                    rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::RUSR | mark, 0)
                }
                _ => rustix::fs::mkdirat(parent, name, Mode::RWXU | mark),
            }?;
            self.points.push(point.to_owned());
        }
        match source {
            Source::Directory(Some(tree)) | Source::File(tree) => {
                self.mounted.push(path.to_owned());
                root::attach(&tree, &root::locate(CWD, path)?)
            }
            Source::Directory(None) if is_in_private_home(path) => root::cover(path, &Mount::Empty),
            Source::Directory(None) | Source::Link(_) => Ok(()),
        }
    }
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        for point in self.points.iter().rev().filter(|point| !is_in_private_home(point)) {
            let _ = remove_point(point);
        }
    }
}
