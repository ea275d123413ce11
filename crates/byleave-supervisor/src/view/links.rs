//! Makes a view right for a user whose home directory has symbolic links in it, as dotfile managers leave them.

use super::planner::Planner;
use byleave_assess::private_home;
use byleave_host::path::{rebase, resolve};
use byleave_sandbox::Mount;
use std::path::{Path, PathBuf};

impl Planner<'_> {
    /// A program looks for a secret that it has been given under its usual name, such as `~/.pgpass`.
    pub fn link_given_secrets(&mut self) {
        let outside =
            Vec::from_iter(self.profile.given_secrets.iter().filter(|it| !self.is_in_root(it)));
        if outside.is_empty() {
            return;
        }
        for entry in self.home.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if entry.is_symlink()
                && outside.iter().any(|secret| secret.starts_with(resolve(&entry)))
            {
                self.link(&entry);
            }
        }
    }

    /// Call when the view has all its mounts. None can be made below a link.
    pub fn settle_links(&mut self) {
        let links = self.view.iter().filter(|(_, mount)| matches!(mount, Mount::Link(_)));
        // A command decides where a link in the workspace leads.
        let is_users = |path: &PathBuf| {
            path.starts_with(self.home) && !self.programs.is_writable(path.parent().unwrap_or(path))
        };
        let in_home = links.map(|(path, _)| path.clone()).filter(is_users);
        for link in Vec::from_iter(in_home) {
            self.settle(&link);
        }
        // Where a command has the user's own directories, it has their links too.
        let is_in_users_directory = |path: &&PathBuf| {
            let is_stand_in = self.access(path).is_none() && path.starts_with(self.home);
            is_stand_in
                && path
                    .parent()
                    .is_some_and(|above| self.access(above).is_some() && !self.is_in_root(above))
        };
        for path in Vec::from_iter(self.view.keys().filter(is_in_users_directory).cloned()) {
            if let Some((above, name)) = path.parent().zip(path.file_name()) {
                self.move_mount(&path, resolve(above).join(name));
            }
        }
    }

    fn move_mount(&mut self, from: &Path, to: PathBuf) {
        if from == to || self.view.get(from).is_some_and(Mount::hides) {
            return;
        }
        // A copy must not cover a file of the workspace.
        if let Some(mount) = self.view.remove(from).filter(|_| !self.is_in_root(&to)) {
            self.copies.extend(matches!(mount, Mount::File(_)).then(|| to.clone()));
            self.view.insert(to, mount);
        }
    }

    fn settle(&mut self, link: &Path) {
        let real = resolve(link);
        if !real.is_dir() || !matches!(self.view.get(link), Some(Mount::Link(_))) {
            return;
        }
        if private_home::holds(link, self.home) && !self.is_mounted(&real) {
            self.unfold(link, &real);
            return;
        }
        for path in self.paths_below(link) {
            if let Some(moved) = rebase(&path, link, &real) {
                self.move_mount(&path, moved);
            }
        }
    }

    /// The link would lead to a read-only directory that has only a few of the user's files. So the private home gets a
    /// directory in its place, with a link to each of those.
    fn unfold(&mut self, link: &Path, real: &Path) {
        self.view.remove(link);
        let mut last: Option<PathBuf> = None;
        for shown in self.paths_below(real) {
            if last.as_ref().is_some_and(|above| shown.starts_with(above)) {
                continue;
            }
            if let Some(inner) = rebase(&shown, real, link) {
                self.view.entry(inner.clone()).or_insert_with(|| Mount::Link(shown.clone()));
                self.settle(&inner);
            }
            last = Some(shown);
        }
    }

    /// Whether a mount other than the private home shows it.
    fn is_mounted(&self, path: &Path) -> bool {
        let is_bound = |above: &Path| matches!(self.view.get(above), Some(Mount::Bind { .. }));
        path.ancestors().any(|above| above != self.home && is_bound(above))
    }
}
