//! Builds the sandbox's file system from an allow-list.

use super::sys;
use crate::error::{Error, Step};
use crate::view::{self, Mount, View};
use byleave_core::text::digest;
use byleave_host::os::confinement::{GIT_SOCKET, MOUNT_POINT_BIT, NOTICE, NOTICE_PATH};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags,
};
use rustix::thread::LinkNameSpaceType;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

pub const SAFE: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;

/// Each hidden file has a notice of its own there, so that a read tells which one was wanted.
pub const NOTICES: &str = "/run/byleave/notices";
/// Holds the content of each [`Mount::File`] and [`Mount::Redacted`].
pub const COPIES: &str = "/run/byleave/copies";

/// The file in one of those two that is mounted at a path.
pub fn stand_in(directory: &str, path: &Path) -> PathBuf {
    Path::new(directory).join(&digest(path.as_os_str().as_encoded_bytes())[..32])
}

struct Root {
    top: OwnedFd,
    /// File systems that become read-only once their mount points exist.
    to_make_read_only: Vec<OwnedFd>,
}

/// Where AppArmor restricts user namespaces, they are created and only the first use of them fails.
fn withheld(error: Errno) -> Error {
    Error::Namespaces(format!("mounting is refused: {error}"))
}

/// Lets the host's later mounts arrive in this namespace, and none of this one's leave it.
pub fn follow_host() -> Result<(), Error> {
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .map_err(withheld)
}

pub fn enter_mounts(namespace: BorrowedFd<'_>) -> rustix::io::Result<()> {
    rustix::thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::Mount))
}

/// Builds the part of the new root that is the same in every sandbox.
fn begin() -> Result<Root, Error> {
    let top = new_mount("tmpfs", &[("mode", "755")], MountAttrFlags::MOUNT_ATTR_NODEV)
        .map_err(withheld)?;
    // Lookups still start beneath a mount that is stacked on `/`, so the host's files stay in reach for now.
    mount::move_mount(&top, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .map_err(withheld)?;
    let mut root = Root { top, to_make_read_only: Vec::new() };
    root.write(Path::new(NOTICE_PATH), NOTICE).step("prepare the sandbox")?;
    root.parent(Path::new(GIT_SOCKET)).step("prepare the sandbox")?;
    root.devices().step("set up /dev in the sandbox")?;
    root.proc().map_err(|error| {
        Error::Namespaces(format!(
            "mounting /proc is refused, as it is in many containers: {error}"
        ))
    })?;
    Ok(root)
}

/// Makes the view the root of this mount namespace, which has the host's mounts so far.
pub fn build(view: &View) -> Result<(), Error> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step("detach the sandbox from the host's mounts")?;
    let mut root = begin()?;
    for (path, mount) in view.iter().filter(|(path, mount)| !view::is_in_vain(view, path, mount)) {
        match root.write_stand_in(path, mount).and_then(|()| root.place(path, mount)) {
            // What has gone from the host since it was listed needs neither showing nor hiding.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            // What is not the host's has no place to stand in a read-only directory of the host's that lacks one.
            Err(error)
                if error.kind() == io::ErrorKind::ReadOnlyFilesystem
                    && (matches!(mount, Mount::Bind { source, .. } if source != path)
                        || matches!(mount, Mount::File(_))) => {}
            other => other.step(format_args!("put {} in the sandbox", path.display()))?,
        }
    }
    root.pivot().step("enter the sandbox")
}

/// From inside: the file at this path, if no mount is on it.
pub fn uncovered(path: &Path) -> Option<std::fs::Metadata> {
    let found = locate(CWD, path).ok()?;
    let attributes = rustix::fs::statx(
        &found,
        "",
        rustix::fs::AtFlags::EMPTY_PATH,
        rustix::fs::StatxFlags::empty(),
    )
    .ok()?
    .stx_attributes;
    std::fs::File::from(found)
        .metadata()
        .ok()
        .filter(|_| !attributes.contains(rustix::fs::StatxAttributes::MOUNT_ROOT))
}

/// From inside: takes away the last mount that was made at a path, if there is one.
pub fn unmount(path: &Path) -> io::Result<()> {
    match mount::unmount(path, mount::UnmountFlags::DETACH | mount::UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// What [`Mount::Hide`] puts in the place of a directory, not yet mounted anywhere.
pub fn empty_directory() -> io::Result<OwnedFd> {
    let attributes = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_RDONLY;
    Ok(new_mount("tmpfs", &[("mode", "755")], attributes)?)
}

/// From inside: hides or protects a file again.
pub fn cover(path: &Path, mount: &Mount) -> io::Result<()> {
    let mut root = Root { top: locate(CWD, Path::new("/"))?, to_make_read_only: Vec::new() };
    match root.place(path, mount) {
        // It was replaced once more, which the next look will find.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        placed => placed.and_then(|()| {
            root.to_make_read_only
                .iter()
                .try_for_each(|mount| sys::restrict_mount(mount.as_fd(), READ_ONLY, false))
        }),
    }
}

/// From inside: gives this mount namespace notices of its own, so that a read of one tells whose program it was.
pub fn replace_notices<'p>(hidden: impl Iterator<Item = &'p PathBuf>) -> io::Result<()> {
    let files = Vec::from_iter(hidden.filter(|path| path.is_file()));
    if files.is_empty() {
        return Ok(());
    }
    mount_temporary(Path::new(NOTICES))?;
    let root = Root { top: locate(CWD, Path::new("/"))?, to_make_read_only: Vec::new() };
    for file in files {
        root.write_stand_in(file, &Mount::Hide)?;
        cover(file, &Mount::Hide)?;
    }
    sys::restrict_mount(root.find(Path::new(NOTICES))?.as_fd(), READ_ONLY, false)
}

/// From inside.
pub fn mount_temporary(path: &Path) -> io::Result<()> {
    attach(&new_mount("tmpfs", &[], MountAttrFlags::MOUNT_ATTR_NODEV)?, &locate(CWD, path)?)
}

fn new_mount(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> rustix::io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes | MountAttrFlags::MOUNT_ATTR_NOSUID,
    )
}

/// Follows no symbolic link, so a running command cannot redirect a mount between its judging and its making.
pub fn locate(base: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(
        base,
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

pub fn is_directory(fd: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir())
}

pub fn copy_tree(source: &OwnedFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(source, "", flags)?;
    sys::restrict_mount(tree.as_fd(), attributes, true)?;
    Ok(tree)
}

pub fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    Ok(mount::move_mount(
        tree,
        "",
        point,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

impl Root {
    fn find(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        locate(&self.top, &Path::new(".").join(path.strip_prefix("/").unwrap_or(path)))
    }

    /// The directory that holds `path`, made if need be, and the name in it.
    fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p Path)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.point(parent, true)?, Path::new(name)))
    }

    fn point(&self, path: &Path, directory: bool) -> io::Result<OwnedFd> {
        match self.find(path) {
            Err(Errno::NOENT) => {}
            found => return Ok(found?),
        }
        let (parent, name) = self.parent(path)?;
        let made = if directory {
            rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755 | MOUNT_POINT_BIT))
        } else {
            rustix::fs::mknodat(
                &parent,
                name,
                FileType::RegularFile,
                Mode::from_raw_mode(0o444 | MOUNT_POINT_BIT),
                0,
            )
        };
        match made {
            // Another command of the session can get there first.
            Ok(()) | Err(Errno::EXIST) => Ok(locate(&parent, name)?),
            Err(error) => Err(error.into()),
        }
    }

    fn bind(&self, path: &Path, source: &OwnedFd, attributes: u64) -> io::Result<()> {
        attach(&copy_tree(source, attributes)?, &self.point(path, is_directory(source)?)?)
    }

    fn place(&mut self, path: &Path, mount: &Mount) -> io::Result<()> {
        match mount {
            Mount::Bind { source, writable } => self.bind(
                path,
                &locate(CWD, source)?,
                if *writable { SAFE } else { SAFE | READ_ONLY },
            ),
            Mount::Hide | Mount::Empty => {
                let point =
                    if *mount == Mount::Hide { self.find(path)? } else { self.point(path, true)? };
                if !is_directory(&point)? {
                    // A root that was built before the file was hidden has no notice for it.
                    let notice = self
                        .find(&stand_in(NOTICES, path))
                        .or_else(|_| self.find(Path::new(NOTICE_PATH)));
                    return attach(&copy_tree(&notice?, SAFE | READ_ONLY)?, &point);
                }
                let empty =
                    new_mount("tmpfs", &[("mode", "755")], MountAttrFlags::MOUNT_ATTR_NODEV)?;
                attach(&empty, &point)?;
                self.to_make_read_only.push(empty);
                Ok(())
            }
            Mount::Temporary => attach(
                &new_mount("tmpfs", &[], MountAttrFlags::MOUNT_ATTR_NODEV)?,
                &self.point(path, true)?,
            ),
            Mount::Directory => self.point(path, true).map(drop),
            Mount::Link(target) => {
                let (parent, name) = self.parent(path)?;
                match rustix::fs::symlinkat(target, parent, name) {
                    Err(Errno::EXIST) => Ok(()),
                    made => Ok(made?),
                }
            }
            Mount::File(_) => {
                self.bind(path, &self.find(&stand_in(COPIES, path))?, SAFE | READ_ONLY)
            }
            Mount::Redacted(_) => attach(
                &copy_tree(&self.find(&stand_in(COPIES, path))?, SAFE | READ_ONLY)?,
                &self.find(path)?,
            ),
        }
    }

    fn write_stand_in(&self, path: &Path, mount: &Mount) -> io::Result<()> {
        match mount {
            Mount::Hide => self.write(&stand_in(NOTICES, path), NOTICE),
            Mount::File(content) | Mount::Redacted(content) => {
                self.write(&stand_in(COPIES, path), content)
            }
            _ => Ok(()),
        }
    }

    fn write(&self, path: &Path, content: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o644))?;
        io::Write::write_all(&mut std::fs::File::from(file), content.as_bytes())
    }

    fn devices(&mut self) -> io::Result<()> {
        let dev = Path::new("/dev");
        // Read-only stops root from changing the host's device files; reading and writing the devices still works.
        let attributes = libc::MOUNT_ATTR_NOSUID | READ_ONLY;
        for name in ["null", "zero", "full", "random", "urandom", "tty"] {
            self.bind(&dev.join(name), &locate(CWD, &dev.join(name))?, attributes)?;
        }
        let links = [
            ("fd", "/proc/self/fd"),
            ("stdin", "fd/0"),
            ("stdout", "fd/1"),
            ("stderr", "fd/2"),
            ("ptmx", "pts/ptmx"),
        ];
        for (name, target) in links {
            self.place(&dev.join(name), &Mount::Link(target.into()))?;
        }
        attach(
            &new_mount("devpts", &[("ptmxmode", "666"), ("mode", "620")], MountAttrFlags::empty())?,
            &self.point(&dev.join("pts"), true)?,
        )?;
        self.place(&dev.join("shm"), &Mount::Temporary)
    }

    fn proc(&self) -> io::Result<()> {
        let proc = Path::new("/proc");
        attach(
            &new_mount(
                "proc",
                &[],
                MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC,
            )?,
            &self.point(proc, true)?,
        )?;
        if !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        // These go by the user id alone, so root could change the host's kernel through them with no capability.
        for name in
            ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "mtrr", "dynamic_debug"]
        {
            if let Ok(point) = self.find(&proc.join(name)) {
                attach(&copy_tree(&point, SAFE | READ_ONLY)?, &point)?;
            }
        }
        Ok(())
    }

    fn pivot(self) -> io::Result<()> {
        for mount in self.to_make_read_only.iter().chain([&self.top]) {
            sys::restrict_mount(mount.as_fd(), READ_ONLY, false)?;
        }
        rustix::process::fchdir(&self.top)?;
        rustix::process::pivot_root(".", ".")?;
        mount::unmount(".", mount::UnmountFlags::DETACH)?;
        std::env::set_current_dir("/")
    }
}
