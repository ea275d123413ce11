//! Writing to a file with several names changes it under each of them, and one may be protected or lie outside.

use super::entry::{Entry, Stop, is_same_file, walk};
use super::review::{Subject, has_entry};
use super::state::State;
use crate::git_layout::{self, Role};
use rustix::fs::Stat;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alters {
    Content,
    Attributes,
}

impl State {
    /// Returns the names under which the file will change.
    pub fn review_all_names(
        &mut self,
        entry: &mut Entry,
        subject: Subject<'_>,
        alters: Alters,
    ) -> Result<Vec<PathBuf>, Stop> {
        let review = |state: &Self, subject: Subject<'_>| {
            if alters == Alters::Content || state.role_among_settings(subject).is_none() {
                state.review_settings(subject)?;
            }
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

    /// The file's other names, to be judged too. If some are out of reach, the entry gets a copy of its own instead.
    fn other_names(&mut self, entry: &mut Entry) -> Result<Vec<PathBuf>, Stop> {
        let file = entry.existing()?;
        let was_approved_alone = self.boundary.is_root(&entry.path);
        if file.status.st_nlink < 2 || file.file_type().is_dir() || was_approved_alone {
            return Ok(Vec::new());
        }
        let status = file.status;
        if self.known_names(&status).is_none() && !self.links.is_complete {
            self.search_for_links();
        }
        if let Some(names) = self.known_names(&status) {
            return Ok(names.into_iter().filter(|name| *name != entry.path).collect());
        }
        if !file.file_type().is_file() {
            return Err(Stop::LeaveToKernel);
        }
        let original = File::open(file.path())?;
        self.keep_if_possible(&entry.path);
        entry.replace_with(original)?;
        if !std::mem::replace(&mut self.links.has_told, true) {
            self.gate.note(&format!(
                "{} was a hard link to a file outside the workspace. It is now a copy, and the file outside is unchanged",
                entry.path.display()
            ));
        }
        Ok(Vec::new())
    }

    pub fn note_hard_link(&mut self, status: &Stat, names: [&Path; 2]) {
        self.links.names.entry(status.st_ino).or_default().extend(names.map(Path::to_owned));
    }

    /// `None` unless they are all of its names.
    fn known_names(&mut self, status: &Stat) -> Option<Vec<PathBuf>> {
        let names = self.links.names.get_mut(&status.st_ino)?;
        // A directory that is mounted twice shows one name at two paths.
        let mut distinct = HashSet::new();
        names.retain(|name| {
            let Ok(entry) = Entry::at(name.clone()) else { return false };
            let Ok(directory) = rustix::fs::fstat(&entry.directory) else { return false };
            let key = (directory.st_ino, entry.name().to_owned());
            entry.found.is_some_and(|it| is_same_file(&it.status, status)) && distinct.insert(key)
        });
        (names.len() == status.st_nlink as usize).then(|| names.clone())
    }

    /// What cannot be listed counts as out of reach.
    fn search_for_links(&mut self) {
        let mut all: HashMap<u64, Vec<PathBuf>> = HashMap::new();
        for root in self.boundary.writable() {
            let _ = walk(root, &mut |entry| {
                all.entry(entry.ino()).or_default().push(entry.path());
                Ok(entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && entry.path().read_dir().is_ok())
            });
        }
        all.retain(|_, names| names.len() > 1);
        (self.links.names, self.links.is_complete) = (all, true);
    }
}
