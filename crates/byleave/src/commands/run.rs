//! `byleave run`

use crate::confining::ConfinementFlag;
use crate::flags::SessionFlags;
use crate::local;
use crate::local::current_directory;
use crate::output::note;
use byleave_agents::agent::Agent;
use byleave_agents::confined::{self, Asking, ConfinedLaunch, Confining, Connection, Servers};
use byleave_agents::launch::Launch;
use byleave_agents::launcher::Order;
use byleave_agents::{agents, launcher};
use byleave_core::mode::Mode;
use byleave_core::request::Request;
use byleave_core::{Context, Failure, Result};
use byleave_dock::Docked;
use byleave_host::home::{Home, user_home};
use byleave_host::os::attributes::Attributes;
use byleave_host::relay::{self, Attachment, EventHandler, Exit};
use byleave_host::terminal::TerminalUse;
use byleave_protocol::Client;
use byleave_protocol::call::Register;
use byleave_sandbox::{Confinement, Program, Spec};
use byleave_supervisor::{asker, gate, trial};
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, value_parser = agents::parse, help = format!("{} [default: the program's name]", agents::names()))]
    agent: Option<&'static dyn Agent>,
    #[command(flatten)]
    confinement: ConfinementFlag,
    #[command(flatten)]
    session: SessionFlags,
    /// The agent's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn attachment(master: Option<OwnedFd>, usage: Option<TerminalUse>) -> Option<Attachment> {
    master.zip(usage).map(|(master, usage)| Attachment::Terminal {
        master,
        usage,
        max_output: u64::MAX,
    })
}

impl Run {
    pub fn run(self, home: Home) -> Result<u8> {
        let (cwd, name) = (current_directory()?, Path::new(&self.command[0]));
        let agent = self.agent.or_else(|| agents::find(name.file_stem()?.to_str()?));
        let mut options = self.session.options(&cwd)?;
        // What would fail every call is better said once, before the agent takes the screen.
        let directory = launcher::working_directory(agent, &self.command, &cwd);
        let workspace = byleave_assess::git::workspace(
            &directory,
            options.workspace.as_deref(),
            &user_home()?,
        )?;
        let policy = local::current_policy(&home, &workspace)?;
        policy.warnings.iter().chain(&byleave_supervisor::tier::warning()).for_each(note);
        if let Some(warning) = local::exposure(&workspace, &policy.settings)? {
            note(warning);
        }
        let mut confining = self.confinement.choose(&options, &workspace, &cwd, policy.settings)?;
        match (agent, &confining) {
            (None, None) => {
                let cause = format!(
                    "{} is not an agent that byleave knows, so on the host nothing would gate it",
                    name.display()
                );
                return Err(Failure::new(cause).hint(format!(
                    "name it with --agent, as one of {}; for one command, use `byleave exec`",
                    agents::names()
                )));
            }
            (None, Some(_)) => note(format!(
                "{} is not an agent that byleave knows, so its commands are NOT gated one by one, and they can read its sign-in. \
                 All of it runs in one sandbox, where protected files and the network ask, and `byleave undo` takes back its changes. \
                 If it is one of {}, say so with --agent",
                name.display(),
                agents::names()
            )),
            (Some(_), None) if options.mode != Some(Mode::FullAccess) => trial::try_sandbox()
                .unwrap_or_else(|failure| note(format!("commands will be refused: {failure}"))),
            (Some(_), _) => {}
        }

        let order = Order {
            agent,
            words: &self.command,
            cwd: &cwd,
            own: &home,
            confining: confining.as_ref(),
        };
        let mut launch = launcher::for_terminal(&order)?;
        options.add_dirs.extend(crate::flags::roots(&launch.add_dirs, &cwd)?);
        options.rules = launch.rules.restricting(&launch.project);
        launch.notes.iter().for_each(note);
        if let Some(confining) = &mut confining {
            confining.session.options = options.clone();
        }
        Client::start(&home)?.call(&Register { launch: launch.id.clone().into(), options })?;

        let exit = match &confining {
            Some(confining) => self.run_confined(agent, &mut launch, confining)?,
            None => self.run_on_host(&launch)?,
        };
        launch.check_not_stopped()?;
        drop(launch);
        Ok(exit.imitate())
    }

    fn dock(&self, launch: &Launch, has_terminal: bool) -> Box<dyn EventHandler> {
        if !has_terminal || !self.session.has_dock() {
            return Box::new(());
        }
        let id = launch.id.clone();
        Box::new(Docked::new(launch.hook.home.clone(), move |request| {
            request.launch.as_deref() == Some(&id)
        }))
    }

    fn run_on_host(&self, launch: &Launch) -> Result<Exit> {
        let argv = launch.argv().into_iter().map(Into::into).collect();
        let env = std::env::vars_os().chain(launch.env.clone());
        let attributes = Attributes::of_this_process().doing("look at this process")?;
        let terminal = TerminalUse::of_this_process().filter(|_| self.session.has_dock());
        let spec = Spec {
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
            terminal,
            shares_group: terminal.is_none(),
            ..Spec::new(
                argv,
                launch.project.started_in.clone().into(),
                Confinement::Agent,
                attributes,
            )
        };
        let mut agent = Program::prepare_here(spec).map_err(trial::explain)?;
        let attachment =
            attachment(agent.terminal.take(), terminal).unwrap_or(Attachment::SharedGroup);
        relay::run(&mut agent, attachment, &mut *self.dock(launch, terminal.is_some()))
            .doing("follow the agent")
    }

    fn run_confined(
        &self,
        agent: Option<&'static dyn Agent>,
        launch: &mut Launch,
        confining: &Confining,
    ) -> Result<Exit> {
        let home = launch.hook.home.clone();
        let mut wait = |client: &Client, request: &Request| {
            if self.session.has_dock() {
                return byleave_dock::ask_in_place(&home, &request.id, client.as_fd());
            }
            note(gate::waiting_notice(request));
            byleave_host::wait::for_input([Some(client.as_fd())], None)
                .map(drop)
                .doing("wait for an answer")
        };
        let (servers, notes) = Servers::settle(agent, launch, confining, Asking::Person(&mut wait));
        notes.iter().for_each(note);

        // In a sandbox it always has a terminal of its own, so that it can type nothing into the user's.
        let terminal =
            TerminalUse::of_this_process().filter(|terminal| terminal.streams.contains(&true));
        let keeps_notes = terminal.is_some_and(|terminal| terminal.is_interactive);
        if let Some(notice) =
            agent.filter(|_| keeps_notes).and_then(|agent| confined::first_notice(agent, &home))
        {
            note(notice);
        }
        let connection = Connection {
            argv: launch.argv(),
            streams: asker::copies_of_streams()?,
            terminal,
            keeps_notes,
            is_one_turn: agent.is_none(),
        };
        let mut confined = ConfinedLaunch::prepare(agent, launch, confining, servers, connection)
            .map_err(|failure| {
            let hint = "`--unconfined` runs the agent itself on the host";
            Failure::new(format!("the agent's sandbox cannot be built: {failure}")).hint(hint)
        })?;
        let attachment =
            attachment(confined.agent.take_terminal(), terminal).unwrap_or(Attachment::Detached);
        let mut dock = self.dock(launch, terminal.is_some());
        let mut keys = confined.keys(&mut *dock as &mut dyn EventHandler);
        relay::run(&mut confined.agent, attachment, &mut keys).doing("follow the agent")
    }
}
