//! The identities of the secrets that sandboxes have hidden.
//!
//! A command cannot read a hidden file, but it can rename the directory above it or add its name to git's index.
//! Knowing the file itself keeps it hidden from the next command.

use byleave_core::{Context, Result};
use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct KnownSecrets {
    file: Option<PathBuf>,
    identities: HashSet<String>,
    inodes: HashSet<u64>,
}

/// The time of birth tells a file from a later one that reuses its inode. Without one, the last change has to do.
fn identity(path: &Path) -> Option<String> {
    let file = path.symlink_metadata().ok()?;
    let born = file
        .created()
        .or_else(|_| file.modified())
        .ok()?
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap_or_default();
    Some(format!("{} {}", file.ino(), born.as_nanos()))
}

fn place(path: &Path) -> String {
    format!("path {}", byleave_core::text::digest(path.as_os_str().as_encoded_bytes()))
}

fn marks(path: &Path) -> impl Iterator<Item = String> {
    identity(path).into_iter().chain([place(path)])
}

impl KnownSecrets {
    /// A memory that lasts in a file, one mark to a line. A line that starts with `-` takes a mark back.
    pub fn kept_in(file: PathBuf) -> Result<Self> {
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            text => text.doing(format_args!("read {}", file.display()))?,
        };
        let mut memory = Self { file: Some(file), ..Self::default() };
        text.lines().for_each(|line| memory.apply(line));
        Ok(memory)
    }

    pub(super) fn may_know(&self, inode: u64) -> bool {
        self.inodes.contains(&inode)
    }

    pub(super) fn knows(&self, path: &Path) -> bool {
        identity(path).is_some_and(|identity| self.identities.contains(&identity))
    }

    /// Whether this file, or one that it has replaced, was hidden.
    pub(super) fn was_hidden(&self, path: &Path) -> bool {
        marks(path).any(|mark| self.identities.contains(&mark))
    }

    pub(super) fn set_hidden(&mut self, path: &Path, is_hidden: bool) -> Result<()> {
        self.set(marks(path), is_hidden)
    }

    /// Remembers only the path, so that the file is no secret once nothing else hides it.
    pub(super) fn set_place_hidden(&mut self, path: &Path, is_hidden: bool) -> Result<()> {
        self.set([place(path)].into_iter(), is_hidden)
    }

    fn set(&mut self, marks: impl Iterator<Item = String>, is_hidden: bool) -> Result<()> {
        let changed: Vec<String> =
            marks.filter(|mark| self.identities.contains(mark) != is_hidden).collect();
        for line in
            changed.into_iter().map(|mark| if is_hidden { mark } else { format!("-{mark}") })
        {
            if let Some(file) = &self.file {
                let appended = std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(file)
                    .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
                appended.doing(format_args!("write {}", file.display()))?;
            }
            self.apply(&line);
        }
        Ok(())
    }

    fn apply(&mut self, line: &str) {
        match line.strip_prefix('-') {
            Some(mark) => _ = self.identities.remove(mark),
            None => {
                self.inodes
                    .extend(line.split(' ').next().and_then(|inode| inode.parse::<u64>().ok()));
                self.identities.insert(line.to_owned());
            }
        }
    }
}
