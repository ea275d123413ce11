//! A workspace's files as they were last seen.

use crate::tree::{Stale, remove_tree};
use byleave_core::checkpoint::Version;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct SeenFile {
    /// While the file has this stamp, it has this version. It starts with the inode.
    pub stamp: String,
    pub version: Version,
    /// How much of the quota it counts for.
    pub size: u64,
}

#[derive(Default)]
pub struct Snapshot {
    directories: BTreeMap<PathBuf, HashMap<OsString, SeenFile>>,
    size: u64,
}

impl Snapshot {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The path must not be in it yet.
    pub fn insert(&mut self, path: &Path, file: SeenFile) {
        if let Some((directory, name)) = path.parent().zip(path.file_name()) {
            self.size += file.size;
            self.directories.entry(directory.to_owned()).or_default().insert(name.to_owned(), file);
        }
    }

    /// Moves out the files at any depth below a directory.
    pub fn take_tree(&mut self, top: &Path, into: &mut HashMap<PathBuf, SeenFile>) {
        for (directory, files) in remove_tree(&mut self.directories, top) {
            self.hand_over(&directory, files, into);
        }
    }

    /// Moves out a directory's stale files.
    pub fn take(&mut self, directory: &Path, stale: &Stale, into: &mut HashMap<PathBuf, SeenFile>) {
        let taken = match (stale, self.directories.get_mut(directory)) {
            (Stale::Names(names), Some(files)) => {
                names.iter().filter_map(|name| files.remove_entry(name)).collect()
            }
            _ => self.directories.remove(directory).unwrap_or_default(),
        };
        self.hand_over(directory, taken, into);
    }

    fn hand_over(
        &mut self,
        directory: &Path,
        files: HashMap<OsString, SeenFile>,
        into: &mut HashMap<PathBuf, SeenFile>,
    ) {
        for (name, file) in files {
            self.size -= file.size;
            into.insert(directory.join(name), file);
        }
    }
}
