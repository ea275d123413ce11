//! Which paths in the home directory belong to a project's private home, where sandboxed tools keep their own files.

use byleave_core::session::Session;
use byleave_core::text::digest;
use byleave_host::home::Home;
use byleave_host::os::confinement::MOUNT_POINT_BIT;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// They start with a dot, but whoever writes to one means the user's own.
pub const SHELL_START_UP: &[&str] = &[
    ".profile",
    ".bashrc",
    ".bash_aliases",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".zlogin",
    ".cshrc",
    ".tcshrc",
    ".kshrc",
];
/// The same holds for these, but they lie among the tools' own files. So a change to one is only reported.
pub const USERS_OWN: &[&str] = &[
    ".config/fish/config.fish",
    ".config/fish/conf.d",
    ".config/autostart",
    ".config/systemd/user",
    ".ssh/authorized_keys",
    ".ssh/config",
    ".local/bin",
    ".cargo/bin",
];
/// In these, each tool has a directory of its own.
pub const SHARED_BY_TOOLS: &[&str] =
    &[".cache", ".config", ".local/share", ".local/state", ".local"];

/// Holds the project's private home, and what else its sandboxes keep.
pub fn project_directory(session: &Session, own: &Home) -> PathBuf {
    own.cache.join(&digest(session.project.as_os_str().as_encoded_bytes())[..16])
}

pub fn directory(session: &Session, own: &Home) -> PathBuf {
    project_directory(session, own).join("home")
}

/// Whether an entry of the home directory is a tool's, and so belongs in the private home.
pub fn takes(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") && !SHELL_START_UP.iter().any(|it| name == *it)
}

/// Whether a path is at or below such an entry.
pub fn holds(path: &Path, home: &Path) -> bool {
    path.strip_prefix(home).is_ok_and(|inner| inner.iter().next().is_some_and(takes))
}

/// Whether a command that names this path, which is relative to the home directory, means the private one: the file is
/// there, or the user has nothing of that tool's.
pub fn is_meant_by(path: &Path, session: &Session, own: &Home) -> bool {
    let Some(top) = path.iter().next().filter(|top| takes(top)) else { return false };
    let private = directory(session, own).join(path).symlink_metadata();
    if private.is_ok_and(|file| file.mode() & MOUNT_POINT_BIT == 0) {
        return true;
    }
    let tools_own = match SHARED_BY_TOOLS.iter().find(|shared| path.starts_with(shared)) {
        Some(shared) => path.iter().take(Path::new(shared).iter().count() + 1).collect(),
        None => PathBuf::from(top),
    };
    path == Path::new(".cache") || !session.home.join(tools_own).exists()
}
