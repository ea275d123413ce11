//! The identities of the secrets that sandboxes have hidden.
//!
//! A command cannot read a hidden file, but it can rename the directory above it or add its name to git's index.
//! Knowing the file itself keeps it hidden from the next command. No mark is dropped for being old, since a file that
//! is gone cannot be told from one that was moved.

use byleave_core::{Context, Result};
use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::UNIX_EPOCH;

/// All workspaces share this, so no file of theirs is looked at while it is locked.
#[derive(Default)]
pub struct KnownSecrets {
    file: Option<PathBuf>,
    marks: RwLock<Marks>,
}

#[derive(Default)]
struct Marks {
    all: HashSet<String>,
    inodes: HashSet<u64>,
}

impl Marks {
    fn apply(&mut self, line: &str) {
        if let Some(mark) = line.strip_prefix('-') {
            self.all.remove(mark);
            return;
        }
        if let Some(inode) = line.split(' ').next().and_then(|inode| inode.parse().ok()) {
            self.inodes.insert(inode);
        }
        self.all.insert(line.to_owned());
    }
}

/// The time of birth tells a file from a later one that reuses its inode. Without one, the last change has to do.
fn identity(path: &Path) -> Option<String> {
    let file = path.symlink_metadata().ok()?;
    let born = file.created().or_else(|_| file.modified()).ok()?;
    let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
    Some(format!("{} {}", file.ino(), born.as_nanos()))
}

fn login_mark(path: &Path) -> Option<String> {
    identity(path).map(|identity| format!("{identity} login"))
}

fn place(path: &Path) -> String {
    format!("path {}", byleave_core::text::digest(path.as_os_str().as_encoded_bytes()))
}

fn identity_and_place(path: &Path) -> Vec<String> {
    identity(path).into_iter().chain([place(path)]).collect()
}

/// What to remember of a file.
#[derive(Clone, Copy)]
pub enum Remember {
    FileAndPath,
    /// The file is then no secret once nothing else hides it.
    PathOnly,
}

impl KnownSecrets {
    /// They last in a file, one mark to a line. A line that starts with `-` takes a mark back.
    pub fn kept_in(file: PathBuf) -> Result<Self> {
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            text => text.doing(format_args!("read {}", file.display()))?,
        };
        let mut marks = Marks::default();
        for line in text.lines() {
            marks.apply(line);
        }
        Ok(Self { file: Some(file), marks: marks.into() })
    }

    fn marks(&self) -> RwLockReadGuard<'_, Marks> {
        self.marks.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn may_know(&self, inode: u64) -> bool {
        self.marks().inodes.contains(&inode)
    }

    pub fn knows(&self, path: &Path) -> bool {
        identity(path).is_some_and(|identity| self.marks().all.contains(&identity))
    }

    /// Whether this file, or one that it has replaced, was hidden.
    pub fn was_hidden(&self, path: &Path) -> bool {
        identity_and_place(path).iter().any(|mark| self.marks().all.contains(mark))
    }

    /// Whether this file was one of git's configurations with a login in it. A command can make its directory look like
    /// any other.
    pub fn had_login(&self, path: &Path) -> bool {
        login_mark(path).is_some_and(|mark| self.marks().all.contains(&mark))
    }

    pub fn note_login(&self, path: &Path) -> Result<()> {
        let new = login_mark(path).filter(|mark| !self.marks().all.contains(mark));
        new.map_or(Ok(()), |mark| self.append(&mark))
    }

    pub fn set_hidden(&self, path: &Path, what: Remember, is_hidden: bool) -> Result<()> {
        let marks = match what {
            Remember::FileAndPath => identity_and_place(path),
            Remember::PathOnly => vec![place(path)],
        };
        for mark in marks {
            if self.marks().all.contains(&mark) != is_hidden {
                self.append(&if is_hidden { mark } else { format!("-{mark}") })?;
            }
        }
        Ok(())
    }

    fn append(&self, line: &str) -> Result<()> {
        if let Some(path) = &self.file {
            // One appending write is never mixed with another, so it needs no lock.
            let file = File::options().create(true).append(true).open(path);
            file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
                .doing(format_args!("write {}", path.display()))?;
        }
        self.marks.write().unwrap_or_else(PoisonError::into_inner).apply(line);
        Ok(())
    }
}
