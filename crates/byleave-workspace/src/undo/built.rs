//! Recognises the directories that a build makes again, which undo does not keep.

use super::ignores::Ignores;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

const ALWAYS: &[&str] = &["node_modules", "__pycache__"];
/// Some projects keep their own work under these names, so git has to ignore them too.
const IF_IGNORED: &[&str] = &[
    "build",
    "dist",
    "target",
    "coverage",
    ".cache",
    ".gradle",
    ".next",
    ".nuxt",
    ".parcel-cache",
    ".svelte-kit",
    ".tox",
    ".turbo",
];
/// A directory that was made with one of these in it is a cache or an environment.
pub const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
const MADE_WITH: Duration = Duration::from_secs(60);

pub struct BuiltDirectories {
    home: PathBuf,
    roots: Vec<PathBuf>,
    /// For each directory that was asked about, whether it is one or lies in one.
    known: HashMap<PathBuf, bool>,
}

impl BuiltDirectories {
    pub fn new(home: &Path, roots: Vec<PathBuf>) -> Self {
        Self { home: home.to_owned(), roots, known: HashMap::new() }
    }

    /// Call when a directory has moved, or a marker may have come.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn hold(&mut self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.include(parent))
    }

    pub fn include(&mut self, directory: &Path) -> bool {
        if let Some(known) = self.known.get(directory) {
            return *known;
        }
        let is_root = self.roots.iter().any(|root| root.starts_with(directory));
        let is_built = !is_root && (self.hold(directory) || self.is_one(directory));
        self.known.insert(directory.to_owned(), is_built);
        is_built
    }

    fn is_one(&self, directory: &Path) -> bool {
        let is_named = |names: &[&str]| names.iter().any(|name| directory.ends_with(name));
        is_named(ALWAYS)
            || (is_named(IF_IGNORED) && self.is_ignored(directory))
            || MARKERS.iter().any(|marker| was_made_with(directory, marker))
    }

    fn is_ignored(&self, directory: &Path) -> bool {
        let Some(root) = self.roots.iter().find(|root| directory.starts_with(root)) else {
            return false;
        };
        let mut ignores = Ignores::new(root, &self.home);
        for above in directory.ancestors().skip(1).take_while(|above| above.starts_with(root)) {
            ignores.reload(above);
        }
        ignores.in_directory(directory).cover(directory, true)
    }
}

/// A marker that is put among older files does not make those disposable.
fn was_made_with(directory: &Path, marker: &str) -> bool {
    let Ok(marker) = directory.join(marker).symlink_metadata() else { return false };
    match (directory.symlink_metadata().and_then(|it| it.created()), marker.created()) {
        (Ok(directory), Ok(marker)) => marker <= directory + MADE_WITH,
        _ => true,
    }
}
