//! The files that deny rules keep from being read.

use std::path::{Path, PathBuf};

/// Each hidden file takes a mount, so a directory with more entries is hidden as a whole.
const MAX_ENTRIES: usize = 256;
/// How many mounts may go into hiding what stands beside tracked files in such directories.
pub(super) const MAX_BESIDE_TRACKED: usize = 4096;

/// The files at or below a path. Taken one by one, those that git tracks do not keep the others from being hidden.
pub(super) fn files_at(path: &Path) -> Vec<PathBuf> {
    let (mut files, mut unvisited) = (Vec::new(), vec![path.to_owned()]);
    let mut visited = 0;
    while let Some(next) = unvisited.pop() {
        visited += 1;
        match next.symlink_metadata() {
            _ if visited > MAX_ENTRIES => return vec![path.to_owned()],
            // What a link leads to is judged by its own name.
            Ok(metadata) if metadata.is_symlink() => {}
            Ok(metadata) if metadata.is_dir() => match next.read_dir() {
                Ok(entries) => {
                    unvisited.extend(entries.flatten().take(MAX_ENTRIES).map(|entry| entry.path()))
                }
                Err(_) => files.push(next),
            },
            Ok(_) => files.push(next),
            Err(_) => {}
        }
    }
    files.sort();
    files
}

/// The entries of a directory that cannot be hidden as a whole, unless there are more than `room`.
pub(super) fn entries_of(directory: &Path, room: usize) -> Option<Vec<PathBuf>> {
    let entries = directory.read_dir().ok()?.flatten().map(|entry| entry.path());
    let entries: Vec<PathBuf> = entries.filter(|path| !path.is_symlink()).take(room + 1).collect();
    (entries.len() <= room).then_some(entries)
}
