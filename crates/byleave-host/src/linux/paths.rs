//! The paths that Linux gives a meaning of its own, and its way of opening one that holds no link.

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use std::fs::File;
use std::path::Path;

/// Whether reading or writing this path reaches nothing that the process does not have already.
pub fn is_harmless_device(path: &Path) -> bool {
    let devices = [
        "/dev/null",
        "/dev/zero",
        "/dev/full",
        "/dev/random",
        "/dev/urandom",
        "/dev/tty",
        "/dev/stdin",
        "/dev/stdout",
        "/dev/stderr",
    ];
    devices.iter().any(|device| path == Path::new(device))
        || ["/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|descriptors| path.parent() == Some(Path::new(descriptors)))
}

/// Whether this path is a device, or describes a process.
pub fn is_made_by_kernel(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev")
}

/// Whether this path can lead to different files for different processes.
pub fn depends_on_opener(path: &Path) -> bool {
    let links = ["root", "cwd", "exe", "fd", "map_files", ".."];
    path.starts_with("/proc") && path.iter().any(|part| links.iter().any(|link| part == *link))
}

/// Fails if any part of the path is a link.
pub fn open_without_following_links(path: &Path, flags: OFlags) -> std::io::Result<File> {
    let mode =
        if flags.contains(OFlags::CREATE) { Mode::from_raw_mode(0o666) } else { Mode::empty() };
    Ok(rustix::fs::openat2(CWD, path, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)?
        .into())
}

/// Fails with `LOOP` if any part of the path is a link.
pub fn open_without_links(path: &Path) -> rustix::io::Result<std::os::fd::OwnedFd> {
    rustix::fs::openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

/// A path that leads this process to an open file, wherever that has moved.
pub fn path_of_descriptor(file: &impl std::os::fd::AsRawFd) -> std::path::PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether a link at this path means something else to each process that follows it.
pub fn describes_processes(path: &Path) -> bool {
    path.starts_with("/proc")
}

/// Whether it lies where the kernel shows devices and processes, of which each sandbox has its own.
pub fn is_kernels(path: &Path) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|directory| path.starts_with(directory))
}
