//! Git writes a pointer in place, and `cp` a configuration, so the content is not known when the file is opened. The
//! command then gets a file in memory. What it has written there is judged before its next change, and copied in.

use super::entry::{Entry, Stop, is_same_file, read_small};
use super::review::Subject;
use super::state::{Draft, State};
use crate::boundary::{Concern, Kind};
use crate::git_layout::{COMMON_DIRECTORY, Role};
use byleave_host::os::paths::path_of_descriptor;
use byleave_host::os::program::file_in_memory;
use byleave_sandbox::ReadLease;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

/// Each holds three descriptors.
const MAX_DRAFTS: usize = 64;

/// Whether anyone has it open for writing. If that cannot be told, it is taken to be so.
pub fn is_being_written(file: File) -> bool {
    ReadLease::take(file).is_err()
}

impl State {
    /// The entry exists, and the command has no descriptor for it. Returns the command's descriptor for the draft.
    pub fn begin_draft(
        &mut self,
        entry: Entry,
        role: Role,
        flags: OFlags,
        is_new: bool,
    ) -> Result<OwnedFd, Stop> {
        if self.drafts.len() >= MAX_DRAFTS {
            return Err(Errno::NFILE.into());
        }
        let real = entry.existing()?;
        let memory = file_in_memory(&real.content().ok_or(Errno::ACCESS)?)?;
        let (path, unwanted) =
            (path_of_descriptor(&memory), OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
        let for_command =
            rustix::fs::open(&path, flags.difference(unwanted) | OFlags::CLOEXEC, Mode::empty())?;
        let in_memory = File::open(path)?;
        rustix::fs::fchmod(&memory, Mode::from_raw_mode(real.status.st_mode) | Mode::RUSR)?;
        if is_new && role == Role::CommonDirectory {
            // Git reads it back at once, and nothing else would be accepted.
            std::fs::write(real.path(), COMMON_DIRECTORY)?;
        }
        self.drafts.push(Draft { entry, role, in_memory, is_new });
        Ok(for_command)
    }

    /// Judges the drafts that the command has closed, or all of them once it has ended. Then it is too late to ask.
    pub fn settle_drafts(&mut self, has_ended: bool) -> Result<(), Stop> {
        let mut settled = Ok(());
        for draft in std::mem::take(&mut self.drafts) {
            let reopened = File::open(path_of_descriptor(&draft.in_memory));
            if !has_ended && reopened.is_ok_and(is_being_written) {
                self.drafts.push(draft);
                continue;
            }
            match self.install(&draft) {
                Ok(()) => {}
                Err(question @ Stop::Ask(_)) if !has_ended => {
                    settled = settled.and(Err(question));
                    self.drafts.push(draft);
                }
                Err(_) => self.discard(&draft),
            }
        }
        settled
    }

    fn install(&mut self, draft: &Draft) -> Result<(), Stop> {
        let (path, real) = (&draft.entry.path, draft.entry.existing()?);
        if !is_in_place(draft) {
            return Err(Errno::NOENT.into());
        }
        let old = if draft.is_new { Some(Vec::new()) } else { real.content() };
        let new = read_small(File::open(path_of_descriptor(&draft.in_memory))?);
        let (old, new) = old.zip(new).ok_or(Errno::FBIG)?;
        if old != new
            && !self.is_harmless(draft.role, path, path.parent().unwrap_or(path), &old, &new)
        {
            let doing = format!("write {}", path.display());
            let subject = Subject {
                lost: Some(real).filter(|_| !draft.is_new),
                ..Subject::new(path, Kind::File, &doing)
            };
            self.require_content(
                Concern { risk: draft.role.risk(), scope: path.clone() },
                subject,
                Some(&new),
            )?;
        }
        self.keep_if_possible(path);
        rustix::fs::chmod(real.path(), Mode::RUSR | Mode::WUSR)?;
        let mut file = File::create(real.path())?;
        file.set_permissions(draft.in_memory.metadata()?.permissions())?;
        Ok(file.write_all(&new)?)
    }

    fn discard(&self, draft: &Draft) {
        let entry = &draft.entry;
        if draft.is_new && is_in_place(draft) {
            let _ = rustix::fs::unlinkat(&entry.directory, entry.name(), AtFlags::empty());
        }
        self.gate.note(&format!(
            "what the command wrote to {0} was not saved, because it could make the user's {1} run a program \
             or go elsewhere. `byleave exec --write {0} -- …` asks the user for that file",
            entry.path.display(),
            if draft.role == Role::AgentSettings { "agent" } else { "git" }
        ));
    }
}

fn is_in_place(Draft { entry, .. }: &Draft) -> bool {
    let now = Entry::at(entry.path.clone()).ok().and_then(|now| now.found);
    now.zip(entry.found.as_ref()).is_some_and(|(now, real)| is_same_file(&now.status, &real.status))
}
