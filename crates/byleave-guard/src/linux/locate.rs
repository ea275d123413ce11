//! Finds the host's entry that a call means, by following its path through the sandbox's own mounts.
//!
//! A name that is missing is reported from here. The kernel would look again a moment later, and might then find it, on
//! the read-only mount. Anything else that goes wrong on the way is left to the kernel to report.

use super::entry::{Entry, Held, Sight, Stop, is_same_file};
use super::recent::Recent;
use super::thread::Thread;
use crate::boundary::AgentBoundary;
use crate::boundary::is_never_missed;
use byleave_assess::private_home;
use byleave_host::os::mounts;
use byleave_sandbox::Location;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, StatVfsMountFlags};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const TMPFS: u64 = 0x0102_1994;
const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// What a call works on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// A name in a directory, as `unlink` does. A link there is never followed.
    Name,
    /// A file, as `chmod` does, or the name under which `open` would create it.
    File,
}

/// Where a path ends in the sandbox.
enum End {
    File(Held),
    Name {
        directory: OwnedFd,
        name: OsString,
    },
    /// Below a directory that lacks the first of these names.
    Beyond {
        directory: OwnedFd,
        rest: PathBuf,
    },
}

pub struct Locator<'a> {
    pub thread: &'a Thread,
    pub recent: &'a Recent,
    pub private_home: Option<&'a Stat>,
    pub agent: &'a AgentBoundary,
    /// The call takes its base for the root.
    pub is_rooted_at_base: bool,
}

fn or_leave_to_kernel<T>(result: Result<T, Errno>) -> Result<T, Stop> {
    result.map_err(|_| Stop::LeaveToKernel)
}

/// The last comes first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    let names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    names.filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).to_owned())
}

fn has_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

fn is_dots(name: &OsStr) -> bool {
    name == "." || name == ".."
}

/// The kernel knows one spelling for each, with no sign and no leading zero.
fn descriptor_named(name: &OsStr) -> Option<i32> {
    let number: i32 = name.to_str()?.parse().ok()?;
    (number >= 0 && name == number.to_string().as_str()).then_some(number)
}

fn is_proc(directory: &OwnedFd) -> bool {
    rustix::fs::fstatfs(directory).is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// On a writable mount the sandbox needs no help.
fn require_read_only(file: impl AsFd) -> Result<(), Stop> {
    let mount = or_leave_to_kernel(rustix::fs::fstatvfs(file))?;
    if mount.f_flag.contains(StatVfsMountFlags::RDONLY) { Ok(()) } else { Err(Stop::LeaveToKernel) }
}

impl Locator<'_> {
    pub fn entry(&self, at: &Location, aim: Aim) -> Result<Entry, Stop> {
        if !self.is_rooted_at_base
            && let Ok(entry) = self.recent.find(self.thread, at)
        {
            return Ok(entry);
        }
        let end = self.follow(at, aim).map_err(|error| match error {
            Errno::NOENT | Errno::NOTDIR if aim == Aim::Name || !has_slash(&at.path) => {
                Stop::Fail(error)
            }
            _ => Stop::LeaveToKernel,
        });
        let entry = match end? {
            End::File(file) => self.entry_of_file(&file)?,
            End::Name { directory, name } => self.entry_in(directory, &name, aim)?,
            End::Beyond { directory, rest } if self.means_real_home(&directory, &rest) => {
                let path = self.path_of(&Held::new(directory)?)?.join(rest);
                unseen(&path, Sight::Missing, aim == Aim::File && at.follows)?
            }
            End::Beyond { directory, rest } => {
                require_read_only(&directory)?;
                let shown = or_leave_to_kernel(Held::new(directory))?;
                let path = self.path_of(&shown)?;
                // In one of the host's own directories, what is missing is missing.
                let on_host = Entry::at(path.join("-")).ok();
                require_scaffolding(&shown, on_host.as_ref()).map_err(|_| Errno::NOENT)?;
                unseen(&path.join(rest), Sight::Missing, aim == Aim::File && at.follows)?
            }
        };
        let entry = match &entry.found {
            Some(link)
                if !entry.is_seen()
                    && aim == Aim::File
                    && at.follows
                    && link.file_type().is_symlink() =>
            {
                unseen(&entry.path, entry.sight, true)?
            }
            _ => entry,
        };
        Ok(Entry { has_slash: has_slash(&at.path), ..entry })
    }

    /// A file that has no name yet, which is how `O_TMPFILE` makes one.
    pub fn unnamed_file(&self, at: &Location) -> Option<Held> {
        match self.follow(at, Aim::File) {
            Ok(End::File(file)) if file.status.st_nlink == 0 => Some(file),
            _ => None,
        }
    }

    pub fn exists(&self, at: &Location) -> bool {
        matches!(self.follow(at, Aim::File), Ok(End::File(_)))
    }

    /// What the path leads to in the sandbox, on whichever mount.
    pub fn file(&self, at: &Location) -> Result<Held, Errno> {
        match self.follow(at, Aim::File) {
            Ok(End::File(file)) => Ok(file),
            Ok(_) => Err(Errno::NOENT),
            Err(Errno::ISDIR) => Err(Errno::NOTDIR),
            Err(error) => Err(error),
        }
    }

    /// The whole path, unless the sandbox has a socket there.
    pub fn unreachable_socket(&self, at: &Location) -> Option<PathBuf> {
        let (found, rest) = match self.follow(at, Aim::File).ok()? {
            End::File(file) if file.file_type() == FileType::Socket => return None,
            End::File(cover) => return self.path_of(&cover).ok(),
            End::Name { directory, name } => (directory, PathBuf::from(name)),
            End::Beyond { directory, rest } => (directory, rest),
        };
        Some(self.path_of(&Held::new(found).ok()?).ok()?.join(rest))
    }

    /// Whether this is the private home, and the path in it is not for a tool's own files.
    fn means_real_home(&self, directory: &OwnedFd, path: &Path) -> bool {
        let is_private_home =
            |home| rustix::fs::fstat(directory).is_ok_and(|it| is_same_file(&it, home));
        path.iter().next().is_some_and(|top| !private_home::takes(top))
            && self.private_home.is_some_and(is_private_home)
            && !is_never_missed(path)
    }

    /// Whether an agent has been allowed the host's file of this name. It may have a directory of its own there.
    fn means_permitted_file(&self, directory: &OwnedFd, name: &OsStr) -> bool {
        !self.agent.permitted.is_empty()
            && self.recent.path_of(directory).is_ok_and(|path| {
                self.agent.reaches(&Path::new(OsStr::from_bytes(&path)).join(name))
            })
    }

    fn root(&self, at: &Location) -> Result<OwnedFd, Errno> {
        if self.is_rooted_at_base { self.thread.base(at.base) } else { self.thread.follow("root") }
    }

    fn follow(&self, at: &Location, aim: Aim) -> Result<End, Errno> {
        let mut current =
            if at.path.is_absolute() { self.root(at)? } else { self.thread.base(at.base)? };
        let mut rest = Vec::from_iter(names(&at.path));
        let (mut links, mut needs_directory) = (0, aim == Aim::File && has_slash(&at.path));
        // Most paths have no link and no `..` in them, and the kernel can then find the last directory in one call.
        if rest.len() > 1 && !rest.iter().any(|name| name == "..") {
            let above = PathBuf::from_iter(rest[1..].iter().rev());
            let found = rustix::fs::openat2(
                &current,
                above,
                DIRECTORY,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            );
            if let Ok(directory) = found {
                current = directory;
                rest.truncate(1);
            }
        }
        while let Some(name) = rest.pop() {
            let is_last = rest.is_empty();
            if is_last && aim == Aim::Name {
                return if is_dots(&name) {
                    Err(Errno::INVAL)
                } else {
                    Ok(End::Name { directory: current, name })
                };
            }
            if name == ".."
                && is_same_file(&rustix::fs::fstat(&current)?, &rustix::fs::fstat(self.root(at)?)?)
            {
                continue;
            }
            let Some(next) = Held::at(&current, &name)? else {
                if is_last && !needs_directory {
                    return Ok(End::Name { directory: current, name });
                }
                rest.push(name);
                if needs_directory {
                    // The kernel's error depends on the call.
                    return Err(Errno::ISDIR);
                }
                let is_plain = !rest.iter().any(|name| is_dots(name));
                let rest = is_plain.then(|| rest.iter().rev().collect()).ok_or(Errno::NOENT)?;
                return Ok(End::Beyond { directory: current, rest });
            };
            let follows = !is_last || at.follows || needs_directory;
            if !(follows && next.file_type().is_symlink()) {
                if is_last {
                    return end_at(next, needs_directory);
                }
                current = next.descriptor;
            } else if is_proc(&current) {
                current = self.follow_own_link(&name, &mut rest, at.follows)?;
            } else {
                links += 1;
                let target =
                    Some(next.target()?).filter(|_| links <= MAX_LINKS).ok_or(Errno::LOOP)?;
                needs_directory |= is_last && has_slash(&target);
                if target.is_absolute() {
                    current = self.root(at)?;
                }
                rest.extend(names(&target));
            }
        }
        if aim == Aim::Name {
            Err(Errno::INVAL)
        } else {
            end_at(Held::new(current)?, needs_directory)
        }
    }

    /// Of the links in `/proc`, only those to the caller's own files are followed. The guard could follow more of them
    /// than the command may.
    fn follow_own_link(
        &self,
        name: &OsStr,
        rest: &mut Vec<OsString>,
        follows: bool,
    ) -> Result<OwnedFd, Errno> {
        let link =
            rest.pop().filter(|_| name == "self" || name == "thread-self").ok_or(Errno::ACCESS)?;
        let file = match link.to_str() {
            Some(link @ ("cwd" | "root")) => self.thread.follow(link),
            Some("fd") => {
                let number = rest.pop().and_then(|name| descriptor_named(&name));
                self.thread.base(Some(number.ok_or(Errno::ACCESS)?))
            }
            _ => Err(Errno::ACCESS),
        };
        if rest.is_empty() && !follows { Err(Errno::LOOP) } else { file }
    }

    /// A sandbox shows the host's files at the host's paths.
    fn path_of(&self, shown: &Held) -> Result<PathBuf, Stop> {
        let path = or_leave_to_kernel(self.recent.path_of(&shown.descriptor))?;
        Some(PathBuf::from(OsString::from_vec(path)))
            .filter(|path| path.is_absolute())
            .ok_or(Stop::LeaveToKernel)
    }

    /// A sandbox inside the sandbox may show them at other paths.
    fn other_paths_of(&self, shown: &Held, path: &Path) -> Vec<PathBuf> {
        let table = self.thread.read("mountinfo").unwrap_or_default();
        let mut paths = mounts::own_paths_of(&table, path);
        paths.retain(|path| {
            rustix::fs::lstat(path).is_ok_and(|it| is_same_file(&it, &shown.status))
        });
        paths
    }

    fn entry_of_file(&self, shown: &Held) -> Result<Entry, Stop> {
        require_read_only(&shown.descriptor)?;
        let path = self.path_of(shown)?;
        let is_it = |entry: &Entry| {
            entry.found.as_ref().is_some_and(|it| is_same_file(&it.status, &shown.status))
        };
        let at_same_path = match Entry::at(path.clone()).ok() {
            Some(entry) if is_it(&entry) => return Ok(entry),
            other => other,
        };
        if let Some(entry) =
            self.other_paths_of(shown, &path).into_iter().flat_map(Entry::at).find(is_it)
        {
            return Ok(entry);
        }
        require_scaffolding(shown, at_same_path.as_ref())?;
        unseen(&path, Sight::Covered, false)
    }

    fn entry_in(&self, directory: OwnedFd, name: &OsStr, aim: Aim) -> Result<Entry, Stop> {
        let means_hosts = self.means_real_home(&directory, Path::new(name))
            || self.means_permitted_file(&directory, name);
        if !means_hosts {
            require_read_only(&directory)?;
        }
        let shown = or_leave_to_kernel(Held::new(directory))?;
        let path = self.path_of(&shown)?;
        let is_in_it = |entry: &Entry| {
            rustix::fs::fstat(&entry.directory).is_ok_and(|it| is_same_file(&it, &shown.status))
        };
        let (mut entry, is_hosts) = match Entry::at(path.join(name)).ok() {
            Some(entry) if is_in_it(&entry) => (entry, true),
            _ if means_hosts => (unseen(&path.join(name), Sight::Missing, false)?, false),
            at_same_path => {
                let others = self.other_paths_of(&shown, &path).into_iter();
                match others.flat_map(|path| Entry::at(path.join(name))).find(is_in_it) {
                    Some(entry) => (entry, true),
                    None => {
                        require_scaffolding(&shown, at_same_path.as_ref())?;
                        (unseen(&path.join(name), Sight::Missing, false)?, false)
                    }
                }
            }
        };
        if is_hosts {
            self.recent.remember(&shown.descriptor, &entry);
        }
        if is_hosts && entry.found.is_none() {
            return Ok(entry);
        }
        let in_sandbox = or_leave_to_kernel(Held::at(&shown.descriptor, name))?;
        entry.sight = match (in_sandbox, &entry.found) {
            (None, _) if !is_hosts => Sight::Missing,
            // It has come or gone since the path was followed, and may be a link.
            (None, _) => return Err(Stop::Again),
            (Some(_), _) if aim == Aim::File => return Err(Stop::Again),
            (Some(shown), Some(found)) if is_same_file(&shown.status, &found.status) => {
                if is_hosts { Sight::Same } else { Sight::Mounted }
            }
            (Some(shown), Some(found)) if shown.status.st_dev == found.status.st_dev => {
                return Err(Stop::Again);
            }
            (Some(_), _) => Sight::Covered,
        };
        Ok(entry)
    }
}

/// The kernel's error for what is no directory depends on the call, so it is left to that.
fn end_at(file: Held, needs_directory: bool) -> Result<End, Errno> {
    let fits = !needs_directory || file.file_type() == FileType::Directory;
    if fits { Ok(End::File(file)) } else { Err(Errno::ISDIR) }
}

/// For something in the sandbox that is not the host's. The sandbox builds its own directories and covers in memory.
/// On the host's own file system, it has been moved or removed just now.
fn require_scaffolding(shown: &Held, on_host: Option<&Entry>) -> Result<(), Stop> {
    let hosts_device = on_host.and_then(|entry| rustix::fs::fstat(&entry.directory).ok());
    if hosts_device.is_some_and(|it| it.st_dev == shown.status.st_dev) {
        return Err(Stop::Again);
    }
    let kind = or_leave_to_kernel(rustix::fs::fstatfs(&shown.descriptor))?.f_type;
    if kind as u64 == TMPFS { Ok(()) } else { Err(Stop::LeaveToKernel) }
}

/// Where the sandbox has nothing of the host's, the path is followed on the host.
fn unseen(path: &Path, sight: Sight, follows: bool) -> Result<Entry, Stop> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Stop::LeaveToKernel)?;
    let resolve = byleave_host::path::resolve;
    let path = if follows { resolve(path) } else { resolve(parent).join(name) };
    Ok(Entry { sight, ..or_leave_to_kernel(Entry::at(path))? })
}
