//! What every sandbox has: the system, the user's toolchains, caches and temporary space.

use super::caches;
use super::planner::{Access, Planner};
use byleave_assess::toolchain;
use byleave_core::Result;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_host::home::{self, Home};
use byleave_host::path::resolve;
use byleave_sandbox::Mount;
use std::path::{Path, PathBuf};

impl Planner<'_> {
    fn is_in_root(&self, path: &Path) -> bool {
        self.profile.write.iter().chain(&self.profile.read).any(|root| path.starts_with(root))
    }

    pub fn add_system_and_toolchains(&mut self, session: &Session) {
        let toolchains = toolchain::directories(&session.home, |path| self.is_in_root(path));
        let system = toolchain::SYSTEM.iter().map(Path::new);
        for path in system.chain(toolchains.iter().map(PathBuf::as_path)) {
            self.link(path);
            let real = resolve(path);
            if self.access(&real).is_none() {
                self.bind(&real, Access::Read);
            }
        }
    }

    pub fn add_caches(&mut self, session: &Session, own: &Home) -> Result<()> {
        for (place, source) in caches::for_session(session, own)? {
            if self.is_in_root(&place) || session.home.starts_with(&place) {
                continue;
            }
            for kept in ["registry", "git"] {
                self.view.remove(&place.join(kept));
            }
            // What the user has installed with cargo still shows through, although it may lie in a system directory.
            for inner in ["bin", "config.toml"].map(|name| place.join(name)) {
                if self.access(&inner).is_some() {
                    self.bind(&inner, Access::Read);
                }
            }
            self.view.insert(place, Mount::Bind { source, writable: true });
        }
        Ok(())
    }

    pub fn add_home_and_scratch(&mut self, session: &Session) -> Result<()> {
        self.view.insert("/var/tmp".into(), Mount::Temporary);
        self.view.insert("/tmp".into(), Mount::Temporary);
        let mut granted = self.profile.granted_read.iter().chain(&self.profile.granted_write);
        if !granted.any(|path| session.home.starts_with(path)) && session.home.parent().is_some() {
            self.view.entry(session.home.to_path_buf()).or_insert(Mount::Empty);
        }
        if let Some(scratch) = &self.profile.scratch {
            home::make_private(&home::scratch_root())?;
            home::make_private(scratch)?;
            for place in [Path::new("/tmp"), scratch] {
                let mount = Mount::Bind { source: scratch.to_path_buf(), writable: true };
                self.view.insert(place.to_owned(), mount);
            }
        }
        Ok(())
    }

    /// The directories of the user's own scripts on `PATH`. One of those is often a project too, with secrets.
    pub fn personal_directories(&self, session: &Session) -> Vec<OsText> {
        let is_personal = |directory: &PathBuf| {
            directory.starts_with(&session.home)
                && (directory.parent() == Some(&session.home)
                    || !["bin", "shims"].iter().any(|name| directory.ends_with(name)))
        };
        toolchain::on_path()
            .map(|directory| resolve(&directory))
            .filter(|it| is_personal(it) && it.is_dir() && self.access(it) == Some(Access::Read))
            .map(OsText::from)
            .collect()
    }
}
