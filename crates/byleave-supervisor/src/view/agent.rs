//! What an agent's own sandbox has beside what a command's does.

use super::planner::{Access, Planner};
use byleave_core::{Context, Result};
use byleave_host::os::confinement::MOUNT_POINT_BIT;
use byleave_host::path::{rebase, resolve};
use byleave_sandbox::{Mount, View};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct AgentFiles {
    /// What stands in for the home directory during one launch.
    pub home: PathBuf,
    /// Whether the agent has had it, so that no path in it can be trusted.
    pub is_home_in_use: bool,
    /// Where the tools that an agent starts keep their own files: the paths in the home, each with its source.
    pub tools: Vec<(PathBuf, PathBuf)>,
    /// The agent's own files. Whether they can be changed is for the guard to say.
    pub state: Vec<PathBuf>,
    /// The user's files, of which it gets those that are no secret.
    pub readable: Vec<PathBuf>,
    pub redacted: Vec<(PathBuf, String)>,
    /// The directories of byleave's that it changes with no guard, each after its place in the sandbox.
    pub writable: Vec<(PathBuf, PathBuf)>,
    /// What is byleave's own making.
    pub mounts: View,
}

impl Planner<'_> {
    pub fn add_agents_files(&mut self, agent: &AgentFiles) {
        self.view.insert(
            self.home.to_owned(),
            Mount::Bind { source: agent.home.clone(), writable: true },
        );
        let is_open = |path: &&PathBuf| {
            let real = resolve(path);
            let is_secret = self.sensitive.names_secret(path) || self.sensitive.names_secret(&real);
            !is_secret && !self.sensitive.is_denied(&real, real.is_dir())
        };
        for path in Vec::from_iter(agent.state.iter().chain(agent.readable.iter().filter(is_open)))
        {
            let real = resolve(path);
            let meets = |other: &Path| real.starts_with(other) || other.starts_with(&real);
            let is_too_much =
                self.home.starts_with(&real) || self.own.directories().into_iter().any(meets);
            // A command decides where a link in the workspace leads.
            let is_redirected = self.programs.is_writable(path) && !self.is_in_root(&real);
            if is_too_much || is_redirected || !real.exists() {
                continue;
            }
            self.link(path);
            if self.access(&real).is_none() && !self.is_in_root(&real) {
                self.bind(&real, Access::Read);
            }
        }
        for (path, text) in &agent.redacted {
            let real = resolve(path);
            if self.access(&real).is_some() && !self.is_in_root(&real) {
                self.view.insert(real, Mount::File(text.clone()));
            }
        }
        self.view.extend(agent.mounts.clone());
    }

    /// A view's links are made only where nothing of the host's is mounted, so those in the home are made here.
    pub fn make_links_in_agents_home(&self, agent: &AgentFiles) -> Result<()> {
        for (path, mount) in self.view.iter().filter(|_| !agent.is_home_in_use) {
            let holder = path
                .ancestors()
                .skip(1)
                .find(|above| self.view.get(*above).is_some_and(|it| *it != Mount::Directory));
            if let (Mount::Link(target), Some(link)) = (mount, rebase(path, self.home, &agent.home))
                && holder == Some(self.home)
            {
                let mut directories = std::fs::DirBuilder::new();
                let made = directories
                    .recursive(true)
                    .mode(0o700 | MOUNT_POINT_BIT)
                    .create(link.parent().unwrap_or(&link));
                made.and_then(|()| std::os::unix::fs::symlink(target, &link))
                    .doing(format_args!("show the link {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Call when the view has all else. No mount point is made in these, so none is left there for the next launch.
    pub fn add_agents_tools(&mut self, agent: &AgentFiles) {
        for (path, source) in &agent.tools {
            let mut above = path.ancestors().take_while(|above| *above != self.home);
            if self.paths_below(path).is_empty() && !above.any(|it| self.view.contains_key(it)) {
                self.view
                    .insert(path.clone(), Mount::Bind { source: source.clone(), writable: true });
            }
        }
    }
}
