//! What a sandbox's git needs: the user's settings, and the helpers that lead to the supervisor.

use super::Scans;
use super::planner::{Access, Planner};
use byleave_assess::{logins, tool_files, toolchain};
use byleave_core::Result;
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_git::helper;
use byleave_host::home::own_program;
use byleave_host::os::confinement::WHOLE_PROGRAM;
use byleave_host::path::resolve;
use byleave_sandbox::Mount;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The directories in which the gits on `PATH` have their own programs.
fn git_cores() -> BTreeSet<PathBuf> {
    let programs =
        toolchain::on_path().chain(["/usr/bin".into()]).map(|directory| directory.join("git"));
    let prefixes = programs
        .filter(|git| git.exists())
        .filter_map(|git| Some(resolve(&git).parent()?.parent()?.to_owned()));
    let candidates = prefixes.flat_map(|prefix| {
        ["libexec/git-core", "lib/git-core", "libexec/git"].map(|it| prefix.join(it))
    });
    candidates.filter(|directory| directory.is_dir()).map(|directory| resolve(&directory)).collect()
}

impl Planner<'_> {
    pub fn add_git_helpers(&mut self) -> Result<()> {
        let (directory, program) =
            (Path::new(helper::DIRECTORY), Mount::Bind { source: own_program()?, writable: false });
        self.view.insert(WHOLE_PROGRAM.into(), program.clone());
        self.view.extend(
            helper::NAMES
                .iter()
                .map(|name| (directory.join(name), Mount::Link(WHOLE_PROGRAM.into()))),
        );
        for core in git_cores() {
            let source = resolve(&core.join("git-remote-http"));
            if self.access(&source).is_none() || self.is_in_root(&source) || !source.is_file() {
                continue;
            }
            let real = helper::real_http_helper(&core);
            if let Some((there, prefix)) = real.ancestors().nth(3).zip(core.ancestors().nth(2)) {
                self.view.insert(there.join("lib"), Mount::Link(prefix.join("lib")));
            }
            self.view.insert(real, Mount::Bind { source, writable: false });
            let covered = helper::HTTP_HELPERS.iter().map(|name| resolve(&core.join(name)));
            self.view
                .extend(covered.filter(|path| path.is_file()).map(|path| (path, program.clone())));
        }
        Ok(())
    }

    /// `ignored` has more lines for git's ignore file.
    pub fn add_git_settings(
        &mut self,
        session: &Session,
        scan: &WorkspaceScan,
        ignored: &str,
        has_helpers: bool,
    ) {
        let mut config = format!("{}[safe]\ndirectory = *\n", scan.git_config);
        if has_helpers {
            config += &helper::configuration();
        }
        if !self.profile.write.contains(&session.workspace) {
            // Git LFS stores each file that it looks at, even for `git status`.
            config += "[lfs]\nstorage = /var/tmp/lfs\n";
        }
        self.add_copy(&session.home.join(".gitconfig"), config);
        self.add_copy(
            &session.home.join(".config/git/ignore"),
            format!("{}\n{ignored}", self.read_ignore_file(&scan.git_ignore).unwrap_or_default()),
        );
        let xdg_config = session.home.join(".config/git/config");
        if self.access(&xdg_config).is_some() && xdg_config.is_file() {
            // The copy has its settings already.
            self.add_copy(&xdg_config, String::new());
        }
        for file in scan
            .git_files
            .iter()
            .filter(|file| file.exists() && !self.programs.is_writable(file))
            .collect::<Vec<_>>()
        {
            let real = resolve(file);
            if self.can_add(&real) {
                self.link(file);
                self.bind(&real, Access::Read);
            }
        }
    }

    /// In a repository of dotfiles, a command can make it a link to any file.
    fn read_ignore_file(&self, file: &Path) -> Option<String> {
        if !self.programs.is_writable(file) {
            return tool_files::read_settings(file);
        }
        let real = resolve(file);
        self.access(&real).and_then(|_| tool_files::read_without_links(&real))
    }

    /// Returns the configurations that are shown without their logins.
    pub fn hide_git_logins(&mut self, scans: &Scans) -> Vec<PathBuf> {
        let system = Path::new("/etc/gitconfig");
        let systems =
            tool_files::read_settings(system).map(|text| (logins::redact_git_config(&text), text));
        if let Some((shown, _)) = systems.filter(|(shown, text)| shown != text) {
            self.redact(&resolve(system), shown);
        }
        let configs = scans.iter().flat_map(|(_, scan)| &scan.redacted);
        configs
            .filter(|(path, shown)| self.redact(path, shown.clone()))
            .map(|(path, _)| path.to_path_buf())
            .collect()
    }
}
