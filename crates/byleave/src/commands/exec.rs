//! `byleave exec`

use crate::flags::SessionFlags;
use crate::local::current_directory;
use crate::output::note;
use byleave_agents::hook_event::Agents;
use byleave_core::id::TurnId;
use byleave_core::request::Request;
use byleave_core::session::{Options, Session};
use byleave_core::text::OsText;
use byleave_core::{Failure, Result, Timestamp};
use byleave_dock::Docked;
use byleave_host::home::Home;
use byleave_host::os::confinement;
use byleave_host::relay::EventHandler;
use byleave_protocol::call::Origin;
use byleave_protocol::supervisor::{Address, Command, Task};
use byleave_supervisor::asker::{self, Prompts};
use byleave_supervisor::gate::{self, Gate};
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Exec {
    /// Run in this session, which is created on first use [default: a session for this command alone]
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Ask to run outside the sandbox
    #[arg(long)]
    host: bool,
    /// Ask to read this path too
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Ask to change this path too. End a directory that does not exist yet with /
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Ask to give the command this secret file, whose values are struck from its output
    #[arg(long, value_name = "FILE", conflicts_with = "host")]
    secret: Vec<PathBuf>,
    /// Why, for the person who is asked
    #[arg(long, value_name = "TEXT")]
    intent: Option<String>,
    #[command(flatten)]
    flags: SessionFlags,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Asks the person at this terminal about the requests of one command.
struct Dock<'a> {
    home: &'a Home,
    turn: TurnId,
}

impl Prompts for Dock<'_> {
    fn ask(&self, request: &Request, outcome: BorrowedFd<'_>) -> Result<()> {
        note(format!("waiting for approval of request {}", request.id));
        byleave_dock::ask_in_place(self.home, &request.id, outcome)
    }

    fn dock(&self) -> Box<dyn EventHandler> {
        let turn = self.turn.clone();
        Box::new(Docked::new(self.home.clone(), move |request| request.turn == turn))
    }
}

/// Where the command starts.
fn directory_in(session: &Session, options: &Options, cwd: &Path) -> Result<OsText> {
    let mut roots = [&session.workspace].into_iter().chain(&session.options.add_dirs);
    let is_inside = roots.any(|root| cwd.starts_with(root));
    match &options.workspace {
        None if is_inside => Ok(cwd.into()),
        Some(chosen) if *chosen == session.workspace => {
            Ok(if is_inside { cwd.into() } else { chosen.clone() })
        }
        _ => Err(Failure::new(format!(
            "the session {} works in {}",
            session.name, session.workspace
        ))
        .hint("run the command there, or use another session")),
    }
}

impl Exec {
    pub fn run(self, home: Home) -> Result<u8> {
        let cwd = current_directory()?;
        let options = self.flags.options(&cwd)?;
        let turn =
            TurnId::from(format!("{}-{}", std::process::id(), Timestamp::now().as_microsecond()));
        let mut command = Command {
            session: Default::default(),
            turn: turn.clone(),
            argv: self.command.into_iter().map(Into::into).collect(),
            cwd: cwd.clone().into(),
            intent: self.intent,
            host: self.host,
            read: self.read.into_iter().map(Into::into).collect(),
            write: self.write.into_iter().map(Into::into).collect(),
            secrets: self.secret.into_iter().map(Into::into).collect(),
            wait: options.wait,
            unattended: options.unattended,
        };
        if confinement::is_beside_agent() {
            if self.session.is_some()
                || options.mode.is_some()
                || options.workspace.is_some()
                || !options.add_dirs.is_empty()
            {
                let cause = "in an agent's sandbox, a command runs in that agent's session";
                return Err(Failure::new(cause)
                    .hint("leave out --session, --mode, --workspace and --add-dir"));
            }
            let task = Task::Exec { command, run: asker::run_options()? };
            return Ok(asker::run_beside_agent(&task)?.exit.imitate());
        }
        let origin = Origin::Command { options: options.clone(), turn: turn.clone() };
        // The turn lasts as long as this connection.
        let gate =
            Gate::open(&home, &gate::opening("exec", self.session, cwd.clone().into(), origin)?)?;
        let session = &gate.opened.session;
        (command.session, command.cwd) =
            (session.id.clone(), directory_in(session, &options, &cwd)?);
        for warning in gate.opened.warnings.iter().chain(&gate.exposure()?) {
            note(warning);
        }
        let task = Task::Exec { command, run: asker::run_options()? };
        let dock = Dock { home: &home, turn };
        let prompts = self.flags.has_dock().then_some(&dock as &dyn Prompts);
        let finished = if session.ephemeral {
            byleave_supervisor::run_alone(&home, &task, &Agents, prompts)
        } else {
            asker::run(&home, &Address::of(&home, session), &task, prompts)
        };
        Ok(finished?.exit.imitate())
    }
}
