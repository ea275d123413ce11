//! The command line. Scripts depend on these names.

use crate::commands::{
    answer, broker, check, claim, demo, exec, forward, install, jobs, lists, mode, protocols,
    rules, run, show, submit, undo, users, web,
};
use byleave_agents::agent::Agent;
use byleave_agents::agents;
use byleave_core::mode::Mode;
use byleave_core::request::MAX_WAIT_SECONDS;
use byleave_core::session::Options;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{Home, user_home};
use byleave_host::path::resolve;
use clap::{Args, Parser, Subcommand};
use std::path::{Path, PathBuf};

/// The approval gate and sandbox for AI coding agents.
#[derive(Parser)]
#[command(
    name = "byleave",
    version,
    after_help = "With no command, byleave opens the inbox of all agents.\nStart with: byleave demo, then byleave run -- claude"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Keep policy, state and socket in this directory [default: $BYLEAVE_HOME, else the XDG directories]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    home: Option<PathBuf>,
    /// From now on, use this PostgreSQL database for this home, or `sqlite` again
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "BYLEAVE_DATABASE",
        hide_env_values = true,
        display_order = 101
    )]
    pub database: Option<String>,
    #[arg(long, global = true, hide = true, requires_all = ["state_dir", "cache_dir"])]
    config_dir: Option<PathBuf>,
    #[arg(long, global = true, hide = true, requires = "config_dir")]
    state_dir: Option<PathBuf>,
    #[arg(long, global = true, hide = true, requires = "config_dir")]
    cache_dir: Option<PathBuf>,
}

impl Cli {
    pub fn home(&self) -> Result<Home> {
        Home::from_arguments(|flag| match flag {
            "--home" => self.home.clone(),
            "--config-dir" => self.config_dir.clone(),
            "--state-dir" => self.state_dir.clone(),
            _ => self.cache_dir.clone(),
        })
    }
}

// Only the flags of the command that is given are built, since `claim` and `exec` start on every tool call.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start an agent under byleave
    Run(run::Run),
    /// Put one command through the gate, and run it
    Exec(exec::Exec),
    /// Stand between an editor and an ACP agent
    Acp(protocols::Acp),
    /// Serve gated tools over MCP, or gate another MCP server's
    Mcp(protocols::Mcp),
    /// List the waiting requests, oldest first
    Pending(lists::Pending),
    /// Show one request in full
    Show(show::Show),
    /// Approve a request
    Allow(answer::Allow),
    /// Refuse a request
    Reject(answer::Reject),
    /// List sessions
    Sessions(Format),
    /// Change a session's mode
    Mode(mode::SetMode),
    /// Explain the decision for a shell line, without running it
    Check(check::Check),
    /// Manage rules
    #[command(subcommand)]
    Rules(rules::Rules),
    /// Submit Python or shell code, to run in the sandbox once it is approved
    Submit(submit::Submit),
    /// List queued, running and recent jobs
    Jobs(jobs::Jobs),
    /// Kill a running job, or take back a queued one
    Cancel { job: String },
    /// Show what a turn changed in this workspace
    Diff(undo::Diff),
    /// Take back what a turn changed in this workspace
    Undo(undo::Undo),
    /// Open a sandboxed server's port on this machine's loopback
    Forward(forward::Forward),
    /// Show the history
    Log(lists::Log),
    /// Serve your inbox to a browser
    Web(web::Web),
    /// Serve the tray and the HTTP API to a team
    Serve(web::Serve),
    /// Manage a server's users
    #[command(subcommand)]
    Users(users::Users),
    /// Manage a server's tokens
    #[command(subcommand)]
    Tokens(users::Tokens),
    /// Add lasting hooks to an agent's settings
    Install(install::Install),
    /// Remove byleave from an agent's settings
    Uninstall {
        #[arg(value_parser = agents::parse, help = agents::names())]
        agent: &'static dyn Agent,
    },
    /// Take a one-minute tour in a throw-away project
    Demo(demo::Demo),
    /// Check that the sandbox, the policy, the broker and each agent work here
    Doctor,
    /// Look at or stop the background process
    #[command(subcommand)]
    Broker(broker::Broker),
    /// What an agent's hook runs: reads its payload on standard input
    Hook {
        #[arg(value_parser = agents::parse, help = agents::names())]
        agent: &'static dyn Agent,
    },
    /// What a wrapped command runs: spends a ticket, and runs the command that it stands for
    Claim(claim::Claim),
    /// Write the manual pages, the shell completions and the command reference into a directory
    #[command(hide = true)]
    Describe { directory: PathBuf },
    #[command(hide = true)]
    Worker {
        /// Only try whether a sandbox can be built
        #[arg(long)]
        probe: bool,
    },
}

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
    pub add_dir: Vec<PathBuf>,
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

pub fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().doing("find the current directory")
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
        let home = user_home()?;
        let root = |directory: &PathBuf| {
            let real = resolve(&cwd.join(directory));
            byleave_assess::git::check_root(&real, &home).map(|()| real.into())
        };
        let (workspace, add_dirs) = (
            self.workspace.as_ref().map(root).transpose()?,
            self.add_dir.iter().map(root).collect::<Result<_>>()?,
        );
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

pub fn accepts_full_access(yes: bool) -> Result<bool> {
    Ok(yes
        || (crate::output::has_person()
            && crate::output::confirm(&format!("{}. Go on?", Mode::FULL_ACCESS_WARNING))?))
}
