//! The system calls that change files, in one form for every spelling and architecture.

use super::sys;
use rustix::fs::{Access, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW, XattrFlags};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Recent calls have one number on every architecture.
const FCHMODAT2: i64 = 452;
const SETXATTRAT: i64 = 463;
const REMOVEXATTRAT: i64 = 466;
const MAX_ATTRIBUTE: u64 = 65_536;

/// How a call names a file.
#[derive(Clone, Debug)]
pub struct Location {
    /// The caller's descriptor from which a relative path starts. `None` is its current directory.
    pub base: Option<i32>,
    /// If it is empty, the call means the base itself.
    pub path: PathBuf,
    /// Whether a link at the end of the path is followed.
    pub follows: bool,
}

#[derive(Debug)]
pub enum NewEntry {
    Directory(Mode),
    Node(FileType, Mode),
    Link(PathBuf),
    /// The caller's descriptor of a Unix socket.
    Socket(i32),
}

#[derive(Debug)]
pub enum Attribute {
    Length(u64),
    Mode(Mode),
    Owner { user: Option<u32>, group: Option<u32> },
    Times(Timestamps),
    Extended { name: OsString, value: Vec<u8>, flags: XattrFlags },
    NoExtended { name: OsString },
}

#[derive(Debug)]
pub enum FileCall {
    Open {
        at: Location,
        flags: OFlags,
        mode: Mode,
        resolve: ResolveFlags,
    },
    Make {
        at: Location,
        entry: NewEntry,
    },
    Remove {
        at: Location,
        is_directory: bool,
    },
    Rename {
        from: Location,
        to: Location,
        flags: RenameFlags,
    },
    HardLink {
        from: Location,
        to: Location,
    },
    Set {
        at: Location,
        attribute: Attribute,
    },
    /// It goes on, but the guard has to know of it.
    SetUmask(Mode),
    /// It changes nothing, but a read-only mount would give the wrong answer.
    CheckAccess {
        at: Location,
        access: Access,
    },
}

#[derive(Clone, Copy)]
pub enum Trap {
    Always,
    /// These two give the argument that tells whether the call is about writing.
    OpenFlagsIn(usize),
    AccessModeIn(usize),
}

type Reader = fn(&Arguments) -> Option<FileCall>;

const EVERYWHERE: &[(i64, Trap, Reader)] = &[
    (libc::SYS_openat, Trap::OpenFlagsIn(2), |a| open(a.at(0, 0)?, a.0[2], a.0[3], 0)),
    (libc::SYS_openat2, Trap::Always, |a| {
        let [flags, mode, resolve] = a.structure(2, 3)?;
        open(a.at(0, 0)?, flags, mode, resolve)
    }),
    (libc::SYS_mkdirat, Trap::Always, |a| make(a.at(0, 0)?, NewEntry::Directory(a.mode(2)))),
    (libc::SYS_mknodat, Trap::Always, |a| make(a.at(0, 0)?, a.node(2)?)),
    (libc::SYS_symlinkat, Trap::Always, |a| make(a.at(1, 0)?, NewEntry::Link(a.text(0)?.into()))),
    (libc::SYS_bind, Trap::Always, |a| make(a.socket_path()?, NewEntry::Socket(a.number(0)))),
    (libc::SYS_unlinkat, Trap::Always, |a| {
        remove(a.at(0, 0)?, a.flags(2, libc::AT_REMOVEDIR)? != 0)
    }),
    (libc::SYS_renameat, Trap::Always, |a| rename(a.at(0, 0)?, a.at(2, 0)?, 0)),
    (libc::SYS_renameat2, Trap::Always, |a| rename(a.at(0, 0)?, a.at(2, 0)?, a.number(4))),
    (libc::SYS_linkat, Trap::Always, |a| {
        let flags = a.flags(4, libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH)?;
        let follows = flags & libc::AT_SYMLINK_FOLLOW != 0;
        let from = Location { follows, ..a.at(0, flags)? };
        Some(FileCall::HardLink { from, to: a.at(2, 0)? })
    }),
    (libc::SYS_truncate, Trap::Always, |a| set(a.path(0)?, Attribute::Length(a.0[1]))),
    (libc::SYS_fchmod, Trap::Always, |a| set(a.descriptor()?, Attribute::Mode(a.mode(1)))),
    (libc::SYS_fchmodat, Trap::Always, |a| set(a.at(0, 0)?, Attribute::Mode(a.mode(2)))),
    (FCHMODAT2, Trap::Always, |a| set(a.at_with_flags(3)?, Attribute::Mode(a.mode(2)))),
    (libc::SYS_fchown, Trap::Always, |a| set(a.descriptor()?, a.owner(1))),
    (libc::SYS_fchownat, Trap::Always, |a| set(a.at_with_flags(4)?, a.owner(2))),
    (libc::SYS_utimensat, Trap::Always, |a| {
        let at = if a.0[1] == 0 { a.descriptor()? } else { a.at_with_flags(3)? };
        set(at, a.times(2, 1)?)
    }),
    (libc::SYS_setxattr, Trap::Always, |a| set(a.path(0)?, a.extended()?)),
    (libc::SYS_lsetxattr, Trap::Always, |a| set(a.link()?, a.extended()?)),
    (libc::SYS_fsetxattr, Trap::Always, |a| set(a.descriptor()?, a.extended()?)),
    (SETXATTRAT, Trap::Always, |a| {
        let [address, both] = a.structure(4, 5)?;
        set(a.at_with_flags(2)?, a.extended_at(3, address, both & 0xffff_ffff, both >> 32)?)
    }),
    (libc::SYS_removexattr, Trap::Always, |a| set(a.path(0)?, a.no_extended(1)?)),
    (libc::SYS_lremovexattr, Trap::Always, |a| set(a.link()?, a.no_extended(1)?)),
    (libc::SYS_fremovexattr, Trap::Always, |a| set(a.descriptor()?, a.no_extended(1)?)),
    (REMOVEXATTRAT, Trap::Always, |a| set(a.at_with_flags(2)?, a.no_extended(3)?)),
    (libc::SYS_umask, Trap::Always, |a| {
        Some(FileCall::SetUmask(Mode::from_raw_mode(a.0[0] as u32 & 0o777)))
    }),
    (libc::SYS_faccessat, Trap::AccessModeIn(2), |a| check_access(a.at(0, 0)?, a.number(2))),
    (libc::SYS_faccessat2, Trap::AccessModeIn(2), |a| {
        check_access(a.at(0, a.number(3))?, a.number(2))
    }),
];

/// Newer architectures have only the calls that take a directory's descriptor.
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[(i64, Trap, Reader)] = &[];

#[cfg(target_arch = "x86_64")]
const OLDER: &[(i64, Trap, Reader)] = &[
    (libc::SYS_open, Trap::OpenFlagsIn(1), |a| open(a.path(0)?, a.0[1], a.0[2], 0)),
    (libc::SYS_creat, Trap::Always, |a| {
        open(a.path(0)?, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, a.0[1], 0)
    }),
    (libc::SYS_mkdir, Trap::Always, |a| make(a.path(0)?, NewEntry::Directory(a.mode(1)))),
    (libc::SYS_mknod, Trap::Always, |a| make(a.path(0)?, a.node(1)?)),
    (libc::SYS_symlink, Trap::Always, |a| make(a.path(1)?, NewEntry::Link(a.text(0)?.into()))),
    (libc::SYS_unlink, Trap::Always, |a| remove(a.path(0)?, false)),
    (libc::SYS_rmdir, Trap::Always, |a| remove(a.path(0)?, true)),
    (libc::SYS_rename, Trap::Always, |a| rename(a.path(0)?, a.path(1)?, 0)),
    (libc::SYS_link, Trap::Always, |a| {
        Some(FileCall::HardLink { from: a.link()?, to: a.path(1)? })
    }),
    (libc::SYS_chmod, Trap::Always, |a| set(a.path(0)?, Attribute::Mode(a.mode(1)))),
    (libc::SYS_chown, Trap::Always, |a| set(a.path(0)?, a.owner(1))),
    (libc::SYS_lchown, Trap::Always, |a| set(a.link()?, a.owner(1))),
    (libc::SYS_utime, Trap::Always, |a| {
        if a.0[1] == 0 {
            return set(a.path(0)?, a.times(1, 1)?);
        }
        let [accessed, modified] = a.words(a.0[1])?;
        set(a.path(0)?, times([accessed, 0, modified, 0]))
    }),
    (libc::SYS_utimes, Trap::Always, |a| set(a.path(0)?, a.times(1, 1000)?)),
    (libc::SYS_futimesat, Trap::Always, |a| {
        set(if a.0[1] == 0 { a.descriptor()? } else { a.at(0, 0)? }, a.times(2, 1000)?)
    }),
    (libc::SYS_access, Trap::AccessModeIn(1), |a| check_access(a.path(0)?, a.number(1))),
];

pub fn trapped() -> impl Iterator<Item = (i64, Trap)> {
    EVERYWHERE.iter().chain(OLDER).map(|(number, trap, _)| (*number, *trap))
}

/// `None` for a call that the kernel will refuse, or that changes nothing.
pub fn read(thread: u32, call: &libc::seccomp_data) -> Option<FileCall> {
    let mut known = EVERYWHERE.iter().chain(OLDER);
    let (_, _, reader) = known.find(|(number, ..)| *number == i64::from(call.nr))?;
    reader(&Arguments::new(call, thread))
}

pub fn open_file(call: &libc::seccomp_data) -> Option<i32> {
    let number = i64::from(call.nr);
    let is_one = [libc::SYS_fchmod, libc::SYS_fchown, libc::SYS_fsetxattr].contains(&number)
        || (number == libc::SYS_utimensat && call.args[1] == 0);
    is_one.then_some(call.args[0] as i32)
}

fn open(at: Location, flags: u64, mode: u64, resolve: u64) -> Option<FileCall> {
    let flags = OFlags::from_bits_retain(flags as u32);
    let changes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC);
    let follows =
        !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
    (changes && !flags.contains(OFlags::PATH)).then(|| FileCall::Open {
        at: Location { follows, ..at },
        flags,
        mode: Mode::from_raw_mode(mode as u32),
        resolve: ResolveFlags::from_bits_retain(resolve),
    })
}

fn make(at: Location, entry: NewEntry) -> Option<FileCall> {
    Some(FileCall::Make { at, entry })
}

fn remove(at: Location, is_directory: bool) -> Option<FileCall> {
    Some(FileCall::Remove { at, is_directory })
}

fn rename(from: Location, to: Location, flags: i32) -> Option<FileCall> {
    let flags = RenameFlags::from_bits_retain(flags as u32);
    let known = [RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE];
    known.contains(&flags).then_some(FileCall::Rename { from, to, flags })
}

fn set(at: Location, attribute: Attribute) -> Option<FileCall> {
    Some(FileCall::Set { at, attribute })
}

fn check_access(at: Location, access: i32) -> Option<FileCall> {
    Some(FileCall::CheckAccess { at, access: Access::from_bits_retain(access as _) })
}

fn times([accessed, accessed_nanos, modified, modified_nanos]: [u64; 4]) -> Attribute {
    Attribute::Times(Timestamps {
        last_access: Timespec { tv_sec: accessed as _, tv_nsec: accessed_nanos as _ },
        last_modification: Timespec { tv_sec: modified as _, tv_nsec: modified_nanos as _ },
    })
}

/// A call's registers, and the thread into whose memory they point. The methods take the index of an argument.
pub struct Arguments([u64; 6], u32);

impl Arguments {
    pub fn new(call: &libc::seccomp_data, thread: u32) -> Self {
        Self(call.args, thread)
    }

    pub fn number(&self, index: usize) -> i32 {
        self.0[index] as i32
    }

    pub fn flags(&self, index: usize, known: i32) -> Option<i32> {
        Some(self.number(index)).filter(|flags| flags & !known == 0)
    }

    fn mode(&self, index: usize) -> Mode {
        Mode::from_raw_mode(self.0[index] as u32)
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let is_whole = length == 0 || sys::read_memory(self.1, address, &mut bytes).ok()? == length;
        is_whole.then_some(bytes)
    }

    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let bytes = self.bytes(address, N * size_of::<u64>())?;
        Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes)).try_into().ok()
    }

    /// One that comes with its size, and that later kernels may extend.
    fn structure<const N: usize>(&self, index: usize, size: usize) -> Option<[u64; N]> {
        self.words(self.0[index]).filter(|words| self.0[size] == size_of_val(words) as u64)
    }

    /// Read in pieces that never cross the end of a page, since the next may not be mapped.
    fn text(&self, index: usize) -> Option<OsString> {
        const PIECE: u64 = 512;
        let (mut text, mut address) = (Vec::new(), self.0[index]);
        while text.len() < libc::PATH_MAX as usize {
            let length = PIECE - address % PIECE;
            let piece = self.bytes(address, length as usize)?;
            text.extend(piece.iter().take_while(|byte| **byte != 0));
            if piece.contains(&0) {
                return (text.len() < libc::PATH_MAX as usize).then(|| OsString::from_vec(text));
            }
            address = address.checked_add(length)?;
        }
        None
    }

    pub fn path(&self, index: usize) -> Option<Location> {
        let path = self.text(index).filter(|path| !path.is_empty())?;
        Some(Location { base: None, path: path.into(), follows: true })
    }

    /// A path in the first argument, whose last link is not followed.
    fn link(&self) -> Option<Location> {
        Some(Location { follows: false, ..self.path(0)? })
    }

    /// A descriptor in the first argument.
    fn descriptor(&self) -> Option<Location> {
        let base = Some(self.number(0)).filter(|number| *number >= 0)?;
        Some(Location { base: Some(base), path: PathBuf::new(), follows: true })
    }

    /// A descriptor, and a path in the next argument.
    fn at(&self, index: usize, flags: i32) -> Option<Location> {
        let may_be_empty = flags & libc::AT_EMPTY_PATH != 0;
        let path = self.text(index + 1).filter(|path| may_be_empty || !path.is_empty())?;
        Some(Location {
            base: Some(self.number(index)).filter(|base| *base != libc::AT_FDCWD),
            path: path.into(),
            follows: flags & libc::AT_SYMLINK_NOFOLLOW == 0,
        })
    }

    fn at_with_flags(&self, flags: usize) -> Option<Location> {
        self.at(0, self.flags(flags, libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH)?)
    }

    /// An address in the second argument, with its length in the third.
    pub fn socket_address(&self) -> Option<Vec<u8>> {
        let length = Some(self.0[2] as u32 as usize)
            .filter(|it| *it <= size_of::<libc::sockaddr_storage>())?;
        self.bytes(self.0[1], length)
    }

    pub fn socket_path(&self) -> Option<Location> {
        let address =
            self.socket_address().filter(|it| it.len() <= size_of::<libc::sockaddr_un>())?;
        let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
        // An abstract name starts with a zero.
        let path = name.split(|byte| *byte == 0).next().filter(|path| !path.is_empty())?;
        Some(Location { base: None, path: OsString::from_vec(path.into()).into(), follows: false })
    }

    /// No command may make a device.
    fn node(&self, index: usize) -> Option<NewEntry> {
        let kind = match self.0[index] as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFSOCK => FileType::Socket,
            _ => return None,
        };
        Some(NewEntry::Node(kind, self.mode(index)))
    }

    fn owner(&self, index: usize) -> Attribute {
        let id = |index: usize| Some(self.0[index] as u32).filter(|id| *id != u32::MAX);
        Attribute::Owner { user: id(index), group: id(index + 1) }
    }

    /// Two times, whose fractions count in steps of this many nanoseconds.
    fn times(&self, index: usize, step: u64) -> Option<Attribute> {
        if self.0[index] == 0 {
            return Some(times([0, UTIME_NOW as u64, 0, UTIME_NOW as u64]));
        }
        let [accessed, first, modified, second] = self.words(self.0[index])?;
        Some(times([accessed, first.checked_mul(step)?, modified, second.checked_mul(step)?]))
    }

    fn extended(&self) -> Option<Attribute> {
        self.extended_at(1, self.0[2], self.0[3], self.0[4])
    }

    fn extended_at(&self, name: usize, address: u64, length: u64, flags: u64) -> Option<Attribute> {
        let length = (length <= MAX_ATTRIBUTE).then_some(length as usize)?;
        let flags = XattrFlags::from_bits_retain(flags as u32);
        Some(Attribute::Extended {
            name: self.text(name)?,
            value: self.bytes(address, length)?,
            flags,
        })
    }

    fn no_extended(&self, name: usize) -> Option<Attribute> {
        Some(Attribute::NoExtended { name: self.text(name)? })
    }
}
