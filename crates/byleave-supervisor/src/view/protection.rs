//! The mounts that keep a command from secrets, and in the plain tier from the protected files that exist.

use super::planner::{Access, Planner};
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::OsText;
use byleave_host::home;
use byleave_host::path::resolve;
use byleave_sandbox::Mount;
use std::path::Path;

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
    pub fn protect(&mut self, scan: &WorkspaceScan) {
        for directory in &scan.git_directories {
            if self.is_writable(directory) && !self.is_opened(directory) {
                self.protect_git_directory(directory);
            }
        }
        for path in &scan.protected {
            let keeps_worktrees = path.ends_with(".claude") && self.is_writable(path);
            if self.is_led_to(path) && self.is_writable(path) && !self.is_opened(path) {
                self.fix_directories_above(path);
            }
            self.mount_read_only(path);
            if keeps_worktrees && !path.is_symlink() {
                self.bind(&path.join("worktrees"), Access::Write);
            }
        }
    }

    /// Whether a scan has found it protected because a link or git's configuration leads to it.
    pub fn is_led_to(&self, path: &Path) -> bool {
        !self.sensitive.names_protected(path) && !path.ends_with(".git")
    }

    fn protect_git_directory(&mut self, directory: &Path) {
        for above in directory.ancestors().take_while(|it| it.iter().any(|name| name == ".git")) {
            self.fix_in_place(above);
        }
        for name in GIT_PROTECTED {
            self.mount_read_only(&directory.join(name));
            self.mount_read_only(&resolve(&directory.join(name)));
        }
    }

    pub fn fix_directories_above(&mut self, path: &Path) {
        for above in path.ancestors().skip(1) {
            self.fix_in_place(above);
        }
    }

    /// Says whether it had to be hidden.
    pub fn hide(&mut self, path: &Path) -> bool {
        let opens = |granted: &OsText| {
            granted.path() == path
                || (path.starts_with(granted) && self.sensitive.names_secret(granted))
        };
        let is_granted = self.profile.granted().any(opens);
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

    /// Shows other content in a file's place. Says whether it had to.
    pub fn redact(&mut self, path: &Path, shown: String) -> bool {
        let redacts = self.access(path).is_some()
            && !self.profile.granted().any(|granted| granted.path() == path);
        if redacts {
            self.view.insert(path.to_owned(), Mount::Redacted(shown));
        }
        redacts
    }

    pub fn hide_always(&mut self) {
        for path in SYSTEM_SECRETS.iter().filter(|_| rustix::process::geteuid().is_root()) {
            self.hide(Path::new(path));
        }
        for directory in self.own.directories() {
            if self.access(directory).is_some() {
                // What does not exist cannot be covered, and a command could create it.
                let _ = home::make_private(directory);
                self.fix_directories_above(directory);
                self.cover(directory);
            }
        }
    }
}
