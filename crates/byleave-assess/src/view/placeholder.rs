//! Keeps a command from creating `commondir`, with which the host's git would read another directory's configuration.
//!
//! Only a file that exists can be made read-only, so one that points at the git directory itself stands there while
//! any sandbox needs it. Each holds a shared lock on it, and the last one removes it.

use byleave_core::{Doing, Result};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const CONTENT: &str = "./\n";

pub struct Placeholder {
    path: PathBuf,
    file: File,
}

impl Placeholder {
    /// `None` if the directory has a real `commondir`.
    pub(super) fn hold(git_directory: &Path) -> Result<Option<Self>> {
        let path = git_directory.join("commondir");
        Self::try_hold(&path).doing(format_args!("protect {}", path.display()))
    }

    fn try_hold(path: &Path) -> io::Result<Option<Self>> {
        let directory = path.parent().unwrap_or(path);
        for _ in 0..100 {
            let file = match crate::pin::open_regular(path) {
                Ok(file)
                    if file.metadata()?.len() == CONTENT.len() as u64
                        && io::read_to_string(&file)? == CONTENT =>
                {
                    file
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                    // Git must never see it empty.
                    let mut new = match tempfile::Builder::new()
                        .permissions(PermissionsExt::from_mode(0o444))
                        .tempfile_in(directory)
                    {
                        Err(_)
                            if directory.metadata().map_or(true, |directory| {
                                directory.uid() != rustix::process::geteuid().as_raw()
                            }) =>
                        {
                            return Ok(None);
                        }
                        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
                            return Ok(None);
                        }
                        new => new?,
                    };
                    new.write_all(CONTENT.as_bytes())?;
                    match new.persist_noclobber(path) {
                        Ok(file) => file,
                        Err(lost) if lost.error.kind() == io::ErrorKind::AlreadyExists => continue,
                        Err(failed) => return Err(failed.error),
                    }
                }
                _ => return Ok(None),
            };
            match file.try_lock_shared() {
                Ok(()) if file.metadata()?.nlink() > 0 => {
                    return Ok(Some(Self { path: path.to_owned(), file }));
                }
                Err(std::fs::TryLockError::Error(error)) => return Err(error),
                // The last holder is removing it.
                _ => std::thread::sleep(std::time::Duration::from_millis(2)),
            }
        }
        Err(io::Error::other("another process keeps it locked"))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if self.file.try_lock().is_ok() && self.file.metadata().is_ok_and(|file| file.nlink() > 0) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
