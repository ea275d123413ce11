//! `byleave acp` and `byleave mcp`, whose standard streams belong to a protocol.

use crate::confining::ConfinementFlag;
use crate::flags::SessionFlags;
use crate::local::{self, current_directory};
use crate::output::note;
use byleave_agents::acp::SandboxSetup;
use byleave_agents::acp::setup::{self, Setup};
use byleave_agents::agent::Agent;
use byleave_agents::agents;
use byleave_agents::launcher::Order;
use byleave_core::mode::Mode;
use byleave_core::session::Options;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{Home, user_home};
use byleave_protocol::Client;
use byleave_protocol::call::Register;
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Acp {
    #[arg(long, value_parser = agents::parse, help = format!("{} [default: by the program's name]", agents::names()))]
    agent: Option<&'static dyn Agent>,
    #[command(flatten)]
    confinement: ConfinementFlag,
    #[command(flatten)]
    session: SessionFlags,
    /// The ACP agent's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "AGENT")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Mcp {
    #[command(flatten)]
    session: SessionFlags,
    /// A header for a remote server, as 'Name: value'. `${NAME}` in the value stands for that variable
    #[arg(long = "header", value_name = "HEADER", requires = "server")]
    headers: Vec<String>,
    /// The command or the https address of a server to gate [default: serve byleave's own tools]
    #[arg(trailing_var_arg = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

impl Acp {
    pub fn run(self, home: Home) -> Result<()> {
        let cwd = current_directory()?;
        let agent = self.agent.or_else(|| setup::recognise(&self.command));
        let mut options = self.session.options(&cwd)?;
        let initial = std::env::var("INITIAL_AGENT_MODE")
            .ok()
            .filter(|name| !name.is_empty())
            .map(|name| name.parse())
            .transpose()
            .doing("read INITIAL_AGENT_MODE")?;
        // The proxy gives it to new sessions only, so that a loaded one keeps its own.
        let mode = options.mode.take().or(initial);
        if mode == Some(Mode::FullAccess) && !self.session.yes {
            return Err(
                Failure::refusal(Mode::FULL_ACCESS_WARNING).hint("pass --yes to accept that")
            );
        }
        if agent.is_none() {
            note(
                "this agent is unknown, so byleave gates only what it asks of the editor, and not each of its commands",
            );
        }
        // An editor may start its agent anywhere, and name the workspace with each session.
        let workspace =
            byleave_assess::git::workspace(&cwd, options.workspace.as_deref(), &user_home()?)
                .unwrap_or_default();
        let settings_of = |home: &Home, workspace: &Path| {
            local::current_policy(home, workspace).map(|policy| policy.settings)
        };
        let settings = settings_of(&home, if workspace.is_absolute() { &workspace } else { &cwd })?;
        let mut confining = self.confinement.choose(
            &Options { mode, ..options.clone() },
            &workspace,
            &cwd,
            settings,
        )?;

        let setup = Setup::new(&Order {
            agent,
            words: &self.command,
            cwd: &cwd,
            own: &home,
            confining: confining.as_ref(),
        })?;
        options.rules = setup.rules();
        if let Some(confining) = &mut confining {
            confining.session.options = options.clone();
        }
        Client::start(&home)?
            .call(&Register { launch: setup.launch.id.clone().into(), options })?;
        let confinement = confining.map(|confining| SandboxSetup { confining, settings_of });
        byleave_agents::acp::serve(home, setup, confinement, mode, self.session.yes)
    }
}

impl Mcp {
    pub fn run(self, home: Home) -> Result<()> {
        let cwd = current_directory()?;
        let options = self.session.options(&cwd)?;
        let cwd = options
            .workspace
            .as_ref()
            .filter(|workspace| !cwd.starts_with(workspace))
            .map_or(cwd, |workspace| workspace.to_path_buf());
        let launch = byleave_host::id::random_id(16)?;
        Client::start(&home)?.call(&Register { launch: launch.clone().into(), options })?;
        byleave_agents::mcp::serve(home, launch, cwd, &self.server, &self.headers)
    }
}
