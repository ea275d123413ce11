//! Notes what stands at a path just before an action changes it, and what the action has left there.
//!
//! Content is copied only when it is about to be lost. Until then a file is known by its stamp, so that a rename or a
//! change of permissions costs the same for any size.

use super::built::{BuiltDirectories, MARKERS};
use super::disk::{self, Present};
use super::journal_file::{Record, Writer};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::checkpoint::{Turn, Version};
use byleave_core::settings::PathLists;
use byleave_core::text::OsText;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// So many new files are copied at once, for `diff` to show whatever happens to them. The others are copied when
/// something is about to lose them.
const MAX_NEW_FILES: usize = 500;
const MAX_NEW_FILE: u64 = 1 << 20;
/// Each takes memory.
const MAX_PATHS: usize = 1_000_000;

/// Whose changes a journal holds, and where.
#[derive(Clone)]
pub struct JournalSettings {
    /// byleave's own directory.
    pub state: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The directories that the action was given, none of which counts as a build's.
    pub roots: Vec<PathBuf>,
    /// An agent's own directories, whose changes are not a turn's.
    pub unrecorded: Vec<PathBuf>,
    pub lists: PathLists,
    pub turn: Turn,
    /// In bytes.
    pub quota: u64,
}

/// Why a file's content cannot be kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CannotKeep {
    /// The cause is this file's own.
    File(String),
    /// It holds for the files that follow too.
    AnyMore(String),
}

struct Touched {
    before: Option<Version>,
    /// What the action has left there. `None` while it may still be writing.
    after: Option<Option<Version>>,
    /// Someone else has changed it between two of the action's changes.
    shared: bool,
    /// It is a build's directory that has moved here.
    is_built: bool,
}

pub struct Journal {
    settings: JournalSettings,
    sensitive: SensitivePaths,
    writer: Writer,
    built: BuiltDirectories,
    touched: HashMap<OsString, Touched>,
    /// The paths that have no `after`.
    unsettled: Vec<PathBuf>,
    /// The stamps of the files that were there before, and whose content has not been copied.
    only_copies: HashSet<String>,
    /// By their identities, the files that could not be copied. Adding to one gives it another stamp.
    unkept: HashMap<String, CannotKeep>,
    /// How much more may be copied. `None` until something is.
    room: Option<u64>,
    is_incomplete: bool,
}

impl Journal {
    pub fn new(settings: JournalSettings) -> Self {
        let mut writer = Writer::new(&settings.state);
        let (workspace, turn) = (settings.workspace.clone().into(), settings.turn.clone());
        writer.push(&Record::Began { workspace, turn, quota: settings.quota });
        Self {
            sensitive: SensitivePaths::new(&settings.lists),
            built: BuiltDirectories::new(&settings.home, settings.roots.clone()),
            settings,
            writer,
            touched: HashMap::new(),
            unsettled: Vec::new(),
            only_copies: HashSet::new(),
            unkept: HashMap::new(),
            room: None,
            is_incomplete: false,
        }
    }

    /// Call before something is made where nothing is.
    pub fn note_creation(&mut self, path: &Path) {
        if self.records(path) && !self.built.is_inside_one(path) {
            self.note(path, None, false);
        }
        if MARKERS.iter().any(|marker| path.ends_with(marker)) {
            self.built.forget();
        }
    }

    /// Call before permissions are set.
    pub fn note_new_mode(&mut self, path: &Path, mode: u32) {
        // What is in a directory cannot be looked at once that is closed.
        if mode & 0o100 == 0 && !self.is_settled() && path.is_dir() {
            self.settle_unless(|inner, _| !inner.starts_with(path));
        }
        self.look_and_note(path, false);
    }

    /// Call before a file is written to, removed or replaced.
    pub fn keep(&mut self, path: &Path, is_secret: bool) -> Result<(), CannotKeep> {
        let Some(present) = self.look_and_note(path, is_secret) else { return Ok(()) };
        if self.is_incomplete && !self.touched.contains_key(path.as_os_str()) {
            return Err(CannotKeep::AnyMore(format!("the command has changed {MAX_PATHS} files")));
        }
        let Some(Version::Stamped { stamp, .. }) = present.version() else { return Ok(()) };
        let identity = disk::identity(&present.metadata);
        if self.only_copies.contains(&stamp) {
            let flush = |journal: &mut Self| {
                journal.writer.flush().map_err(|error| {
                    CannotKeep::AnyMore(format!("its journal cannot be written: {error}"))
                })
            };
            match self.copy(&present, &stamp).and_then(|()| flush(self)) {
                Ok(()) => _ = self.only_copies.remove(&stamp),
                Err(cause) => _ = self.unkept.insert(identity.clone(), cause),
            }
        }
        self.unkept.get(&identity).cloned().map_or(Ok(()), Err)
    }

    /// For a tool that may write these files, and make the directories above them. Returns a warning for any that
    /// cannot be kept.
    pub fn keep_all(&mut self, files: &[OsText]) -> Option<String> {
        let mut warning = None;
        for file in files {
            for missing in file.ancestors().skip(1).take_while(|it| it.symlink_metadata().is_err())
            {
                self.note_creation(missing);
            }
            if let Err(CannotKeep::File(why) | CannotKeep::AnyMore(why)) = self.keep(file, false) {
                warning = Some(format!("the change to {file} cannot be undone, because {why}"));
            }
        }
        warning
    }

    /// Call before a file's times are set, which gives it another stamp.
    pub fn note_new_times(&mut self, path: &Path) {
        if self.touched.contains_key(path.as_os_str()) {
            // At worst undo will say that it has not kept the file.
            let _ = self.keep(path, false);
        }
    }

    /// Whether what is moved to this path is out of the journal's sight from then on.
    pub fn is_out_of_sight(&mut self, path: &Path) -> bool {
        self.built.is_inside_one(path)
    }

    /// Call before a file or directory is renamed. Says whether to call this for what a directory holds too.
    pub fn note_move(
        &mut self,
        from: &Path,
        to: &Path,
        is_directory: bool,
        is_secret: bool,
    ) -> bool {
        if !self.records(from) {
            return false;
        }
        let is_built = is_directory && self.built.is_built(from);
        if is_built && !self.built.is_inside_one(from) {
            let present = Present::at(from).ok().flatten();
            self.note(from, present.map(|it| Version::Built(disk::identity(&it.metadata))), false);
        } else {
            self.look_and_note(from, is_secret);
        }
        if !self.built.is_inside_one(to) {
            self.note(to, disk::version_at(to).ok().flatten(), is_secret);
        }
        if let Some(touched) = self.touched.get_mut(to.as_os_str()) {
            touched.is_built = is_built;
        }
        is_directory && !is_built
    }

    /// Call after a directory has been renamed.
    pub fn follow_move(&mut self) {
        self.built.forget();
    }

    /// A workspace can lie in an agent's own directory, as its worktrees do.
    fn records(&self, path: &Path) -> bool {
        let JournalSettings { unrecorded, roots, .. } = &self.settings;
        let lies_in = |directories: &[PathBuf]| directories.iter().any(|it| path.starts_with(it));
        !lies_in(unrecorded) || lies_in(roots)
    }

    fn look_and_note(&mut self, path: &Path, is_secret: bool) -> Option<Present> {
        if !self.records(path) {
            return None;
        }
        let marked_at = self.built.marked_at(path);
        if marked_at.is_none() && self.built.is_inside_one(path) {
            return None;
        }
        let present = Present::at(path).ok()?;
        let file = present.as_ref().map(|it| &it.metadata);
        if let Some(directory) =
            file.filter(|it| it.is_dir() && marked_at.is_none() && self.built.is_built(path))
        {
            // So that undo can say that it does not bring this back.
            self.note(path, Some(Version::Built(disk::identity(directory))), false);
            return None;
        }
        // An environment's files may be older because they are links into a cache.
        let is_older = |marked_at| {
            file.is_some_and(|it| {
                it.is_file() && it.nlink() == 1 && it.created().is_ok_and(|born| born < marked_at)
            })
        };
        if marked_at.is_some_and(|time| !is_older(time)) {
            return None;
        }
        self.note(path, present.as_ref().and_then(Present::version), is_secret);
        present
    }

    fn note(&mut self, path: &Path, present: Option<Version>, is_secret: bool) {
        let mut shared = false;
        if let Some(touched) = self.touched.get_mut(path.as_os_str()) {
            let Some(left) = touched.after.take() else { return };
            if left == present
                || matches!(left, Some(Version::Built(_)))
                || matches!(present, Some(Version::Built(_)))
            {
                return self.unsettled.push(path.to_owned());
            }
            // From here on it is someone else's version that must not be lost.
            shared = true;
        }
        if self.touched.len() >= MAX_PATHS {
            self.is_incomplete = true;
            return;
        }
        if let Some(Version::Stamped { stamp, .. }) = &present {
            self.only_copies.insert(stamp.clone());
        }
        let is_secret = is_secret || self.sensitive.is_secret(path, Some(&self.settings.workspace));
        self.writer.push(&Record::Before {
            path: path.into(),
            version: present.clone(),
            is_secret,
        });
        let touched = Touched { before: present, after: None, shared, is_built: false };
        self.touched.insert(path.into(), touched);
        self.unsettled.push(path.to_owned());
    }

    fn copy(&mut self, file: &Present, stamp: &str) -> Result<(), CannotKeep> {
        let JournalSettings { state, quota, .. } = &self.settings;
        let room = self.room.get_or_insert_with(|| disk::room(state, *quota));
        let size = file.metadata.len();
        if size > disk::MAX_FILE {
            return Err(CannotKeep::File(format!(
                "it is larger than {} MiB",
                disk::MAX_FILE >> 20
            )));
        }
        if size > *room {
            let cause =
                "there is no more room within `checkpoints_mib` under [limits], or on the disk";
            return Err(CannotKeep::AnyMore(cause.into()));
        }
        let content = file.content_to_keep(disk::MAX_FILE);
        let content =
            content.map_err(|error| CannotKeep::File(format!("it cannot be read: {error}")))?;
        *room = room.saturating_sub(content.len() as u64);
        self.writer.push_content(stamp, &content);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.touched.is_empty()
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    pub fn has_seen_a_change(&self) -> bool {
        self.touched
            .iter()
            .any(|(path, it)| disk::version_at(Path::new(path)).is_ok_and(|now| now != it.before))
    }

    /// Notes what the action has left in the files that it has done with. What happens to those from now on is someone
    /// else's doing.
    pub fn settle(&mut self, is_being_written: impl Fn(File) -> bool) {
        self.settle_unless(|_, present| {
            present.is_some_and(|it| it.open().is_ok_and(&is_being_written))
        });
        let _ = self.writer.flush();
        self.writer.touch();
    }

    fn settle_unless(&mut self, is_busy: impl Fn(&Path, Option<&Present>) -> bool) {
        for path in std::mem::take(&mut self.unsettled) {
            // A directory on the way may have been closed, and may be opened again.
            let Some(present) = Present::at(&path).ok().filter(|it| !is_busy(&path, it.as_ref()))
            else {
                self.unsettled.push(path);
                continue;
            };
            let Some(touched) = self.touched.get_mut(path.as_os_str()) else { continue };
            let version = match present {
                Some(it) if touched.is_built && it.metadata.is_dir() => {
                    Some(Version::Built(disk::identity(&it.metadata)))
                }
                // The build has made it again, or it has never gone.
                Some(it)
                    if matches!(touched.before, Some(Version::Built(_)))
                        && it.metadata.is_dir() =>
                {
                    touched.before.clone()
                }
                present => present.and_then(|it| it.version()),
            };
            touched.after = Some(version.clone());
            self.writer.push(&Record::After { path: path.into(), version, shared: touched.shared });
        }
    }

    /// Hands the journal over to the broker. Returns what to tell the user if it lacks something.
    pub fn finish(mut self) -> Option<String> {
        self.settle_unless(|_, _| false);
        let touched = std::mem::take(&mut self.touched);
        if !self.writer.has_written()
            && touched.values().all(|it| it.after == Some(it.before.clone()))
        {
            return None;
        }
        self.built.forget();
        let mut new_files = 0;
        for (path, Touched { before, after, is_built, .. }) in touched {
            let path = PathBuf::from(path);
            let Some(Some(after)) = after else { continue };
            let is_directory = matches!(after, Version::Directory { .. });
            let has_become_built = if is_directory {
                self.built.is_built(&path)
            } else {
                self.built.is_inside_one(&path)
            };
            if before.is_none() && has_become_built && !is_built {
                self.writer.push(&Record::After {
                    path: path.into(),
                    version: None,
                    shared: false,
                });
            } else if let Version::Stamped { stamp, size, .. } = &after {
                let is_new = before.is_none() || self.only_copies.contains(stamp);
                new_files += usize::from(is_new);
                if !is_new || (new_files <= MAX_NEW_FILES && *size <= MAX_NEW_FILE) {
                    self.copy_if_unchanged(&path, &after, stamp);
                }
            }
        }
        let cause = match self.writer.flush() {
            Err(error) => format!("its journal cannot be written: {error}"),
            Ok(()) if self.is_incomplete => format!("it has changed over {MAX_PATHS} files"),
            Ok(()) => return None,
        };
        Some(format!("not all of this work can be undone, because {cause}"))
    }

    /// Without the copy, the file is still known by its stamp.
    fn copy_if_unchanged(&mut self, path: &Path, left: &Version, stamp: &str) {
        if let Ok(Some(present)) = Present::at(path)
            && present.version().as_ref() == Some(left)
        {
            let _ = self.copy(&present, stamp);
        }
    }
}
