//! Reads and writes single files of a workspace, following no link on the way: a command may be running there.

use byleave_core::checkpoint::Version;
use byleave_core::text::digest;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const MAX_FILE: u64 = 32 << 20;

/// Changes whenever the file does.
pub fn stamp(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(fs::openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?
        .into())
}

/// What stands at the path, and a kept file's content. `None` if it is neither a file nor a link.
pub fn read(path: &Path) -> Option<(Version, Vec<u8>)> {
    let metadata = path.symlink_metadata().ok()?;
    if metadata.is_symlink() {
        return Some((Version::Link(path.read_link().ok()?.into()), Vec::new()));
    }
    let mut content = Vec::new();
    let mut load = || {
        open(path, OFlags::RDONLY | OFlags::NONBLOCK)?.take(MAX_FILE + 1).read_to_end(&mut content)
    };
    match metadata.is_file().then(|| {
        metadata.len() <= MAX_FILE && load().is_ok_and(|length| length as u64 <= MAX_FILE)
    })? {
        true => Some((
            Version::File { digest: digest(&content), mode: metadata.mode() & 0o777 },
            content,
        )),
        false => Some((Version::Unkept(stamp(&metadata)), Vec::new())),
    }
}

fn directory(path: &Path) -> io::Result<File> {
    match (open(path, OFlags::PATH | OFlags::DIRECTORY), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            fs::mkdirat(directory(parent)?, name, Mode::RWXU)?;
            // The broker's umask is not the user's, so the parent's permissions have to do.
            let made = open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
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
    let (holder, new) = (directory(parent)?, ".byleave-undo");
    let _ = fs::unlinkat(&holder, new, AtFlags::empty());
    match version {
        None => {
            fs::unlinkat(&holder, name, AtFlags::empty())?;
            let remove = |empty: &Path| {
                fs::unlinkat(
                    directory(empty.parent()?).ok()?,
                    empty.file_name()?,
                    AtFlags::REMOVEDIR,
                )
                .ok()
            };
            let _ = parent.ancestors().take_while(|above| *above != workspace).try_for_each(remove);
            return Ok(());
        }
        Some(Version::File { mode, .. }) => {
            let mut file = File::from(fs::openat(
                &holder,
                new,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                Mode::RUSR,
            )?);
            file.write_all(content)?;
            fs::fchmod(file, Mode::from_raw_mode(*mode))?;
        }
        Some(Version::Link(target)) => fs::symlinkat(target.path(), &holder, new)?,
        Some(Version::Unkept(_)) => return Err(io::Error::other("it was too large to keep")),
    }
    let _ = fs::unlinkat(&holder, name, AtFlags::REMOVEDIR);
    Ok(fs::renameat(&holder, new, &holder, name)
        .inspect_err(|_| _ = fs::unlinkat(&holder, new, AtFlags::empty()))?)
}
