//! The identities of the secrets that sandboxes have hidden.
//!
//! A command cannot read a hidden file, but it can rename the directory above it or add its name to git's index.
//! Knowing the file itself keeps it hidden from the next command.

use byleave_core::{Doing, Result};
use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Memory {
    file: Option<PathBuf>,
    identities: HashSet<String>,
    inodes: HashSet<u64>,
}

/// The time of birth tells a file from a later one that reuses its inode. Without one, the last change has to do.
fn identity(path: &Path) -> Option<(u64, String)> {
    let file = path.symlink_metadata().ok()?;
    let born = file
        .created()
        .or_else(|_| file.modified())
        .ok()?
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap_or_default();
    Some((file.ino(), format!("{} {}", file.ino(), born.as_nanos())))
}

impl Memory {
    /// A memory that lasts in a file, one identity to a line.
    pub fn kept_in(file: PathBuf) -> Result<Self> {
        let text = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            text => text.doing(format_args!("read {}", file.display()))?,
        };
        let inodes = text.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect();
        Ok(Self { file: Some(file), identities: text.lines().map(str::to_owned).collect(), inodes })
    }

    pub(super) fn may_know(&self, inode: u64) -> bool {
        self.inodes.contains(&inode)
    }

    pub(super) fn knows(&self, path: &Path) -> bool {
        identity(path).is_some_and(|(_, identity)| self.identities.contains(&identity))
    }

    pub(super) fn remember(&mut self, path: &Path) -> Result<()> {
        let Some((inode, identity)) =
            identity(path).filter(|(_, identity)| !self.identities.contains(identity))
        else {
            return Ok(());
        };
        if let Some(file) = &self.file {
            let appended = std::fs::File::options()
                .create(true)
                .append(true)
                .open(file)
                .and_then(|mut file| file.write_all(format!("{identity}\n").as_bytes()));
            appended.doing(format_args!("write {}", file.display()))?;
        }
        self.inodes.insert(inode);
        self.identities.insert(identity);
        Ok(())
    }
}
