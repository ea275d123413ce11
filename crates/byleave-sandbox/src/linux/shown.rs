//! Shows a running program what its write guard has made for it outside its view, as with `mkdir ../task`.

use super::messages::ShowOrder;
use super::{root, sys};
use crate::view::Mount;
use byleave_host::os::confinement::MOUNT_POINT_BIT;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, OpenTreeFlags, UnmountFlags};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// The sandbox's other programs see the mount points too, so those go when this is dropped.
pub struct Shown<'a> {
    host_mounts: BorrowedFd<'a>,
    own_mounts: BorrowedFd<'a>,
    /// Parents come first.
    points: Vec<PathBuf>,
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

/// Changes one of the root's own read-only files.
pub fn rewrite(file: &Path, content: &str) -> io::Result<()> {
    let (parent, name) = writable_parent(file)?;
    let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    io::Write::write_all(&mut std::fs::File::from(file), content.as_bytes())
}

/// Other sessions share a private home, and may have mounts on the same point. The supervisor removes those.
fn is_in_private_home(point: &Path) -> bool {
    let parent = point.parent().and_then(|parent| rustix::fs::statvfs(parent).ok());
    parent.is_some_and(|it| !it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}

fn remove_point(path: &Path) -> io::Result<()> {
    let _ = mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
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

impl Source {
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
        Self { host_mounts, own_mounts, points: Vec::new() }
    }

    pub fn show(&mut self, order: &ShowOrder) -> io::Result<()> {
        let path = order.path.path();
        if self.points.iter().any(|point| point == path) {
            remove_point(path)?;
            self.points.retain(|point| point != path);
        }
        root::enter_mounts(self.host_mounts)?;
        let source = Source::find(order);
        root::enter_mounts(self.own_mounts)?;
        let Some(source) = source? else { return Ok(()) };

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
