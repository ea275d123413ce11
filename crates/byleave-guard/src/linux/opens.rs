//! Opens a file for the command to write to.

use super::caller::Caller;
use super::entry::reopen;
use super::entry::{Entry, Sight, Stop};
use super::hard_links::Alters;
use super::locate::{Aim, Locator};
use super::review::{Subject, has_entry};
use super::state::State;
use crate::boundary::Kind;
use crate::git_layout::{self, Role};
use byleave_sandbox::{Location, Reply};
use rustix::fs::{self, Access, AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use std::os::fd::OwnedFd;

const EXECUTABLE: Mode = Mode::XUSR.union(Mode::XGRP).union(Mode::XOTH);

fn opened(file: OwnedFd, flags: OFlags, mode: Mode) -> Reply {
    Reply::Opened {
        file,
        closes_on_exec: flags.contains(OFlags::CLOEXEC),
        is_executable: mode.intersects(EXECUTABLE),
    }
}

impl State {
    pub fn open(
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
            None => Err(Errno::NOENT.into()),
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
        self.show(&entry, true);
        match role {
            Some(role) => Ok(opened(
                self.begin_draft(Entry::at(entry.path)?, role, flags, true)?,
                flags,
                mode,
            )),
            None => Ok(opened(file, flags, mode)),
        }
    }

    fn open_existing(&mut self, mut entry: Entry, flags: OFlags) -> Result<Reply, Stop> {
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let changes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        if is_exclusive && entry.sight != Sight::Missing {
            return Err(Errno::EXIST.into());
        }
        // A pipe or a device can be written to on a read-only mount.
        if entry.existing()?.kind() != Kind::File || (!changes && !is_exclusive) {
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
        if let Some(role) = self.role_among_settings(subject) {
            return Ok(opened(self.begin_draft(entry, role, flags, false)?, flags, mode));
        }
        if let Some((role @ (Role::Pointer | Role::CommonDirectory), _)) =
            git_layout::role(&path, Kind::File, &has_entry)
            && file.status.st_nlink == 1
            && !self.belongs_to_root(&path)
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
        self.show(&entry, true);
        Ok(opened(file, flags, mode))
    }
}
