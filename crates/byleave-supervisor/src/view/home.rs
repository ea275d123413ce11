//! The home directory as a sandbox has it: the project's private one, with the user's caches and settings in it.

use super::caches::Caches;
use super::planner::{Access, Planner};
use crate::trust::SandboxTrust;
use byleave_assess::{logins, private_home, tool_files};
use byleave_core::Result;
use byleave_core::credential::Credential;
use byleave_core::session::Session;
use byleave_host::home;
use byleave_host::path::{rebase, resolve};
use byleave_sandbox::{Mount, View};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// One of the user's settings files, of which a sandbox has a copy.
pub struct SettingsCopy {
    pub path: PathBuf,
    /// With any logins.
    pub text: String,
    pub has_login: bool,
}

/// Where pnpm keeps its packages on the host. Left to itself, it would put them into the project, since the home is
/// another mount, and pnpm on the host would then refuse that project.
pub fn pnpm_store(home: &Path) -> PathBuf {
    home.join(".local/share/pnpm/store")
}

/// A workspace can lie among the tools' directories, as an agent's worktrees do. If a command renamed one of those above
/// it, a secret that the user then saved would not be covered again. A mount point cannot be renamed.
pub fn fix_directories_above_secrets(view: &mut View, home: &Path, private: &Path) {
    let hidden =
        view.iter().filter(|(path, mount)| mount.hides() && private_home::holds(path, home));
    let mut directories = BTreeSet::new();
    for (path, _) in hidden {
        let mut from_the_top = Vec::from_iter(path.ancestors().take_while(|above| *above != home));
        from_the_top.reverse();
        let in_private_home = from_the_top.into_iter().take_while(|it| !view.contains_key(*it));
        directories.extend(in_private_home.map(Path::to_owned));
    }
    for directory in directories {
        if let Some(source) = rebase(&directory, home, private) {
            view.insert(directory, Mount::Bind { source, writable: true });
        }
    }
}

impl Planner<'_> {
    /// Returns the private home, unless the command has been granted the real one.
    pub fn add_private_home(
        &mut self,
        session: &Session,
        caches: &Caches,
    ) -> Result<Option<PathBuf>> {
        let private = private_home::directory(session, self.own);
        if !private.exists() {
            home::make_private(&private)?;
            // Scripts count on it, and an earlier release kept it beside the home.
            let _ = std::fs::rename(private.with_file_name("cache"), private.join(".cache"))
                .or_else(|_| std::fs::create_dir(private.join(".cache")));
        }
        let has_real_home = self.has_real_home(session);
        let cargo = resolve(&tool_files::locate(".cargo", &session.home).source);
        let is_in_private_home =
            |path: &Path| !has_real_home && private_home::holds(path, &session.home);
        for (place, name) in [(cargo, ".cargo"), (session.home.join(".cache"), ".cache")] {
            if !is_in_private_home(&place)
                && !self.is_in_root(&place)
                && !session.home.starts_with(&place)
            {
                // What the user has installed with cargo still shows through, although it may lie in a system directory.
                if self.access(&place.join("bin")).is_some() {
                    self.bind(&place.join("bin"), Access::Read);
                }
                // It is beside the private home, where no command can have left a link.
                let source = private.with_file_name(&name[1..]);
                home::make_private(&source)?;
                self.view.insert(place, Mount::Bind { source, writable: true });
            }
        }
        for (place, layered) in &caches.layered {
            // They would cover a part of it.
            self.view.retain(|path, _| !path.starts_with(place));
            self.view.insert(
                place.clone(),
                Mount::Bind { source: layered.merged.to_path_buf(), writable: true },
            );
        }
        if has_real_home {
            return Ok(None);
        }
        self.view.insert(
            session.home.to_path_buf(),
            Mount::Bind { source: private.clone(), writable: true },
        );
        Ok(Some(private))
    }

    pub fn has_real_home(&self, session: &Session) -> bool {
        session.home.parent().is_none()
            || self.profile.granted().any(|path| session.home.starts_with(path))
    }

    /// Call when the view has all else. The directories that lead to the workspace are the user's, and not a tool's.
    pub fn keep_users_directories_apart(&mut self) {
        let home = self.home;
        let tops = self.view.keys().filter_map(|path| path.strip_prefix(home).ok()?.iter().next());
        for top in
            Vec::from_iter(tops.filter(|top| !private_home::takes(top)).map(|top| home.join(top)))
        {
            if self.view.get(&top).is_none_or(|mount| *mount == Mount::Directory) {
                self.view.insert(top, Mount::Empty);
            }
        }
    }

    /// Unless the command has the file itself.
    pub fn add_copy(&mut self, path: &Path, content: String) {
        if !self.is_in_root(path) && !self.profile.granted().any(|granted| granted.path() == path) {
            self.view.retain(|inner, _| inner != path);
            self.view.insert(path.to_owned(), Mount::File(content));
            self.copies.push(path.to_owned());
        }
    }

    pub fn add_settings(&mut self, credentials: &[Credential]) -> Vec<SettingsCopy> {
        let mut copies = Vec::new();
        let mut note = |path: PathBuf, text: String, shown: &str| {
            copies.push(SettingsCopy { path, has_login: text != shown, text })
        };
        for (file, text) in tool_files::settings(self.home) {
            if self.programs.is_writable(&file.source) {
                // As in a repository of dotfiles. A command decides where it leads, so its text is not used.
                let real = resolve(&file.source);
                if self.is_in_root(&real) && !self.is_in_root(&file.shown_at) {
                    self.view.insert(file.shown_at, Mount::Link(real));
                }
            } else if !self.sensitive.is_denied(&file.source, false) {
                let shown = logins::redact(&text, credentials);
                note(file.source, text, &shown);
                self.add_copy(&file.shown_at, shown);
            }
        }
        for file in tool_files::installations_settings() {
            if self.access(&file).is_none() || self.programs.is_writable(&file) {
                continue;
            }
            let Some(text) = tool_files::read_settings(&file) else { continue };
            let shown = logins::redact(&text, credentials);
            if shown != text {
                self.redact(&file, shown.clone());
            }
            note(file, text, &shown);
        }
        // Before version 11, pnpm has no variable of its own, and npm warns of the one that they share.
        let pnpm = self.home.join(".config/pnpm/rc");
        let users = match self.view.get(&pnpm) {
            Some(Mount::File(text)) => text.as_str(),
            _ => "",
        };
        self.add_copy(&pnpm, format!("store-dir={}\n{users}", pnpm_store(self.home).display()));
        copies
    }

    /// Shows the user's own certificate authorities. Each file of them has the session's too, if there is one.
    pub fn add_certificates(&mut self, trust: &SandboxTrust) {
        if let Some(bundle) = &trust.bundle {
            self.view.insert(SandboxTrust::BUNDLE.into(), Mount::File(bundle.to_string()));
        }
        for file in &trust.users.users_files {
            let real = resolve(file);
            if self.can_add(&real) && !byleave_assess::sensitive_paths::holds_key_or_login(&real) {
                self.link(file);
                match &trust.bundle {
                    Some(bundle)
                        if real.extension().is_some_and(|it| it == "pem" || it == "crt") =>
                    {
                        self.add_copy(&real, bundle.to_string())
                    }
                    _ => self.bind(&real, Access::Read),
                }
            }
        }
    }
}
