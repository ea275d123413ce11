//! The mounts that keep a command from protected files and secrets.

use super::planner::{Access, Planner};
use byleave_core::Result;
use byleave_core::scan::WorkspaceScan;
use byleave_core::settings::PROTECTED;
use byleave_core::text::OsText;
use byleave_host::home::{self, Home};
use byleave_host::path::resolve;
use byleave_host::placeholder::Placeholder;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Readable by root alone, so only root's sandboxes have to hide them.
const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/ssh",
];
/// What in a git directory makes git run a program, or leads it to another directory that could.
const GIT_PROTECTED: &[&str] = &["config", "config.worktree", "hooks", "commondir", "gitdir"];

impl Planner<'_> {
    pub fn protect(&mut self, scan: &WorkspaceScan) -> Result<()> {
        for directory in &scan.git_directories {
            if self.is_writable(directory) && !self.is_opened(directory) {
                self.protect_git_directory(directory)?;
            }
        }
        for path in &scan.protected {
            let keeps_worktrees = path.ends_with(".claude") && self.is_writable(path);
            let is_led_to = !self.sensitive.names_protected(path) && !path.ends_with(".git");
            if is_led_to && self.is_writable(path) && !self.is_opened(path) {
                self.keep_place(path, scan)?;
            }
            self.mount_read_only(path);
            if keeps_worktrees && !path.is_symlink() {
                self.bind(&path.join("worktrees"), Access::Write);
            }
        }
        Ok(())
    }

    fn protect_git_directory(&mut self, directory: &Path) -> Result<()> {
        // Without these two, a command could create them. A directory that we cannot write to, it cannot either.
        if directory.join("config").exists() {
            let _ = std::fs::create_dir(directory.join("hooks"));
        }
        self.placeholders.extend(Placeholder::hold(&directory.join("commondir"))?);
        for above in directory.ancestors().take_while(|it| it.iter().any(|name| name == ".git")) {
            self.fix_in_place(above);
        }
        for name in GIT_PROTECTED {
            self.mount_read_only(&directory.join(name));
            self.mount_read_only(&resolve(&directory.join(name)));
        }
        Ok(())
    }

    /// A link or git's configuration leads to this path, so nothing else may take its place.
    fn keep_place(&mut self, path: &OsText, scan: &WorkspaceScan) -> Result<()> {
        let missing = path.ancestors().take_while(|above| !above.exists()).last();
        let missing = missing.filter(|_| scan.hooks.contains(path));
        if let Some(missing) = missing {
            self.placeholders.extend(Placeholder::hold(missing)?);
        }
        self.fix_directories_above(path);
        if let Some(missing) = missing {
            self.mount_read_only(missing);
        }
        Ok(())
    }

    pub fn fix_directories_above(&mut self, path: &Path) {
        for above in path.ancestors().skip(1) {
            self.fix_in_place(above);
        }
    }

    /// Keeps the protected files that do not exist in this directory from being created.
    pub fn block_creation(&mut self, directory: &Path) -> Result<()> {
        let listed = PROTECTED
            .iter()
            .filter_map(|pattern| pattern.split('/').next())
            .chain(self.profile.guarded.protected.paths.iter().map(String::as_str));
        // A visible placeholder would turn up in `*`, and any would keep a project from being cloned into an empty
        // directory. What appears in their place is set aside afterwards.
        let is_empty = directory.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let paths: BTreeSet<PathBuf> = listed
            .filter(|name| {
                name.starts_with('.') && !name.contains(['*', '?', '[', '/']) && !is_empty
            })
            .map(|name| directory.join(name))
            .collect();
        for path in paths {
            if self.is_writable(&path)
                && self.sensitive.names_protected(&path)
                && !self.is_opened(&path)
            {
                self.placeholders.extend(Placeholder::hold(&path)?);
                self.mount_read_only(&path);
            }
        }
        Ok(())
    }

    /// Says whether it had to be hidden.
    pub fn hide(&mut self, path: &Path) -> bool {
        let opens = |granted: &OsText| {
            granted.path() == path
                || (path.starts_with(granted) && self.sensitive.names_secret(granted))
        };
        let is_granted =
            self.profile.granted_read.iter().chain(&self.profile.granted_write).any(opens);
        let hides = !is_granted && self.access(path).is_some();
        if hides {
            self.cover(path);
        } else if is_granted
            && !self.profile.granted_write.iter().any(|granted| path.starts_with(granted))
        {
            self.mount_read_only(path);
        }
        hides
    }

    pub fn hide_always(&mut self, own: &Home) {
        for path in SYSTEM_SECRETS.iter().filter(|_| rustix::process::geteuid().is_root()) {
            self.hide(Path::new(path));
        }
        for directory in own.directories() {
            if self.access(directory).is_some() {
                // What does not exist cannot be covered, and a command could create it.
                let _ = home::make_private(directory);
                self.fix_directories_above(directory);
                self.cover(directory);
            }
        }
    }
}
