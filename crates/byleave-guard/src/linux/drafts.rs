//! Git writes a pointer in place, and `cp` a configuration, so the content is not known when the file is opened. The
//! command then gets a file in memory. What it has written there is judged before its next change, and copied in.

use super::entry::{Entry, Stop, is_same_file, read_small};
use super::state::{Draft, State};
use crate::git_layout::{COMMON_DIRECTORY, Role};
use byleave_host::os::paths::path_of_descriptor;
use byleave_host::os::program::file_in_memory;
use byleave_sandbox::ReadLease;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Write};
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

    /// Judges the drafts that the command has closed, or all of them once it has ended.
    pub fn settle_drafts(&mut self, has_ended: bool) {
        for draft in std::mem::take(&mut self.drafts) {
            let reopened = File::open(path_of_descriptor(&draft.in_memory));
            if !has_ended && reopened.is_ok_and(is_being_written) {
                self.drafts.push(draft);
            } else if let Err(cause) = self.install(&draft) {
                let path = draft.entry.path.display();
                self.gate.note(&format!(
                    "what the command wrote to {path} was not saved, because {cause}. \
                     `byleave exec --write {path} -- …` asks the user for that file"
                ));
            }
        }
    }

    fn install(&mut self, Draft { entry, role, in_memory, is_new }: &Draft) -> io::Result<()> {
        let (path, real) = (&entry.path, entry.existing()?);
        if !Entry::at(path.clone())?
            .found
            .is_some_and(|now| is_same_file(&now.status, &real.status))
        {
            return Err(io::Error::other("the file was moved or removed first"));
        }
        let old = if *is_new { Some(Vec::new()) } else { real.content() };
        let git_directory = path.parent().unwrap_or(path);
        let is_harmless = |(old, new): &(Vec<u8>, Vec<u8>)| {
            self.is_harmless(*role, path, git_directory, old, new)
        };
        let Some((_, new)) =
            old.zip(read_small(in_memory)).filter(|it| it.0 == it.1 || is_harmless(it))
        else {
            if *is_new {
                rustix::fs::unlinkat(&entry.directory, entry.name(), AtFlags::empty())?;
            }
            return Err(io::Error::other(
                "it could make the user's git run a program or go elsewhere",
            ));
        };
        self.keep_if_possible(path);
        rustix::fs::chmod(real.path(), Mode::RUSR | Mode::WUSR)?;
        let mut file = File::create(real.path())?;
        file.set_permissions(in_memory.metadata()?.permissions())?;
        file.write_all(&new)
    }
}
