//! Resolves paths.

use crate::os::paths::{describes_processes, open_without_links};
use rustix::io::Errno;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// Follows symbolic links as the kernel would, dangling ones too. What does not exist is taken as written.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_noting(path, &mut |_, _| {})
}

/// Where `path` would be if `from` were at `to`. `None` if it does not lie in `from`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    // Collecting drops the slash that joining an empty rest leaves.
    Some(to.join(path.strip_prefix(from).ok()?).components().collect())
}

/// Whether a path is absolute, and has no `..` and no link in it. Most are so, and the kernel can tell in one call.
fn is_plain(path: &Path) -> bool {
    path.is_absolute()
        && !path.components().any(|part| part == Component::ParentDir)
        // It stops at the first link or missing name, and nothing lies below a missing name.
        && matches!(
            open_without_links(path),
            Ok(_) | Err(Errno::NOENT)
        )
}

/// As [`resolve`], and reports each link that is followed.
pub fn resolve_noting(path: &Path, note: &mut dyn FnMut(&Path, &Path)) -> PathBuf {
    if is_plain(path) {
        return path.components().collect();
    }
    let reversed = |path: &Path| {
        path.components().rev().map(|part| part.as_os_str().to_owned()).collect::<Vec<OsString>>()
    };
    let (mut resolved, mut rest, mut links) = (PathBuf::from("/"), reversed(path), 0);
    while let Some(part) = rest.pop() {
        match Path::new(&part).components().next() {
            Some(Component::ParentDir) if !describes_processes(&resolved) => _ = resolved.pop(),
            Some(Component::CurDir) => {}
            Some(Component::RootDir) => resolved = "/".into(),
            _ => {
                resolved.push(part);
                // The kernel gives up at 40.
                if !describes_processes(&resolved)
                    && links < 64
                    && let Ok(target) = resolved.read_link()
                {
                    note(&resolved, &target);
                    resolved.pop();
                    rest.extend(reversed(&target));
                    links += 1;
                }
            }
        }
    }
    resolved
}

/// Drops each `..` with the name before it, without following links.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidied, part| {
        if part == std::path::Component::ParentDir {
            tidied.pop();
        } else {
            tidied.push(part);
        }
        tidied
    })
}
