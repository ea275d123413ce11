//! `byleave run`

use crate::flags::SessionFlags;
use crate::local;
use crate::local::current_directory;
use crate::output::note;
use byleave_agents::agent::Agent;
use byleave_agents::{agents, launcher};
use byleave_core::mode::Mode;
use byleave_core::{Context, Failure, Result};
use byleave_dock::Docked;
use byleave_host::home::{Home, user_home};
use byleave_host::os::attributes::Attributes;
use byleave_host::relay::{self, Attachment};
use byleave_host::terminal::TerminalUse;
use byleave_protocol::Client;
use byleave_protocol::call::Register;
use byleave_sandbox::{Confinement, Program, Spec};
use byleave_supervisor::trial;
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, value_parser = agents::parse, help = format!("{} [default: the program's name]", agents::names()))]
    agent: Option<&'static dyn Agent>,
    #[command(flatten)]
    session: SessionFlags,
    /// The agent's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(mut self, home: Home) -> Result<u8> {
        let (cwd, name) = (current_directory()?, self.command.remove(0));
        let unknown = || {
            Failure::new(format!("{} is not an agent that byleave knows", name.display())).hint(
                format!(
                    "name it with --agent, as one of {}; for one command, use `byleave exec`",
                    agents::names()
                ),
            )
        };
        let agent = self
            .agent
            .or_else(|| agents::find(Path::new(&name).file_stem()?.to_str()?))
            .ok_or_else(unknown)?;
        let launch = launcher::for_terminal(agent, Path::new(&name), &self.command, &cwd, &home)?;
        self.session.add_dir.extend(launch.add_dirs.clone());
        let mut options = self.session.options(&cwd)?;
        options.rules = launch.rules.restricting(&launch.project);

        // What would fail every call is better said once, before the agent takes the screen.
        let workspace =
            byleave_assess::git::workspace(&cwd, options.workspace.as_deref(), &user_home()?)?;
        let policy =
            local::policy(&home, &workspace, &local::stored_rules(&home, &workspace)?, None)?;
        policy.warnings.iter().chain(&byleave_supervisor::tier::warning()).for_each(note);
        if let Some(warning) = local::exposure(&workspace, &policy.settings)? {
            note(warning);
        }
        if options.mode != Some(Mode::FullAccess) {
            trial::try_sandbox()
                .unwrap_or_else(|failure| note(format!("commands will be refused: {failure}")));
        }
        launch.notes.iter().for_each(note);

        Client::start(&home)?.call(&Register { launch: launch.id.clone().into(), options })?;
        let argv = launch.argv().into_iter().map(Into::into).collect();
        let env = std::env::vars_os().chain(launch.env.clone());
        let attributes = Attributes::of_this_process().doing("look at this process")?;
        let terminal = TerminalUse::of_this_process().filter(|_| self.session.has_dock());
        let spec = Spec {
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
            terminal,
            shares_group: terminal.is_none(),
            ..Spec::new(argv, cwd.into(), Confinement::Agent, attributes)
        };
        let mut agent = Program::prepare_here(spec).map_err(trial::explain)?;
        let ended = match agent.terminal.take().zip(terminal) {
            Some((master, usage)) => {
                let id = launch.id.clone();
                let mut dock =
                    Docked::new(home, move |request| request.launch.as_deref() == Some(&id));
                let attachment = Attachment::Terminal { master, usage, max_output: u64::MAX };
                relay::run(&mut agent, attachment, &mut dock)
            }
            None => relay::run(&mut agent, Attachment::SharedGroup, &mut ()),
        };
        let exit = ended.doing("follow the agent")?;
        launch.check_not_stopped()?;
        drop(launch);
        Ok(exit.imitate())
    }
}
