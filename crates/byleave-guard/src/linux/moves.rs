//! Renames and hard links, which change what a path means: both ends are judged, and all that a directory holds.

use super::entry::{Entry, Held, Sight, Stop, is_same_file, kind_of, walk};
use super::review::{Subject, has_entry};
use super::state::State;
use crate::boundary::{Concern, Kind};
use crate::git_layout::{self, Role};
use byleave_host::os::confinement::NOTICE;
use rustix::fs::{AtFlags, CWD, RenameFlags};
use rustix::io::Errno;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

/// Where an entry of a directory is, or will be, when that has moved.
fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    byleave_host::path::rebase(path, from, to).unwrap_or_else(|| path.to_owned())
}

/// Whether the kernel would refuse to put the one in the other's place. Then nobody has to be asked.
fn cannot_replace(source: &Held, to: &Entry) -> Option<Errno> {
    let replaced = to.found.as_ref()?;
    match (source.file_type().is_dir(), replaced.file_type().is_dir()) {
        (true, false) => Some(Errno::NOTDIR),
        (false, true) => Some(Errno::ISDIR),
        _ => None,
    }
}

/// As after `sed -i` on a hidden file.
fn is_made_from_notice(content: &[u8]) -> bool {
    String::from_utf8_lossy(content).lines().any(|line| NOTICE.lines().any(|notice| line == notice))
}

impl State {
    pub fn rename(&mut self, mut from: Entry, to: Entry, flags: RenameFlags) -> Result<(), Stop> {
        self.require_in_sight(&from)?;
        self.require_same_side(&from.path, &to.path)?;
        let replaces_redacted =
            self.boundary.redacted.contains(&to.path) && self.boundary.root_of(&to.path).is_some();
        if flags.is_empty() && from.is_seen() && replaces_redacted {
            return self.replace_redacted(&from, &to);
        }
        let (source, is_exchange) = (from.existing()?, flags == RenameFlags::EXCHANGE);
        let (kind, has_other_names) = (source.kind(), source.status.st_nlink > 1);
        let changes_nothing = (to.found.is_some() && flags == RenameFlags::NOREPLACE)
            || (to.found.is_none() && is_exchange)
            || to.found.as_ref().is_some_and(|it| is_same_file(&it.status, &source.status))
            || (!is_exchange && cannot_replace(source, &to).is_some())
            || to.path.starts_with(&from.path)
            || from.path.starts_with(&to.path);
        let is_inside =
            [&from, &to].iter().all(|it| it.is_seen() && self.boundary.root_of(&it.path).is_some());
        if changes_nothing && is_inside {
            return refuse_rename(&from, &to, flags);
        }

        let content = self.review_move(&from, &to, is_exchange)?;
        if is_exchange {
            self.require_in_sight(&to)?;
            self.review_move(&to, &from, is_exchange)?;
        } else if let Some(replaced) = &to.found {
            self.keep(Subject::of(
                &to,
                replaced.kind(),
                &format!("replace {}", to.path.display()),
            ))?;
        }
        self.note_move(&from, &to)?;
        if is_exchange {
            self.note_move(&to, &from)?;
        }
        if let Some(content) = content {
            self.keep_if_possible(&from.path);
            from.replace_with(content.as_slice())?;
        }
        rustix::fs::renameat_with(
            &from.directory,
            from.spelled_name(),
            &to.directory,
            to.spelled_name(),
            flags,
        )?;

        self.links.is_complete &= !has_other_names && !is_exchange;
        if kind == Kind::Directory || is_exchange {
            self.boundary.follow_move(&from.path, &to.path);
            if let Some(journal) = &mut self.journal {
                journal.follow_move();
            }
        }
        self.show(&from, to.is_seen());
        self.show(&to, from.is_seen());
        Ok(())
    }

    /// Links and hard links must not reach an agent's state unjudged. Programs copy a file that they cannot move.
    fn require_same_side(&self, from: &Path, to: &Path) -> Result<(), Stop> {
        let is_same = self.boundary.is_agents_state(from) == self.boundary.is_agents_state(to);
        if is_same { Ok(()) } else { Err(Errno::XDEV.into()) }
    }

    /// Returns the content that has been judged, if only that may arrive.
    fn review_move(
        &mut self,
        from: &Entry,
        to: &Entry,
        is_exchange: bool,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let source = from.existing()?;
        let doing = format!("move {} to {}", from.path.display(), to.path.display());
        let leaving = Subject::of(from, source.kind(), &doing);
        let arriving = Subject { lost: to.found.as_ref(), ..Subject::of(to, leaving.kind, &doing) };
        if arriving.is_hidden && source.content().is_some_and(|it| is_made_from_notice(&it)) {
            self.gate.note(&format!(
                "{0} is a secret, so the command has read only a notice in its place, and was not allowed to save that \
                 over it. `byleave exec --write {0} -- …` asks the user for the real file",
                to.path.display()
            ));
            return Err(Errno::ACCESS.into());
        }
        self.review_reach(from, leaving)?;
        self.review_reach(to, arriving)?;
        self.review_departure(leaving)?;
        let has = |directory: &Path, name: &str| {
            has_entry(&rebase(directory, &to.path, &from.path), name)
        };
        if leaving.kind == Kind::Directory {
            self.review_content_of(from, to, &doing, &has)?;
        }

        let (role, settings) = match self.role_among_settings(arriving) {
            Some(role) => (Some(role), None),
            None => (self.review_git_arrival(arriving, &has)?, self.settings_concern(arriving)),
        };
        if role.is_none() && settings.is_none() {
            // What it replaces may be one of git's, of another kind.
            let Some(replaced) = to.found.as_ref().filter(|it| it.kind() != Kind::Directory) else {
                return Ok(None);
            };
            return self
                .review_departure(Subject { kind: replaced.kind(), ..arriving })
                .map(|()| None);
        }
        let is_secret = leaving.is_hidden || self.boundary.secret_holding(&from.path).is_some();
        let new = if is_exchange || is_secret { None } else { source.content() };
        let mut is_pinned = false;
        let mut concerns = Vec::from_iter(settings);
        if let Some(role) = role {
            let old = to.found.as_ref().map_or(Some(Vec::new()), Held::content);
            let git_directory = to.path.parent().unwrap_or(&to.path);
            is_pinned = old.zip(new.as_ref()).is_some_and(|(old, new)| {
                self.is_harmless(role, &to.path, git_directory, &old, new)
            });
            concerns.extend(
                (!is_pinned).then(|| Concern { risk: role.risk(), scope: to.path.clone() }),
            );
        }
        // A yes for exact content is spent when it is looked at, so only the last question can be one.
        if let Some(last) = concerns.pop() {
            concerns.into_iter().try_for_each(|concern| self.require(concern, arriving))?;
            is_pinned |= self.require_content(last, arriving, new.as_deref())?;
        }
        Ok(new.filter(|_| is_pinned))
    }

    fn review_content_of(
        &mut self,
        from: &Entry,
        to: &Entry,
        doing: &str,
        has: git_layout::Has<'_>,
    ) -> Result<(), Stop> {
        // The mount that hides a secret moves with it only within one root.
        let loses_covers =
            !from.is_seen() || self.boundary.root_of(&from.path) != self.boundary.root_of(&to.path);
        let moves_settings = [from, to].iter().any(|it| self.boundary.leads_to_settings(&it.path));
        let is_part_of_git = [from, to].iter().any(|it| it.path.iter().any(|name| name == ".git"));
        let walked = walk(&from.path, &mut |entry| {
            let (now, kind) = (entry.path(), kind_of(entry)?);
            let then = rebase(&now, &from.path, &to.path);
            let (leaving, arriving) =
                (Subject::new(&now, kind, doing), Subject::new(&then, kind, doing));
            // Another job may have moved it since this one began.
            let is_hidden = self.boundary.secret_holding(&now).is_some()
                || self.boundary.redacted.contains(&now)
                || self.secret_inodes.contains(&entry.ino());
            let is_uncovered =
                loses_covers && (is_hidden || self.boundary.sensitive.names_secret(&now));
            if is_uncovered || self.boundary.is_byleaves(&now) || self.boundary.is_denied(&now) {
                self.review_path(leaving, is_uncovered)?;
            }
            if self.boundary.is_byleaves(&then) {
                self.review_path(arriving, false)?;
            }
            if moves_settings || self.boundary.move_changes_settings(&now, &then, kind) {
                self.review_settings(leaving)?;
                self.review_settings(arriving)?;
            }
            let role = |path, has| git_layout::role(path, kind, has).map(|(role, _)| role);
            // These two hold relative paths, which lead elsewhere from another place.
            let leads_elsewhere = match role(&then, has) {
                Some(Role::Dangerous) => {
                    now.file_name().is_some_and(|it| it.eq_ignore_ascii_case("commondir"))
                }
                Some(Role::Config) => is_part_of_git,
                _ => false,
            };
            if leads_elsewhere || role(&now, &has_entry) != role(&then, has) {
                self.review_git_departure(leaving)?;
                self.review_adoption(&now, &then, kind, has)?;
            }
            if self.links.names.contains_key(&entry.ino()) {
                self.links.is_complete = false;
            }
            if kind == Kind::Directory && now.read_dir().is_err() {
                return self.review_closed_directory(&then, doing).map(|()| false);
            }
            Ok(true)
        });
        match walked {
            Err(Stop::Fail(Errno::ACCESS)) if from.path.read_dir().is_err() => {
                self.review_closed_directory(&to.path, doing)
            }
            walked => walked,
        }
    }

    /// It may hold anything.
    fn review_closed_directory(&self, then: &Path, doing: &str) -> Result<(), Stop> {
        let doing = format!("{doing}, although {} cannot be looked into", then.display());
        let subject = Subject::new(then, Kind::Directory, &doing);
        self.require_git(then, subject)
    }

    fn note_move(&mut self, from: &Entry, to: &Entry) -> Result<(), Stop> {
        let mut note = |now: &Path, kind: Kind| -> Result<bool, Stop> {
            let then = rebase(now, &from.path, &to.path);
            if self.journal.as_mut().is_some_and(|journal| journal.is_out_of_sight(&then)) {
                self.keep(Subject::new(
                    now,
                    kind,
                    &format!("move {} among a build's files", now.display()),
                ))?;
            }
            let is_secret = self.boundary.secret_holding(now).is_some();
            let journal = self.journal.as_mut();
            let looks_inside = journal
                .is_some_and(|it| it.note_move(now, &then, kind == Kind::Directory, is_secret));
            Ok(looks_inside && now.read_dir().is_ok())
        };
        if note(&from.path, from.existing()?.kind())? {
            walk(&from.path, &mut |entry| note(&entry.path(), kind_of(entry)?))?;
        }
        Ok(())
    }

    /// `from` is `None` for a file that has no name yet.
    pub fn hard_link(&mut self, file: &Held, from: Option<&Entry>, to: &Entry) -> Result<(), Stop> {
        if to.sight != Sight::Missing && to.found.is_some() {
            return Err(Errno::EXIST.into());
        }
        let source = from.map_or("a new file".into(), |from| from.path.display().to_string());
        let doing = format!("give {source} the further name {}", to.path.display());
        let arriving = Subject::of(to, file.kind(), &doing);
        if let Some(from) = from {
            self.require_in_sight(from)?;
            // Programs copy a file when it is on another file system.
            self.boundary.root_of(&from.path).ok_or(Errno::XDEV)?;
            self.require_same_side(&from.path, &to.path)?;
            self.review_reach(from, Subject::of(from, file.kind(), &doing))?;
        }
        match self.review_reach(to, arriving) {
            Err(Stop::LeaveToKernel) => return Err(Errno::XDEV.into()),
            reviewed => reviewed?,
        }
        self.review_settings(arriving)?;
        if self.review_git_arrival(arriving, &has_entry)?.is_some() {
            self.require_git(&to.path, arriving)?;
        }
        if let Some(journal) = self.journal.as_mut().filter(|_| to.found.is_none()) {
            journal.note_creation(&to.path);
        }
        rustix::fs::linkat(
            CWD,
            file.path(),
            &to.directory,
            to.spelled_name(),
            AtFlags::SYMLINK_FOLLOW,
        )?;
        if let Some(from) = from {
            self.note_hard_link(&file.status, [&from.path, &to.path]);
        }
        self.show(to, true);
        Ok(())
    }

    /// Brings the sandbox's view of an entry outside it up to date.
    pub fn show(&self, entry: &Entry, with_content: bool) {
        if entry.sight == Sight::Same || !self.boundary.is_approved_outside(&entry.path) {
            return;
        }
        self.gate.will_show(&entry.path);
        if let Err(error) = self.link.show(&entry.path, with_content) {
            self.gate.note(&format!("the change was made, but the command cannot see it: {error}"));
        }
    }
}

/// Gives the kernel's own answer to a rename that can change nothing, without letting it try.
fn refuse_rename(from: &Entry, to: &Entry, flags: RenameFlags) -> Result<(), Stop> {
    let source = from.existing()?;
    let is_directory = source.file_type().is_dir();
    let error = match &to.found {
        Some(_) if flags == RenameFlags::NOREPLACE => Errno::EXIST,
        None if flags == RenameFlags::EXCHANGE => Errno::NOENT,
        _ if to.path != from.path && to.path.starts_with(&from.path) => Errno::INVAL,
        _ if to.path != from.path && from.path.starts_with(&to.path) => {
            if flags == RenameFlags::EXCHANGE { Errno::INVAL } else { Errno::NOTEMPTY }
        }
        _ if !is_directory && (from.has_slash || to.has_slash) => Errno::NOTDIR,
        Some(found) if is_same_file(&found.status, &source.status) => return Ok(()),
        _ => {
            for directory in [&from.directory, &to.directory] {
                rustix::fs::accessat(
                    directory,
                    ".",
                    rustix::fs::Access::WRITE_OK,
                    AtFlags::EACCESS,
                )?;
            }
            cannot_replace(source, to).unwrap_or(Errno::INVAL)
        }
    };
    Err(error.into())
}
