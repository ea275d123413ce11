//! Carries out one call on the host, if it may be.

use super::caller::Caller;
use super::entry::{Entry, Sight, Stop, kind_of_link};
use super::locate::Aim;
use super::review::Subject;
use super::state::State;
use crate::boundary::{Concern, Kind, Risk};
use byleave_host::os::paths::open_without_links;
use byleave_sandbox::{FileCall, Location, NewEntry, OtherCall, Reply};
use rustix::fs::{self, Access, AtFlags, CWD, FileType};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

/// The error for a call that cannot succeed, unless the kernel would first find that the directory is closed to it.
fn unless_closed(entry: &Entry, error: Errno) -> Stop {
    let may_write = fs::accessat(&entry.directory, ".", Access::WRITE_OK, AtFlags::EACCESS);
    if entry.has_slash && error == Errno::ISDIR {
        error.into()
    } else {
        may_write.err().unwrap_or(error).into()
    }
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
            FileCall::Rename { to, .. } if self.boundary.for_reading.contains(&to.path) => {
                self.gate.note(&format!(
                    "in the sandbox, {} is a copy of the user's settings, which cannot be changed; \
                     make the setting in the project instead",
                    to.path.display()
                ));
                Err(Errno::ROFS.into())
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

    pub fn carry_out_other(
        &mut self,
        caller: &Caller<'_>,
        call: &OtherCall,
    ) -> Result<Reply, Stop> {
        match call {
            OtherCall::Connect { socket, address } => self.connect(caller, *socket, *address),
            OtherCall::ConnectToSocket { socket, at } => {
                self.connect_to_socket(caller, *socket, at)
            }
            OtherCall::NewWatcher { blocks, closes_on_exec } => {
                self.watchers.open(&self.link, *blocks, *closes_on_exec)
            }
            OtherCall::AddWatch { watcher, at, mask } => {
                self.watchers.add_watch(caller, *watcher, at, *mask)
            }
            OtherCall::RemoveWatch { watcher, watch } => {
                self.watchers.remove_watch(caller, *watcher, *watch)
            }
        }
    }

    fn make(&mut self, caller: &Caller<'_>, at: &Location, new: &NewEntry) -> Result<(), Stop> {
        let entry = caller.entry(at, Aim::Name)?;
        if entry.sight != Sight::Missing && (entry.found.is_some() || entry.sight == Sight::Covered)
        {
            return Err(if matches!(new, NewEntry::Socket(_)) {
                Errno::ADDRINUSE
            } else {
                Errno::EXIST
            }
            .into());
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
        let subject = Subject::of(&entry, kind, &doing);
        if let NewEntry::Link(target) = new
            && self.boundary.is_agents_state(&entry.path)
            && !self.boundary.agent.state.leaves_alone(&entry.path)
            && !self.boundary.agent.state.is_harmless_link(&entry.path, target)
        {
            let scope = self.boundary.agent.state.protector_of(&entry.path).unwrap_or(&entry.path);
            self.require(Concern { risk: Risk::Settings, scope: scope.to_owned() }, subject)?;
        }
        self.review_creation(&entry, subject)?;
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
            self.show(&entry, made.is_ok());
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
            self.review_worktree_record(subject)?;
        }
        self.keep(subject)?;
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        fs::unlinkat(&entry.directory, entry.spelled_name(), flags)?;
        self.show(entry, false);
        Ok(())
    }

    fn link(&mut self, caller: &Caller<'_>, from: &Location, to: &Location) -> Result<(), Stop> {
        // The kernel looks for the file first.
        let source = match caller.entry(from, Aim::File) {
            Ok(source) if source.found.is_none() => Err(Errno::NOENT.into()),
            source => source,
        };
        if let Err(Stop::Fail(error)) = source {
            return Err(error.into());
        }
        if matches!(source, Err(Stop::LeaveToKernel)) && !caller.locator().exists(from) {
            return Err(Stop::LeaveToKernel);
        }
        let to = caller.entry(to, Aim::Name)?;
        if let Some(file) = caller.locator().unnamed_file(from) {
            return self.hard_link(&caller.confirm(file)?, None, &to);
        }
        match source {
            Ok(from) => self.hard_link(from.existing()?, Some(&from), &to),
            // It is in the sandbox's own `/tmp` or cache, from where programs then copy it.
            Err(Stop::LeaveToKernel) if to.found.is_none() => Err(Errno::XDEV.into()),
            Err(stop) => Err(stop),
        }
    }

    fn check_access(&self, entry: &Entry, access: Access) -> Result<(), Stop> {
        let is_inside =
            self.boundary.root_of(&entry.path).is_some() || self.boundary.is_root(&entry.path);
        let is_inside =
            is_inside && !self.boundary.agent.state.seeming_read_only.contains(&entry.path);
        match &entry.found {
            Some(found) if is_inside && entry.sight != Sight::Missing => {
                Ok(fs::accessat(CWD, found.path(), access, AtFlags::EACCESS)?)
            }
            None if entry.sight == Sight::Same => Err(Errno::NOENT.into()),
            _ => Err(Stop::LeaveToKernel),
        }
    }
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
