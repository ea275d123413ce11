//! Reads and writes single files of a workspace, following no link on the way: a command may be running there.

use byleave_core::checkpoint::Version;
use byleave_core::text::digest;
use byleave_host::os::paths::open_without_following_links;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const MAX_FILE: u64 = 32 << 20;
/// The name under which a file is written, until it is whole.
const DRAFT: &str = ".byleave-undo";

/// Changes whenever the file does.
pub fn stamp(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// What stands at the path, and a kept file's content. `None` if it is neither a file nor a link.
pub fn read(path: &Path) -> Option<(Version, Vec<u8>)> {
    let metadata = path.symlink_metadata().ok()?;
    if metadata.is_symlink() {
        return Some((Version::Link(path.read_link().ok()?.into()), Vec::new()));
    }
    if !metadata.is_file() {
        return None;
    }
    let Some(content) = content_to_keep(path, &metadata) else {
        return Some((Version::Unkept(stamp(&metadata)), Vec::new()));
    };
    Some((Version::File { digest: digest(&content), mode: metadata.mode() & 0o777 }, content))
}

/// `None` if the file is too large or unreadable.
fn content_to_keep(path: &Path, metadata: &Metadata) -> Option<Vec<u8>> {
    if metadata.len() > MAX_FILE {
        return None;
    }
    let file = open_without_following_links(path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    // It may have grown since.
    let length = file.take(MAX_FILE + 1).read_to_end(&mut content).ok()?;
    (length as u64 <= MAX_FILE).then_some(content)
}

/// Opens a directory, after making it and those above it if they are missing.
fn directory(path: &Path) -> io::Result<File> {
    match (
        open_without_following_links(path, OFlags::PATH | OFlags::DIRECTORY),
        path.parent().zip(path.file_name()),
    ) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            fs::mkdirat(directory(parent)?, name, Mode::RWXU)?;
            // The broker's umask is not the user's, so the parent's permissions have to do.
            let made = open_without_following_links(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            fs::fchmod(&made, Mode::from_raw_mode(parent.metadata()?.mode() & 0o2777))?;
            Ok(made)
        }
        (opened, _) => opened,
    }
}

/// Puts a version in place in one step, or with `None` removes the file and the directories that this leaves empty.
pub fn write(
    workspace: &Path,
    relative: &Path,
    version: Option<&Version>,
    content: &[u8],
) -> io::Result<()> {
    let path = workspace.join(relative);
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let holder = directory(parent)?;
    let _ = fs::unlinkat(&holder, DRAFT, AtFlags::empty());
    match version {
        None => {
            fs::unlinkat(&holder, name, AtFlags::empty())?;
            remove_empty_directories(parent, workspace);
            return Ok(());
        }
        Some(Version::File { mode, .. }) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(&holder, DRAFT, flags, Mode::RUSR)?);
            file.write_all(content)?;
            fs::fchmod(file, Mode::from_raw_mode(*mode))?;
        }
        Some(Version::Link(target)) => fs::symlinkat(target.path(), &holder, DRAFT)?,
        Some(Version::Unkept(_)) => return Err(io::Error::other("it was too large to keep")),
    }
    // An empty directory may stand in the file's place.
    let _ = fs::unlinkat(&holder, name, AtFlags::REMOVEDIR);
    let renamed = fs::renameat(&holder, DRAFT, &holder, name);
    if renamed.is_err() {
        let _ = fs::unlinkat(&holder, DRAFT, AtFlags::empty());
    }
    Ok(renamed?)
}

fn remove_empty_directories(deepest: &Path, workspace: &Path) {
    for path in deepest.ancestors().take_while(|above| *above != workspace) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        let Ok(holder) = directory(parent) else { return };
        if fs::unlinkat(holder, name, AtFlags::REMOVEDIR).is_err() {
            return;
        }
    }
}
