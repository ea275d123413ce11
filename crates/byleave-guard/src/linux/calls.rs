//! Carries out one call on the host, if it may be.

use super::entry::{Entry, Sight, Stop, kind_of_link};
use super::locate::{Aim, Locator};
use super::recent::Recent;
use super::review::{Subject, has_entry};
use super::state::State;
use super::thread::Thread;
use crate::boundary::Kind;
use crate::git_layout::{self, Role};
use byleave_host::os::paths::open_without_links;
use byleave_sandbox::{Attribute, FileCall, Location, NewEntry, Reply};
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

const EXECUTABLE: Mode = Mode::XUSR.union(Mode::XGRP).union(Mode::XOTH);

/// The thread that has made a call.
pub struct Caller<'a> {
    pub thread: &'a Thread,
    pub recent: &'a Recent,
    /// Its number can go to another thread once it no longer waits.
    pub is_waiting: &'a dyn Fn() -> bool,
}

impl Caller<'_> {
    fn locator(&self) -> Locator<'_> {
        Locator { thread: self.thread, recent: self.recent, is_rooted_at_base: false }
    }

    fn confirm<T>(&self, found: T) -> Result<T, Stop> {
        if (self.is_waiting)() { Ok(found) } else { Err(Stop::LeaveToKernel) }
    }

    fn entry(&self, at: &Location, aim: Aim) -> Result<Entry, Stop> {
        self.confirm(self.locator().entry(at, aim)?)
    }

    /// The kernel then treats it, and a default access list, as it would for the caller.
    fn lend_umask(&self) -> Result<(), Stop> {
        rustix::process::umask(self.recent.umask_of(self.thread)?);
        Ok(())
    }

    /// Has the kernel hold the path against the limits that `openat2` has set on following it.
    fn check_resolution(&self, at: &Location, limits: ResolveFlags) -> Result<(), Stop> {
        let is_rooted = at.path.is_absolute()
            && !limits.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH);
        let (base, limits) = if is_rooted {
            (self.thread.follow("root")?, limits | ResolveFlags::IN_ROOT)
        } else {
            (self.thread.base(at.base)?, limits)
        };
        let last_link = if at.follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        match fs::openat2(
            base,
            &at.path,
            OFlags::PATH | OFlags::CLOEXEC | last_link,
            Mode::empty(),
            limits,
        ) {
            Ok(_) | Err(Errno::NOENT) => Ok(()),
            Err(_) => Err(Stop::LeaveToKernel),
        }
    }
}

fn opened(file: OwnedFd, flags: OFlags, mode: Mode) -> Reply {
    Reply::Opened {
        file,
        closes_on_exec: flags.contains(OFlags::CLOEXEC),
        is_executable: mode.intersects(EXECUTABLE),
    }
}

/// Never blocks, since the other guards may be waiting for their turn.
fn reopen(file: &Path, flags: OFlags) -> Result<OwnedFd, Stop> {
    match fs::open(file, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::WOULDBLOCK) if !flags.contains(OFlags::NONBLOCK) => Err(Stop::Leased),
        Ok(file) => Ok(fs::fcntl_setfl(&file, flags).map(|()| file)?),
        Err(error) => Err(error.into()),
    }
}

/// The error for a call that cannot succeed, unless the kernel would first find that the directory is closed to it.
fn unless_closed(entry: &Entry, error: Errno) -> Stop {
    let may_write = fs::accessat(&entry.directory, ".", Access::WRITE_OK, AtFlags::EACCESS);
    if entry.has_slash { error.into() } else { may_write.err().unwrap_or(error).into() }
}

impl State {
    pub fn carry_out(&mut self, caller: &Caller<'_>, call: &FileCall) -> Result<Reply, Stop> {
        match call {
            FileCall::Open { at, flags, mode, resolve } => {
                return self.open(caller, at, *flags, *mode, *resolve);
            }
            FileCall::Make { at, entry } => self.make(caller, at, entry),
            FileCall::Remove { at, is_directory } => {
                self.remove(&caller.entry(at, Aim::Name)?, *is_directory)
            }
            FileCall::Rename { from, to, flags } => {
                self.rename(caller.entry(from, Aim::Name)?, caller.entry(to, Aim::Name)?, *flags)
            }
            FileCall::SetUmask(_) => Err(Stop::LeaveToKernel),
            FileCall::HardLink { from, to } => self.link(caller, from, to),
            FileCall::Set { at, attribute } => {
                self.set(caller, caller.entry(at, Aim::File)?, attribute)
            }
            FileCall::CheckAccess { at, access } => {
                self.check_access(&caller.entry(at, Aim::File)?, *access)
            }
        }
        .map(|()| Reply::Done)
    }

    fn open(
        &mut self,
        caller: &Caller<'_>,
        at: &Location,
        flags: OFlags,
        mode: Mode,
        limits: ResolveFlags,
    ) -> Result<Reply, Stop> {
        if !limits.is_empty() {
            caller.check_resolution(at, limits)?;
        }
        let locator = Locator {
            is_rooted_at_base: limits.contains(ResolveFlags::IN_ROOT),
            ..caller.locator()
        };
        let entry = caller.confirm(locator.entry(at, Aim::File)?)?;
        if flags.contains(OFlags::TMPFILE) {
            let inside = entry.path.join("-");
            if !entry.is_seen() || self.boundary.root_of(&inside).is_none() {
                return Err(Stop::LeaveToKernel);
            }
            caller.lend_umask()?;
            let file =
                fs::openat(&entry.existing()?.descriptor, ".", flags | OFlags::CLOEXEC, mode)?;
            return Ok(opened(file, flags, mode));
        }
        if flags.contains(OFlags::DIRECTORY) || entry.has_slash {
            return Err(Stop::LeaveToKernel);
        }
        if !flags.contains(OFlags::CREATE) {
            self.require_in_sight(&entry)?;
        }
        match entry.found {
            Some(_) => self.open_existing(entry, flags),
            None if flags.contains(OFlags::CREATE) => self.create(caller, entry, flags, mode),
            None => Err(Stop::LeaveToKernel),
        }
    }

    fn create(
        &mut self,
        caller: &Caller<'_>,
        entry: Entry,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Reply, Stop> {
        let doing = format!("create {}", entry.path.display());
        let role = self.review_creation(&entry, Subject::of(&entry, Kind::File, &doing))?;
        caller.lend_umask()?;
        let file = match fs::openat(
            &entry.directory,
            entry.name(),
            flags | OFlags::EXCL | OFlags::CLOEXEC,
            mode,
        ) {
            Err(Errno::EXIST) => return Err(Stop::Again),
            file => file?,
        };
        self.show(&entry, true)?;
        match role {
            Some(role) => Ok(opened(
                self.begin_draft(Entry::at(entry.path)?, role, flags, true)?,
                flags,
                mode,
            )),
            None => Ok(opened(file, flags, mode)),
        }
    }

    /// Returns the role of a file whose content git must not get unjudged.
    fn review_creation(
        &mut self,
        entry: &Entry,
        subject: Subject<'_>,
    ) -> Result<Option<Role>, Stop> {
        let leads_to_granted = subject.kind == Kind::Directory
            && self.boundary.granted.iter().any(|it| it.starts_with(subject.path));
        self.review_reach(entry, subject)?;
        if !leads_to_granted {
            self.review_settings(subject)?;
        }
        let role = self.review_git_arrival(subject, &has_entry)?;
        if let Some(journal) = self.journal.as_mut().filter(|_| entry.found.is_none()) {
            journal.note_creation(&entry.path);
        }
        Ok(role.filter(|_| self.require_git(subject.path, subject).is_err()))
    }

    fn open_existing(&mut self, mut entry: Entry, flags: OFlags) -> Result<Reply, Stop> {
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let changes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        // A pipe or a device can be written to on a read-only mount.
        if entry.existing()?.kind() != Kind::File
            || !changes
            || (is_exclusive && entry.sight != Sight::Missing)
        {
            return Err(Stop::LeaveToKernel);
        }
        let only_adds = flags.contains(OFlags::APPEND) && !flags.contains(OFlags::TRUNC);
        let verb = match (only_adds, flags.contains(OFlags::TRUNC)) {
            (true, _) => "add to",
            (_, true) => "replace the content of",
            _ => "write to",
        };
        let (path, flags) = (entry.path.clone(), flags.difference(OFlags::NOFOLLOW));
        let doing = format!("{verb} {}", path.display());
        let subject =
            Subject { is_hidden: !entry.is_seen(), ..Subject::new(&path, Kind::File, &doing) };
        self.review_reach(&entry, subject)?;
        if is_exclusive {
            return Err(Errno::EXIST.into());
        }
        let file = entry.existing()?;
        fs::accessat(CWD, file.path(), Access::WRITE_OK, AtFlags::EACCESS)?;
        let mode = Mode::from_raw_mode(file.status.st_mode);
        if let Some((role @ (Role::Pointer | Role::CommonDirectory), _)) =
            git_layout::role(&path, Kind::File, &has_entry)
            && file.status.st_nlink == 1
            && self.require_git(&path, subject).is_err()
        {
            return Ok(opened(self.begin_draft(entry, role, flags, false)?, flags, mode));
        }
        for name in self.review_all_names(&mut entry, subject, Alters::Content)? {
            if only_adds {
                self.keep_if_possible(&name);
            } else {
                self.keep(Subject { path: &name, ..subject })?;
            }
        }
        let file = reopen(&entry.existing()?.path(), flags.difference(OFlags::CREATE))?;
        self.show(&entry, true)?;
        Ok(opened(file, flags, mode))
    }

    /// Returns the names under which the file will change.
    fn review_all_names(
        &mut self,
        entry: &mut Entry,
        subject: Subject<'_>,
        alters: Alters,
    ) -> Result<Vec<std::path::PathBuf>, Stop> {
        let review = |state: &Self, subject: Subject<'_>| {
            state.review_settings(subject)?;
            match git_layout::role(subject.path, subject.kind, &has_entry) {
                Some((role, scope)) if role == Role::Dangerous || alters == Alters::Content => {
                    state.require_git(scope, subject)
                }
                _ => Ok(()),
            }
        };
        review(self, subject)?;
        let mut names = self.other_names(entry)?;
        for name in &names {
            let doing = format!("{}, which is also {}", subject.doing, name.display());
            let other = Subject::new(name, subject.kind, &doing);
            self.review_path(other, false).and_then(|()| review(self, other))?;
        }
        names.push(entry.path.clone());
        Ok(names)
    }

    fn make(&mut self, caller: &Caller<'_>, at: &Location, new: &NewEntry) -> Result<(), Stop> {
        let entry = caller.entry(at, Aim::Name)?;
        if entry.sight != Sight::Missing && (entry.found.is_some() || entry.sight == Sight::Covered)
        {
            return Err(Stop::LeaveToKernel);
        }
        let path = entry.path.display();
        let (kind, doing) = match new {
            NewEntry::Directory(_) if entry.found.is_some() => {
                (Kind::Directory, format!("work in the directory {path}"))
            }
            NewEntry::Directory(_) => (Kind::Directory, format!("create the directory {path}")),
            NewEntry::Node(FileType::RegularFile, _) => (Kind::File, format!("create {path}")),
            NewEntry::Link(target) => {
                (kind_of_link(target), format!("make {path} a link to {}", target.display()))
            }
            NewEntry::Node(..) | NewEntry::Socket(_) => (Kind::Special, format!("create {path}")),
        };
        self.review_creation(&entry, Subject::of(&entry, kind, &doing))?;
        caller.lend_umask()?;
        let (directory, name) = (&entry.directory, entry.spelled_name());
        let made = match new {
            NewEntry::Directory(mode) => fs::mkdirat(directory, &name, *mode)
                .map(|()| self.made.add(directory, &name, self.maker)),
            NewEntry::Node(kind, mode) => fs::mknodat(directory, name, *kind, *mode, 0),
            NewEntry::Link(target) => fs::symlinkat(target, directory, name),
            NewEntry::Socket(number) => {
                bind(&caller.confirm(caller.thread.descriptor(*number)?)?, &at.path, &entry)
            }
        };
        if made.is_ok() || entry.found.as_ref().is_some_and(|found| found.kind() == Kind::Directory)
        {
            self.show(&entry, made.is_ok())?;
        }
        Ok(made?)
    }

    fn remove(&mut self, entry: &Entry, is_directory: bool) -> Result<(), Stop> {
        self.require_in_sight(entry)?;
        let found = entry.existing()?;
        match (found.kind() == Kind::Directory, is_directory) {
            (true, false) => return Err(unless_closed(entry, Errno::ISDIR)),
            (false, true) => return Err(unless_closed(entry, Errno::NOTDIR)),
            _ => {}
        }
        let doing = format!("delete {}", entry.path.display());
        let subject = Subject { lost: Some(found), ..Subject::of(entry, found.kind(), &doing) };
        self.review_reach(entry, subject)?;
        // An empty directory protects nothing.
        if !is_directory {
            self.review_departure(subject)?;
        }
        self.keep(subject)?;
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        fs::unlinkat(&entry.directory, entry.spelled_name(), flags)?;
        self.show(entry, false)
    }

    fn link(&mut self, caller: &Caller<'_>, from: &Location, to: &Location) -> Result<(), Stop> {
        let to = caller.entry(to, Aim::Name)?;
        if let Some(file) = caller.locator().unnamed_file(from) {
            return self.hard_link(&caller.confirm(file)?, None, &to);
        }
        match caller.entry(from, Aim::File) {
            Ok(from) if from.found.is_some() => self.hard_link(from.existing()?, Some(&from), &to),
            // It is in the sandbox's own `/tmp` or cache, from where programs then copy it.
            Err(Stop::LeaveToKernel) if to.found.is_none() && caller.locator().exists(from) => {
                Err(Errno::XDEV.into())
            }
            Ok(_) => Err(Stop::LeaveToKernel),
            Err(stop) => Err(stop),
        }
    }

    fn set(
        &mut self,
        caller: &Caller<'_>,
        mut entry: Entry,
        attribute: &Attribute,
    ) -> Result<(), Stop> {
        self.require_in_sight(&entry)?;
        let (path, found) = (entry.path.clone(), entry.existing()?);
        let what = match attribute {
            Attribute::Length(_) if found.kind() != Kind::File => return Err(Stop::LeaveToKernel),
            Attribute::Length(length) => format!("cut to {length} bytes"),
            Attribute::Mode(mode) => format!("set the permissions {:o} on", mode.bits()),
            Attribute::Owner { .. } => "change the owner of".into(),
            Attribute::Times(_) => "set the times of".into(),
            Attribute::Extended { .. } | Attribute::NoExtended { .. } => {
                "change the attributes of".into()
            }
        };
        let doing = format!("{what} {}", path.display());
        let subject =
            Subject { is_hidden: !entry.is_seen(), ..Subject::new(&path, found.kind(), &doing) };
        // Git and package managers do these all the time, to files that they share with others.
        let is_harmless = match attribute {
            Attribute::Times(_) => {
                path.iter().any(|name| name == ".git") && path.iter().any(|name| name == "objects")
            }
            Attribute::Mode(mode) => *mode == Mode::from_raw_mode(found.status.st_mode),
            _ => false,
        };
        let is_root = self.boundary.is_root(&path) && subject.kind == Kind::Directory;
        if !is_root {
            self.review_reach(&entry, subject)?;
        }
        let names = match attribute {
            _ if is_harmless || is_root => vec![path.clone()],
            Attribute::Length(_) => self.review_all_names(&mut entry, subject, Alters::Content)?,
            _ => self.review_all_names(&mut entry, subject, Alters::Attributes)?,
        };
        for name in &names {
            match (attribute, &mut self.journal) {
                (Attribute::Length(_), _) => self.keep(Subject { path: name, ..subject })?,
                (Attribute::Mode(mode), Some(journal)) => journal.note_new_mode(name, mode.bits()),
                (Attribute::Times(_), Some(journal)) => journal.note_new_times(name),
                _ => {}
            }
        }
        set_attribute(caller.thread, &entry.existing()?.path(), attribute)
    }

    fn check_access(&self, entry: &Entry, access: Access) -> Result<(), Stop> {
        let is_inside =
            self.boundary.root_of(&entry.path).is_some() || self.boundary.is_root(&entry.path);
        match &entry.found {
            Some(found) if is_inside && entry.sight != Sight::Missing => {
                Ok(fs::accessat(CWD, found.path(), access, AtFlags::EACCESS)?)
            }
            _ => Err(Stop::LeaveToKernel),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alters {
    Content,
    Attributes,
}

fn set_attribute(thread: &Thread, file: &Path, attribute: &Attribute) -> Result<(), Stop> {
    Ok(match attribute {
        Attribute::Length(length) => fs::ftruncate(reopen(file, OFlags::WRONLY)?, *length),
        Attribute::Mode(mode) => fs::chmod(file, *mode),
        Attribute::Owner { user, group } => {
            let user = user.map(|id| thread.hosts_id("uid_map", id)).transpose()?;
            let group = group.map(|id| thread.hosts_id("gid_map", id)).transpose()?;
            fs::chown(file, user.map(Uid::from_raw_unchecked), group.map(Gid::from_raw_unchecked))
        }
        Attribute::Times(times) => fs::utimensat(CWD, file, times, AtFlags::empty()),
        Attribute::Extended { name, value, flags } => fs::setxattr(file, name, value, *flags),
        Attribute::NoExtended { name } => fs::removexattr(file, name),
    }?)
}

/// A socket remembers its path as it was spelled, and programs connect to that. So the same spelling is used from the
/// same directory wherever it is plain. No other guard renames anything meanwhile.
fn bind(socket: &OwnedFd, spelled: &Path, entry: &Entry) -> Result<(), Errno> {
    let names = spelled.components().filter(|part| *part != Component::CurDir);
    let plain = std::path::PathBuf::from_iter(names);
    let start = entry
        .path
        .ancestors()
        .nth(plain.components().count())
        .filter(|_| entry.path.ends_with(&plain));
    let address = if spelled == entry.path {
        spelled
    } else if let Some(start) = start {
        rustix::process::fchdir(open_without_links(start)?)?;
        spelled
    } else {
        rustix::process::fchdir(&entry.directory)?;
        Path::new(entry.name())
    };
    let bound = rustix::net::bind(socket, &SocketAddrUnix::new(address)?);
    rustix::process::chdir("/").and(bound)
}
