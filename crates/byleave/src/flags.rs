//! The flags that several commands share.

use byleave_assess::git;
use byleave_core::history::{self, Search};
use byleave_core::mode::Mode;
use byleave_core::request::MAX_WAIT_SECONDS;
use byleave_core::session::Options;
use byleave_core::text::OsText;
use byleave_core::{Failure, Result, Timestamp};
use byleave_host::home::user_home;
use byleave_host::path::resolve;
use clap::Args;
use std::path::{Component, Path, PathBuf};

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct SessionFlags {
    /// ask-always, read-only, ask, sandbox or full-access [default: the policy's, else sandbox]
    #[arg(long)]
    mode: Option<Mode>,
    /// Accept the warning of full-access
    #[arg(long)]
    pub yes: bool,
    /// The directory to work in [default: the enclosing git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// One more directory that commands can change
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// How long a request waits for an answer [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_WAIT_SECONDS)))]
    wait: Option<u32>,
    /// Never ask: refuse whatever would
    #[arg(long)]
    unattended: bool,
    /// Show no prompt in this terminal; answer from another
    #[arg(long)]
    no_dock: bool,
}

impl SessionFlags {
    pub fn has_dock(&self) -> bool {
        !self.no_dock && !self.unattended && crate::output::can_draw()
    }
    pub fn options(&self, cwd: &Path) -> Result<Options> {
        if self.mode == Some(Mode::FullAccess) && !accepts_full_access(self.yes)? {
            return Err(
                Failure::refusal(Mode::FULL_ACCESS_WARNING).hint("pass --yes to accept that")
            );
        }
        let workspace = roots(self.workspace.as_slice(), cwd)?.pop();
        let add_dirs = roots(&self.add_dir, cwd)?;
        Ok(Options {
            mode: self.mode,
            workspace,
            add_dirs,
            wait: self.wait,
            unattended: self.unattended,
            rules: Vec::new(),
        })
    }
}

/// The real paths of directories that commands are to change. It fails if one is too wide for that.
pub fn roots(directories: &[PathBuf], cwd: &Path) -> Result<Vec<OsText>> {
    let home = user_home()?;
    let root = |directory: &PathBuf| {
        let real = resolve(&cwd.join(directory));
        git::check_root(&real, &home).map(|()| real.into())
    };
    directories.iter().map(root).collect()
}

pub fn accepts_full_access(yes: bool) -> Result<bool> {
    Ok(yes
        || (crate::output::has_person()
            && crate::output::confirm(&format!("{}. Go on?", Mode::FULL_ACCESS_WARNING))?))
}

// Narrows a list to some of the agents' work. As a doc comment, this would replace the summary of each command that has it.
#[derive(Args, Default)]
pub struct Whose {
    /// Only this project, by its path or its directory's name
    #[arg(long)]
    project: Option<PathBuf>,
    /// Only this agent, such as claude or exec
    #[arg(long)]
    agent: Option<String>,
}

impl Whose {
    pub fn search(self) -> Result<Search> {
        let here = crate::local::current_directory()?;
        let user_home = user_home()?;
        // A bare name is no path, or a folder called `shop` here would hide the project of that name.
        let project = self.project.map(|given| match given.components().collect::<Vec<_>>()[..] {
            [Component::Normal(name)] => OsText::from(name).to_string(),
            _ => {
                let directory = resolve(&here.join(given));
                let tree = git::work_tree(&directory, &user_home).unwrap_or(&directory);
                OsText::from(git::project(tree)).to_string()
            }
        });
        Ok(Search { project, agent: self.agent, ..Search::default() })
    }
}

pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    history::parse_time(text, Timestamp::now(), jiff::tz::TimeZone::system())
}
