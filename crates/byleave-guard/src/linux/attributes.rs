//! Sets a file's length, permissions, owner, times or extended attributes.

use super::caller::Caller;
use super::entry::reopen;
use super::entry::{Entry, Stop};
use super::hard_links::Alters;
use super::review::Subject;
use super::state::State;
use super::thread::Thread;
use crate::boundary::Kind;
use byleave_sandbox::Attribute;
use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Uid};
use std::path::Path;

impl State {
    pub fn set(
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
