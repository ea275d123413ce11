//! The mounts that hide or protect files inside a tree of the host's. When the host replaces such a file, the kernel
//! takes the mount on it away, so it has to be made again.

use super::{processes, root};
use crate::view::{Mount, View};
use rustix::process::Pid;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Covers {
    in_place: View,
    /// Those of the files that the program may see for now.
    lifted: View,
}

/// A file that was without its cover for a moment.
pub struct Exposed {
    file: Metadata,
    is_hidden: bool,
}

impl Covers {
    pub fn of(view: &View) -> Self {
        let is_cover = |(path, mount): &(&PathBuf, &Mount)| {
            let above = path.ancestors().skip(1).find_map(|above| Some((above, view.get(above)?)));
            let Some((above, Mount::Bind { source, writable })) = above else { return false };
            source == above
                && match mount {
                    Mount::Hide | Mount::Redacted(_) | Mount::File(_) => true,
                    Mount::Bind { writable: false, .. } => *writable,
                    _ => false,
                }
        };
        let covers = view.iter().filter(is_cover).map(|(path, it)| (path.clone(), it.clone()));
        Self { in_place: covers.collect(), lifted: View::new() }
    }

    /// For a cover that is mounted, or that the next renewal is to mount.
    pub fn insert(&mut self, path: PathBuf, mount: Mount) {
        self.in_place.insert(path, mount);
    }

    /// Shows the file behind a cover. Says whether there was one.
    pub fn lift(&mut self, path: &Path) -> io::Result<bool> {
        if let Some(mount) = self.in_place.remove(path) {
            self.lifted.insert(path.to_owned(), mount);
            root::unmount(path)?;
        }
        Ok(self.lifted.contains_key(path))
    }

    /// Undoes [`Self::lift`].
    pub fn lower(&mut self, path: &Path) -> io::Result<()> {
        let Some(mount) = self.lifted.remove(path) else { return Ok(()) };
        self.in_place.insert(path.to_owned(), mount.clone());
        root::cover(path, &mount)
    }

    /// For a tree that is no longer shown.
    pub fn forget_below(&mut self, directory: &Path) {
        self.in_place.retain(|path, _| !path.starts_with(directory));
        self.lifted.retain(|path, _| !path.starts_with(directory));
    }

    /// Makes those that this mount namespace lacks, given that it was built with the `older` ones.
    pub fn add_to(&self, older: &Self) -> io::Result<()> {
        for (path, mount) in &self.in_place {
            let old = older.in_place.get(path);
            let is_to_hide = mount.hides() && !old.is_some_and(Mount::hides);
            match mount {
                _ if is_to_hide => root::cover(path, &Mount::Hide)?,
                // Its content is only in the newer root.
                Mount::File(_) | Mount::Redacted(_) if old.is_none() => {}
                _ if root::uncovered(path).is_some() => root::cover(path, old.unwrap_or(mount))?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn hidden(&self) -> impl Iterator<Item = &PathBuf> {
        self.in_place.iter().filter(|(_, mount)| **mount == Mount::Hide).map(|(path, _)| path)
    }

    /// Makes those again that have gone.
    pub fn renew(&self) -> io::Result<Vec<Exposed>> {
        let mut exposed = Vec::new();
        for (path, mount) in &self.in_place {
            if let Some(file) = root::uncovered(path) {
                root::cover(path, mount)?;
                exposed.push(Exposed { file, is_hidden: mount.hides() });
            }
        }
        Ok(exposed)
    }
}

impl Exposed {
    /// Whether one of these processes has got at the file. Reading one that is only protected is no harm.
    pub fn is_held_by(&self, processes: &[Pid]) -> bool {
        let identity = |file: &Metadata| (file.dev(), file.ino());
        self.file.is_file()
            && processes::descriptors(Path::new("/proc"), processes).any(|descriptor| {
                let writes = || descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
                descriptor.path().metadata().is_ok_and(|it| identity(&it) == identity(&self.file))
                    && (self.is_hidden || writes())
            })
    }
}
