//! The threads and directories of the last few calls. A command that makes many files makes most of them beside the one
//! before, and finding all that out again would take longer than making the file.

use super::entry::{Entry, Held, Sight, is_same_file};
use super::thread::Thread;
use byleave_sandbox::Location;
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, Result};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const MAX_THREADS: usize = 16;
const MAX_DIRECTORIES: usize = 16;
const HOLD: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A directory's mount in the sandbox, its device and its inode.
type Shown = (u64, u32, u32, u64);

/// One of the host's directories, which the sandbox shows as it is.
struct Directory {
    shown: Shown,
    path: PathBuf,
    descriptor: Rc<OwnedFd>,
}

pub struct Recent {
    proc: OwnedFd,
    own_descriptors: OwnedFd,
    threads: RefCell<VecDeque<Rc<Thread>>>,
    directories: RefCell<VecDeque<Directory>>,
    /// The threads that have been let go on to set their umask, and may not have done so yet.
    new_umasks: RefCell<Vec<(u32, Mode)>>,
    has_lost_count: Cell<bool>,
}

fn shown(base: impl AsFd, path: &[u8], flags: AtFlags) -> Result<Shown> {
    let it = rustix::fs::statx(base, path, flags, StatxFlags::INO | StatxFlags::MNT_ID)?;
    Ok((it.stx_mnt_id, it.stx_dev_major, it.stx_dev_minor, it.stx_ino))
}

impl Recent {
    pub fn new() -> Result<Self> {
        Ok(Self {
            proc: rustix::fs::open("/proc", HOLD, Mode::empty())?,
            own_descriptors: rustix::fs::open("/proc/self/fd", HOLD, Mode::empty())?,
            threads: RefCell::default(),
            directories: RefCell::default(),
            new_umasks: RefCell::default(),
            has_lost_count: Cell::new(false),
        })
    }

    /// Call now and then, since a thread's number is used again, and a directory that is held cannot be unmounted.
    pub fn forget(&self) {
        self.threads.take();
        self.directories.take();
    }

    pub fn thread(&self, id: u32) -> Result<Rc<Thread>> {
        let mut threads = self.threads.borrow_mut();
        if let Some(known) = threads.iter().find(|thread| thread.id == id) {
            return Ok(Rc::clone(known));
        }
        let thread = Rc::new(Thread::new(
            id,
            rustix::fs::openat(&self.proc, id.to_string(), HOLD, Mode::empty())?,
        ));
        threads.truncate(MAX_THREADS - 1);
        threads.push_front(Rc::clone(&thread));
        Ok(thread)
    }

    /// Other threads may share it.
    pub fn expect_umask(&self, thread: u32, umask: Mode) {
        self.threads.borrow().iter().for_each(|thread| thread.known_umask.set(None));
        let mut expected = self.new_umasks.borrow_mut();
        expected.retain(|(other, _)| *other != thread);
        if expected.len() >= MAX_THREADS {
            expected.retain(|(id, umask)| self.is_still_to_set(*id, *umask));
        }
        if expected.len() < MAX_THREADS {
            expected.push((thread, umask));
        } else {
            self.has_lost_count.set(true);
        }
    }

    fn is_still_to_set(&self, thread: u32, umask: Mode) -> bool {
        self.thread(thread).and_then(|it| it.umask()).is_ok_and(|now| now != umask)
    }

    pub fn umask_of(&self, thread: &Thread) -> Result<Mode> {
        if let Some(known) = thread.known_umask.get() {
            return Ok(known);
        }
        let mut expected = self.new_umasks.borrow_mut();
        expected.retain(|(id, umask)| *id != thread.id && self.is_still_to_set(*id, *umask));
        let umask = thread.umask()?;
        thread
            .known_umask
            .set((expected.is_empty() && !self.has_lost_count.get()).then_some(umask));
        Ok(umask)
    }

    /// Where the kernel has an open file now.
    pub fn path_of(&self, file: &OwnedFd) -> Result<Vec<u8>> {
        let number = file.as_raw_fd().to_string();
        Ok(rustix::fs::readlinkat(&self.own_descriptors, number, Vec::with_capacity(256))?
            .into_bytes())
    }

    /// For an entry that has been found the long way, in this directory of the sandbox.
    pub fn remember(&self, in_sandbox: &OwnedFd, entry: &Entry) {
        let (Ok(shown), Some(path)) =
            (shown(in_sandbox, b"", AtFlags::EMPTY_PATH), entry.path.parent())
        else {
            return;
        };
        let mut directories = self.directories.borrow_mut();
        directories.retain(|known| known.shown != shown);
        directories.truncate(MAX_DIRECTORIES - 1);
        directories.push_front(Directory {
            shown,
            path: path.to_owned(),
            descriptor: Rc::clone(&entry.directory),
        });
    }

    /// The entry, if it is in a recent directory that has not moved, is no link, and is shown as it is.
    ///
    /// The kernel follows the caller's path here from the host's root wherever a link is absolute. That never ends on
    /// one of the sandbox's mounts, and so finds nothing.
    pub fn find(&self, thread: &Thread, at: &Location) -> Result<Entry> {
        let path = at.path.as_os_str().as_bytes();
        let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if matches!(name, b"" | b".")
            || path.windows(2).any(|pair| pair == b"..")
            || self.directories.borrow().is_empty()
        {
            return Err(Errno::NOENT);
        }
        let mut through_proc = match at.base {
            _ if path.starts_with(b"/") => b"root".to_vec(),
            Some(number) => format!("fd/{number}/").into_bytes(),
            None => b"cwd/".to_vec(),
        };
        through_proc.extend(path);
        let parent = shown(
            &thread.directory,
            &through_proc[..through_proc.len() - name.len()],
            AtFlags::NO_AUTOMOUNT,
        )?;

        let directories = self.directories.borrow();
        let directory =
            directories.iter().find(|known| known.shown == parent).ok_or(Errno::NOENT)?;
        if self.path_of(&directory.descriptor)? != directory.path.as_os_str().as_bytes() {
            return Err(Errno::NOENT);
        }
        let found = Held::at(&directory.descriptor, OsStr::from_bytes(name))?;
        if let Some(found) = &found {
            let in_sandbox =
                rustix::fs::statat(&thread.directory, through_proc, AtFlags::SYMLINK_NOFOLLOW)?;
            if found.file_type().is_symlink() || !is_same_file(&in_sandbox, &found.status) {
                return Err(Errno::NOENT);
            }
        }
        let (path, directory) = (
            directory.path.join(Path::new(OsStr::from_bytes(name))),
            Rc::clone(&directory.descriptor),
        );
        Ok(Entry { path, directory, found, sight: Sight::Same, has_slash: false })
    }
}
