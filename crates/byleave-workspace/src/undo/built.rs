//! Recognises the directories that a build makes again, which undo does not keep.

use super::ignores::Ignores;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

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

/// Why a directory counts as a build's.
#[derive(Clone, Copy)]
enum Built {
    ByName,
    /// By a marker that was made at this time.
    Since(SystemTime),
}

pub struct BuiltDirectories {
    home: PathBuf,
    roots: Vec<PathBuf>,
    /// For each directory that was asked about, whether it is one or lies in one.
    known: HashMap<OsString, Option<Built>>,
}

impl BuiltDirectories {
    pub fn new(home: &Path, roots: Vec<PathBuf>) -> Self {
        Self { home: home.to_owned(), roots, known: HashMap::new() }
    }

    /// Call when a directory has moved, or a marker may have come.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn is_inside_one(&mut self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.is_built(parent))
    }

    pub fn is_built(&mut self, directory: &Path) -> bool {
        self.look_up(directory).is_some()
    }

    /// The time of the marker that makes this path a build's, if one does. No build has made what is older.
    pub fn marked_at(&mut self, path: &Path) -> Option<SystemTime> {
        match self.look_up(path.parent()?)? {
            Built::ByName => None,
            Built::Since(time) => Some(time),
        }
    }

    fn look_up(&mut self, directory: &Path) -> Option<Built> {
        if let Some(known) = self.known.get(directory.as_os_str()) {
            return *known;
        }
        let is_root = self.roots.iter().any(|root| root.starts_with(directory));
        let parent = directory.parent().filter(|_| !is_root);
        let built =
            parent.and_then(|parent| self.look_up(parent).or_else(|| self.judge(directory)));
        self.known.insert(directory.into(), built);
        built
    }

    fn judge(&self, directory: &Path) -> Option<Built> {
        // A branch can have any name.
        if directory.iter().any(|name| name == ".git") {
            return None;
        }
        let is_named = |names: &[&str]| names.iter().any(|name| directory.ends_with(name));
        if is_named(ALWAYS) || (is_named(IF_IGNORED) && self.is_ignored(directory)) {
            return Some(Built::ByName);
        }
        MARKERS.iter().find_map(|marker| made_with(directory, marker))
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
fn made_with(directory: &Path, marker: &str) -> Option<Built> {
    let marker = directory.join(marker).symlink_metadata().ok()?;
    match (directory.symlink_metadata().and_then(|it| it.created()), marker.created()) {
        (Ok(made), Ok(marked)) => {
            (made..=made + MADE_WITH).contains(&marked).then_some(Built::Since(marked))
        }
        _ => Some(Built::ByName),
    }
}
