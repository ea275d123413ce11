//! Resolves paths, and says where they lie.

use crate::guard::Guard;
use crate::home::Home;
use crate::toolchain;
use byleave_core::effect::Place;
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use std::cell::OnceCell;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

/// Follows symbolic links as the kernel would, dangling ones too. What does not exist is taken as written.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_noting(path, &mut |_, _| {})
}

/// Fails with `LOOP` if any part of the path is a link.
pub(crate) fn open_without_links(path: &Path) -> Result<OwnedFd, Errno> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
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
pub(crate) fn resolve_noting(path: &Path, note: &mut dyn FnMut(&Path, &Path)) -> PathBuf {
    if is_plain(path) {
        return path.components().collect();
    }
    let reversed = |path: &Path| {
        path.components().rev().map(|part| part.as_os_str().to_owned()).collect::<Vec<OsString>>()
    };
    let (mut resolved, mut rest, mut links) = (PathBuf::from("/"), reversed(path), 0);
    while let Some(part) = rest.pop() {
        match Path::new(&part).components().next() {
            Some(Component::ParentDir) if !resolved.starts_with("/proc") => _ = resolved.pop(),
            Some(Component::CurDir) => {}
            Some(Component::RootDir) => resolved = "/".into(),
            _ => {
                resolved.push(part);
                // Links in /proc mean something else to the process that follows them. The kernel gives up at 40.
                if !resolved.starts_with("/proc")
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

/// The places of one session.
pub struct Places<'a> {
    pub session: &'a Session,
    pub settings: &'a Settings,
    pub home: &'a Home,
    /// Directories that belong to the agent, such as its notes, beside the session's `/tmp`.
    pub scratch: Vec<PathBuf>,
    guard: OnceCell<Guard>,
    toolchains: OnceCell<Vec<PathBuf>>,
}

impl<'a> Places<'a> {
    pub fn new(session: &'a Session, settings: &'a Settings, home: &'a Home) -> Self {
        Self {
            session,
            settings,
            home,
            scratch: Vec::new(),
            guard: OnceCell::new(),
            toolchains: OnceCell::new(),
        }
    }

    pub fn guard(&self) -> &Guard {
        self.guard.get_or_init(|| Guard::new(&self.settings.guarded))
    }

    pub fn tmp(&self) -> Option<PathBuf> {
        (!self.session.fleeting).then(|| crate::home::scratch_root().join(&self.session.id))
    }

    pub fn writable(&self) -> impl Iterator<Item = &'a Path> {
        [&self.session.workspace]
            .into_iter()
            .chain(&self.session.options.add_dirs)
            .chain(&self.settings.write)
            .map(|path| path.path())
    }

    /// The innermost writable directory that holds the path.
    pub fn root_of(&self, path: &Path) -> Option<&'a Path> {
        self.writable()
            .filter(|root| path.starts_with(root))
            .max_by_key(|root| root.as_os_str().len())
    }

    /// Where a resolved path lies, leaving aside whether it is secret or protected.
    pub fn plain_place(&self, path: &Path) -> Place {
        let toolchains = || {
            self.toolchains.get_or_init(|| {
                toolchain::directories(&self.session.home, |path| self.root_of(path).is_some())
                    .iter()
                    .map(|path| resolve(path))
                    .collect()
            })
        };
        if self.home.directories().iter().any(|own| path.starts_with(own)) {
            Place::Own
        } else if self.root_of(path).is_some() {
            Place::Workspace
        } else if is_harmless_device(path)
            || self.scratch.iter().chain(&self.tmp()).any(|scratch| path.starts_with(scratch))
        {
            Place::Scratch
        } else if toolchain::SYSTEM.iter().any(|system| path.starts_with(system))
            || self.settings.read.iter().any(|root| path.starts_with(root))
            || toolchains().iter().any(|root| path.starts_with(root))
        {
            Place::System
        } else {
            Place::Outside
        }
    }

    /// A link called `.env` holds a secret wherever it leads, so both spellings count.
    pub fn is_secret(&self, named: &Path, resolved: &Path) -> bool {
        self.guard().is_secret(resolved, self.root_of(resolved))
            || (named != resolved && self.guard().names_secret(named))
    }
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
