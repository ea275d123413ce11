//! Keeps a command from creating a protected file.
//!
//! Only what exists can be made read-only, so something stands in while any sandbox needs it: an empty directory,
//! which git does not see, or for git's `commondir` a file that points at the git directory itself. Each sandbox
//! holds a shared lock on it, and the last one removes it.

use byleave_core::{Context, Result};
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Set on each mount point that the sandbox makes, so that one left in a lasting `/tmp` is not taken for a real file.
pub const PLACEHOLDER_BIT: u32 = 0o1000;

const COMMONDIR: &str = "./\n";

pub struct Placeholder {
    pub path: PathBuf,
    file: File,
    /// A second attempt could meet the new placeholder of a parallel job.
    is_given_up: bool,
}

fn is_marked(metadata: &Metadata) -> bool {
    metadata.is_dir() && metadata.mode() & (PLACEHOLDER_BIT | 0o002) == PLACEHOLDER_BIT
}

fn make_directory(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().mode(0o755 | PLACEHOLDER_BIT).create(path)
}

/// Git must never see it empty.
fn make_commondir(path: &Path) -> io::Result<()> {
    let mut new = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o444))
        .tempfile_in(path.parent().unwrap_or(path))?;
    new.write_all(COMMONDIR.as_bytes())?;
    new.persist_noclobber(path).map(drop).map_err(|failed| failed.error)
}

impl Placeholder {
    pub fn stands_at(path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|metadata| is_marked(&metadata))
            && path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Whether something other than a placeholder is there, although other jobs make and remove theirs meanwhile.
    pub fn is_real(path: &Path) -> bool {
        let is_filled = || match path.read_dir() {
            Ok(mut entries) => entries.next().is_some(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        };
        path.symlink_metadata().is_ok_and(|metadata| !is_marked(&metadata) || is_filled())
    }

    /// Makes way for a file that a person has approved.
    pub fn clear(path: &Path) {
        if Self::stands_at(path) {
            let _ = std::fs::remove_dir(path);
        }
    }

    /// Removes those that a killed job has left in a directory, unless another job holds them.
    pub fn sweep(directory: &Path) {
        let standing = directory
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| Self::stands_at(path));
        let is_ours = |path: &PathBuf| {
            byleave_core::settings::PROTECTED
                .iter()
                .any(|pattern| pattern.split('/').next().is_some_and(|name| path.ends_with(name)))
        };
        let commondir = Some(directory.join(".git/commondir")).filter(|path| path.exists());
        for path in standing.filter(is_ours).chain(commondir) {
            // Its last holder removes it.
            drop(Self::hold(&path));
        }
    }

    /// `None` if something real is there, or nothing can be put there.
    pub fn hold(path: &Path) -> Result<Option<Self>> {
        Self::try_hold(path).doing(format_args!("protect {}", path.display()))
    }

    fn try_hold(path: &Path) -> io::Result<Option<Self>> {
        let is_commondir = path.ends_with("commondir");
        for _ in 0..100 {
            match path.symlink_metadata() {
                Err(_) => {
                    match if is_commondir { make_commondir(path) } else { make_directory(path) } {
                        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                        Err(error)
                            if [io::ErrorKind::ReadOnlyFilesystem, io::ErrorKind::NotFound]
                                .contains(&error.kind()) =>
                        {
                            return Ok(None);
                        }
                        // A command could make its own directory writable, but not another user's.
                        Err(error)
                            if error.kind() == io::ErrorKind::PermissionDenied
                                && path
                                    .parent()
                                    .and_then(|parent| parent.metadata().ok())
                                    .is_some_and(|parent| {
                                        parent.uid() != rustix::process::geteuid().as_raw()
                                    }) =>
                        {
                            return Ok(None);
                        }
                        made => made?,
                    }
                }
                Ok(metadata) if is_marked(&metadata) && !is_commondir => {}
                Ok(_)
                    if is_commondir
                        && crate::file::read_text(path, 8).map_or_else(
                            |error| error.kind() == io::ErrorKind::NotFound && !path.is_symlink(),
                            |text| text == COMMONDIR,
                        ) => {}
                Ok(_) => return Ok(None),
            }
            match File::open(path) {
                Ok(file) if file.try_lock_shared().is_ok() && file.metadata()?.nlink() > 0 => {
                    return Ok(Some(Self { path: path.to_owned(), file, is_given_up: false }));
                }
                // The last holder is removing it.
                _ => std::thread::sleep(std::time::Duration::from_millis(2)),
            }
        }
        Err(io::Error::other("another process keeps it locked"))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        self.remove();
    }
}

impl Placeholder {
    /// They are gone when this returns. Dropping them frees their blocks, which can wait for the disk, and can come
    /// later.
    pub fn remove_all(placeholders: &mut [Self]) {
        placeholders.iter_mut().for_each(Self::remove);
    }

    /// Does nothing while another sandbox holds it, or if it has gone.
    fn remove(&mut self) {
        if std::mem::replace(&mut self.is_given_up, true) {
            return;
        }
        let Some(held) = self
            .file
            .try_lock()
            .ok()
            .and_then(|()| self.file.metadata().ok())
            .filter(|held| held.nlink() > 0)
        else {
            return;
        };
        if held.is_file() {
            let _ = std::fs::remove_file(&self.path);
        } else if std::fs::remove_dir(&self.path).is_err() {
            // The user has put something in it, so it is theirs now.
            let _ = self.file.set_permissions(PermissionsExt::from_mode(held.mode() & 0o777));
        }
    }
}
