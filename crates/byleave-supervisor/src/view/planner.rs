//! A view in the making, and the steps that everything else is built from.

use super::Inputs;
use crate::tier::Tier;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::action::Profile;
use byleave_core::text::OsText;
use byleave_host::home::Home;
use byleave_host::path::resolve_noting;
use byleave_host::programs::HostPrograms;
use byleave_sandbox::{Mount, View};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Planner<'a> {
    pub view: View,
    pub tier: Tier,
    /// The user's, and byleave's.
    pub home: &'a Path,
    pub own: &'a Home,
    pub profile: &'a Profile,
    pub sensitive: SensitivePaths,
    pub programs: &'a HostPrograms,
    /// Where it has copies of the user's settings.
    pub copies: Vec<PathBuf>,
}

fn access(view: &View, path: &Path) -> Option<Access> {
    let mut mounts = path.ancestors().filter_map(|above| Some((above, view.get(above)?)));
    match mounts.find(|(_, mount)| !matches!(mount, Mount::Link(_)))? {
        (above, Mount::Bind { source, writable }) if source == above => {
            Some(if *writable { Access::Write } else { Access::Read })
        }
        _ => None,
    }
}

/// Whether a view has the host's file at this path, as it is.
pub fn shows(view: &View, path: &Path) -> bool {
    access(view, path).is_some()
}

impl<'a> Planner<'a> {
    pub fn new(inputs: &Inputs<'a>) -> Self {
        let Inputs { grant, profile, own, tier, programs, .. } = *inputs;
        let (home, sensitive) = (&grant.session.home, SensitivePaths::new(&profile.guarded));
        Self {
            view: View::new(),
            tier,
            home,
            own,
            profile,
            sensitive,
            programs,
            copies: Vec::new(),
        }
    }

    /// What the view lets a command do with the host's file at this path. `None` if it cannot be seen.
    pub fn access(&self, path: &Path) -> Option<Access> {
        access(&self.view, path)
    }

    pub fn is_in_root(&self, path: &Path) -> bool {
        self.profile.write.iter().chain(&self.profile.read).any(|root| path.starts_with(root))
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.access(path) == Some(Access::Write)
    }

    pub fn bind(&mut self, path: &Path, access: Access) {
        if path.symlink_metadata().is_ok_and(|file| !file.is_symlink()) {
            let writable = access == Access::Write;
            self.view.insert(path.to_owned(), Mount::Bind { source: path.to_owned(), writable });
        }
    }

    /// Recreates the symbolic links on a path, so that it can be spelled as on the host.
    pub fn link(&mut self, path: &Path) {
        resolve_noting(path, &mut |link, target| {
            self.view.entry(link.to_owned()).or_insert_with(|| Mount::Link(target.to_owned()));
        });
    }

    /// A granted directory opens the protected files in it only if it was itself asked for as protected.
    pub fn is_opened(&self, path: &Path) -> bool {
        let is_root = |granted: &OsText| {
            self.profile.read.contains(granted) || self.profile.write.contains(granted)
        };
        self.profile.granted_write.iter().any(|granted| {
            granted.path() == path
                || (path.starts_with(granted)
                    && !is_root(granted)
                    && self.sensitive.is_protected(granted, None))
        })
    }

    /// A write guard needs no mounts to protect a file.
    pub fn mount_read_only(&mut self, path: &Path) {
        if self.tier == Tier::Plain
            && self.is_writable(path)
            && !self.is_opened(path)
            && path.symlink_metadata().is_ok()
        {
            self.view
                .insert(path.to_owned(), Mount::Bind { source: path.to_owned(), writable: false });
        }
    }

    /// A mount point cannot be renamed, so nothing else can take its place.
    pub fn fix_in_place(&mut self, path: &Path) {
        if self.tier == Tier::Plain && self.is_writable(path) && !self.is_opened(path) {
            self.bind(path, Access::Write);
        }
    }

    /// Those of the view's paths that lie in a directory, parents first.
    pub fn paths_below(&self, directory: &Path) -> Vec<PathBuf> {
        let from_here = self.view.range(directory.to_owned()..).map(|(inner, _)| inner);
        let below = from_here.take_while(|inner| inner.starts_with(directory));
        below.filter(|inner| *inner != directory).cloned().collect()
    }

    /// Whether a file that the user's settings name has to be mounted, and may be.
    pub fn can_add(&self, real: &Path) -> bool {
        let meets = |other: &Path| real.starts_with(other) || other.starts_with(real);
        self.access(real).is_none()
            && !self.home.starts_with(real)
            && !self.own.directories().into_iter().any(meets)
            && !self.sensitive.names_secret(real)
            && !self.sensitive.is_denied(real, real.is_dir())
    }

    /// Hides a path, in place of every mount at or below it.
    pub fn cover(&mut self, path: &Path) {
        for inner in self.paths_below(path) {
            self.view.remove(&inner);
        }
        self.view.insert(path.to_owned(), Mount::Hide);
    }
}
