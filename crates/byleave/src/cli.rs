//! The command line, and which command runs for it. Scripts depend on these names.

use crate::commands::{
    answer, broker, check, claim, demo, describe, devices, doctor, exec, forward, init, install,
    jobs, join, log, mode, pending, protocols, review, rules, run, sessions, show, status, submit,
    team, undo, users, web,
};
use byleave_agents::agent::Agent;
use byleave_agents::agents;
use byleave_agents::hook_event::Agents;
use byleave_core::Result;
use byleave_host::home::Home;
use clap::{CommandFactory, Parser, Subcommand};
use std::path::PathBuf;

/// The approval gate and sandbox for AI coding agents.
#[derive(Parser)]
#[command(
    name = "byleave",
    version,
    after_help = "With no command, byleave opens the inbox of all agents.\nStart with: byleave \
        demo, byleave init, then byleave run -- claude"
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
    /// Propose a policy for your agents, toolchains, remotes and tokens
    Init(init::Init),
    /// Say what is protected now
    Status(status::Status),
    /// Start an agent under byleave
    Run(run::Run),
    /// Put one command through the gate, and run it
    Exec(exec::Exec),
    /// Stand between an editor and an ACP agent
    Acp(protocols::Acp),
    /// Serve gated tools over MCP, or gate another MCP server's tools and resources
    Mcp(protocols::Mcp),
    /// List the waiting requests, oldest first
    Pending(pending::Pending),
    /// Show one request in full
    Show(show::Show),
    /// Approve a request
    Allow(answer::Allow),
    /// Refuse a request
    Reject(answer::Reject),
    /// List sessions, or end one
    Sessions(sessions::Sessions),
    /// Change a session's mode
    Mode(mode::SetMode),
    /// Explain the decision for a shell line, without running it
    Check(check::Check),
    /// Manage rules
    #[command(subcommand)]
    Rules(rules::Rules),
    /// Submit Python or shell code, to run in the sandbox once it is approved
    Submit(submit::Submit),
    /// List queued, running and recent jobs, and services
    Jobs(jobs::Jobs),
    /// Kill a running job or a service, or take back a queued one
    Cancel { job: String },
    /// Show what a turn changed in this workspace
    Diff(undo::Diff),
    /// Take back what a turn changed in this workspace
    Undo(undo::Undo),
    /// Open a sandboxed server's port on this machine's loopback
    Forward(forward::Forward),
    /// Tell what the agents did: each session's turns, with what deserves a look
    Review(review::Review),
    /// Search the history, or check that nobody has changed it
    Log(log::Log),
    /// Serve your inbox to a browser
    Web(web::Web),
    /// List the devices that are paired with your tray, pair one, or revoke one
    Devices(devices::Devices),
    /// Join this machine to a team's server, which gets its requests and history, and gives it the team's policy
    Join(join::Join),
    /// Leave the team's server
    Leave(join::Leave),
    /// Publish a team's policy, see its machines, and read everyone's history
    Team(team::Team),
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

/// Returns the exit status.
pub fn run(cli: Cli) -> Result<u8> {
    byleave_sandbox::use_built_in_name_services();
    let home = cli.home()?;
    // The tour leaves the user's own home as it is.
    let is_demo = matches!(cli.command, Some(Command::Demo(_)));
    cli.database
        .iter()
        .filter(|given| !given.is_empty() && !is_demo)
        .try_for_each(|given| crate::database::choose(&home, given))?;
    let done = match cli.command {
        Some(Command::Submit(submit)) => return submit.run(&home),
        Some(Command::Jobs(jobs)) => return jobs.run(&home),
        Some(Command::Worker { probe: false }) => {
            return byleave_supervisor::worker::work(&home, &Agents).map(|worked| (!worked).into());
        }
        Some(Command::Worker { probe: true }) => byleave_supervisor::trial::try_sandbox(),
        Some(Command::Web(web)) => web.run(home),
        Some(Command::Serve(serve)) => serve.run(home),
        Some(Command::Users(users)) => users.run(&home),
        Some(Command::Tokens(tokens)) => tokens.run(&home),
        Some(Command::Run(run)) => return run.run(home),
        Some(Command::Exec(exec)) => return exec.run(home),
        Some(Command::Claim(claim)) => return claim.run(&home),
        Some(Command::Hook { agent }) => {
            return Ok(byleave_agents::hook::main(
                &[
                    vec![agent.name().into()],
                    home.arguments().iter().map(|word| word.as_os_str().into()).collect(),
                ]
                .concat(),
            ));
        }
        Some(Command::Demo(demo)) => return demo.run(),
        Some(Command::Describe { directory }) => describe::run(Cli::command(), &directory),
        Some(Command::Doctor) => return Ok(doctor::run(&home)),
        None if crate::output::can_draw() => byleave_dock::inbox(home),
        None => pending::Pending::default().run(&home),
        Some(Command::Acp(acp)) => acp.run(home),
        Some(Command::Mcp(mcp)) => mcp.run(home),
        Some(Command::Pending(pending)) => pending.run(&home),
        Some(Command::Show(show)) => show.run(&home),
        Some(Command::Allow(allow)) => allow.run(&home),
        Some(Command::Reject(reject)) => reject.run(&home),
        Some(Command::Sessions(sessions)) => sessions.run(&home),
        Some(Command::Mode(mode)) => mode.run(&home),
        Some(Command::Check(check)) => check.run(&home),
        Some(Command::Rules(rules)) => rules.run(&home),
        Some(Command::Cancel { job }) => jobs::cancel(&home, job),
        Some(Command::Diff(diff)) => diff.run(&home),
        Some(Command::Undo(undo)) => undo.run(&home),
        Some(Command::Forward(forward)) => forward.run(&home),
        Some(Command::Init(init)) => init.run(&home),
        Some(Command::Status(status)) => status.run(&home),
        Some(Command::Review(review)) => review.run(&home),
        Some(Command::Devices(devices)) => devices.run(&home),
        Some(Command::Log(log)) => return log.run(&home),
        Some(Command::Join(join)) => join.run(&home),
        Some(Command::Leave(leave)) => leave.run(&home),
        Some(Command::Team(team)) => team.run(&home),
        Some(Command::Install(install)) => install.run(home),
        Some(Command::Uninstall { agent }) => install::uninstall(&home, agent),
        Some(Command::Broker(broker)) => broker.run(home),
    };
    done.map(|()| 0)
}
