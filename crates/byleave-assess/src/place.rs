//! Says where a path lies.

use crate::sensitive_paths::SensitivePaths;
use crate::{logins, tool_files, toolchain};
use byleave_core::effect::Place;
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_host::home::Home;
use byleave_host::os::paths::is_harmless_device;
use byleave_host::path::{resolve, resolve_noting};
use std::cell::OnceCell;
use std::path::{Path, PathBuf};

/// The places of one session.
pub struct Places<'a> {
    pub session: &'a Session,
    pub settings: &'a Settings,
    pub home: &'a Home,
    /// Directories that belong to the agent, such as its notes, beside the session's `/tmp`.
    pub scratch: Vec<PathBuf>,
    sensitive: OnceCell<SensitivePaths>,
    toolchains: OnceCell<Vec<PathBuf>>,
}

impl<'a> Places<'a> {
    pub fn new(session: &'a Session, settings: &'a Settings, home: &'a Home) -> Self {
        Self {
            session,
            settings,
            home,
            scratch: Vec::new(),
            sensitive: OnceCell::new(),
            toolchains: OnceCell::new(),
        }
    }

    pub fn sensitive(&self) -> &SensitivePaths {
        self.sensitive.get_or_init(|| SensitivePaths::new(&self.settings.guarded))
    }

    pub fn tmp(&self) -> Option<PathBuf> {
        (!self.session.ephemeral).then(|| byleave_host::home::scratch_root().join(&self.session.id))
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
                let home = &self.session.home;
                let mut found = toolchain::directories(home, |path| self.root_of(path).is_some());
                // A sandbox has these too, though not as the very files.
                found.extend(
                    tool_files::caches(home)
                        .filter(|it| it.shown_at == it.source)
                        .map(|it| it.source),
                );
                let plain = tool_files::settings(home)
                    .filter(|(_, text)| logins::redact(text, &[]) == *text);
                found.extend(plain.map(|(file, _)| file.source));
                found
                    .iter()
                    .map(|path| resolve(path))
                    .filter(|path| !home.starts_with(path))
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

    /// Whether it is among the system's programs or the user's toolchains, as it is spelled and where that leads.
    pub fn is_users_program(&self, program: &Path) -> bool {
        let mut is_redirected = false;
        let real = resolve_noting(program, &mut |link, _| {
            is_redirected |= self.root_of(link).is_some() || link.starts_with("/tmp")
        });
        !is_redirected && self.plain_place(&real) == Place::System
    }

    /// A link called `.env` holds a secret wherever it leads, so both spellings count.
    pub fn is_secret(&self, named: &Path, resolved: &Path) -> bool {
        self.sensitive().is_secret(resolved, self.root_of(resolved))
            || (named != resolved && self.sensitive().names_secret(named))
    }
}
