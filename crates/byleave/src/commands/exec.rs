//! `byleave exec`

use crate::flags::SessionFlags;
use crate::job;
use crate::local::current_directory;
use crate::output::note;
use byleave_assess::assessor::ExtraAccess;
use byleave_core::action::{Action, Program};
use byleave_core::request::Request;
use byleave_core::text::{OsText, escape, shorten};
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{CallContext, Origin};
use byleave_supervisor::gate::{self, Gate, GateResult};
use std::ffi::OsString;
use std::path::PathBuf;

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
    /// Why, for the person who is asked
    #[arg(long, value_name = "TEXT")]
    intent: Option<String>,
    #[command(flatten)]
    flags: SessionFlags,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Says on standard error what is being waited for.
pub fn wait_aloud(client: &Client, request: &Request) -> Result<()> {
    let why = request.reasons.first().map_or("", |reason| &reason.why);
    let (summary, id) = (shorten(&escape(&request.summary), 200), &request.id);
    note(format!(
        "waiting for approval of `{summary}`: {why}\n  answer with `byleave allow {id}` or `byleave reject {id}`"
    ));

    gate::wait_quietly(client, request)
}

impl Exec {
    pub fn run(self, home: Home) -> Result<u8> {
        let cwd = current_directory()?;
        let options = self.flags.options(&cwd)?;
        let turn = format!("{}-{}", std::process::id(), Timestamp::now().as_microsecond());
        let origin = Origin::Command { options: options.clone(), turn: turn.clone().into() };
        let mut gate =
            Gate::open(home.clone(), "exec", self.session, cwd.clone().into(), origin, false)?;
        let session = &gate.opened.session;
        let is_inside = [&session.workspace]
            .into_iter()
            .chain(&session.options.add_dirs)
            .any(|root| cwd.starts_with(root));
        let cwd: OsText = match &options.workspace {
            None if is_inside => cwd.into(),
            Some(chosen) if *chosen == session.workspace => {
                if is_inside {
                    cwd.into()
                } else {
                    chosen.clone()
                }
            }
            _ => {
                return Err(Failure::new(format!(
                    "the session {} works in {}",
                    session.name, session.workspace
                ))
                .hint("run the command there, or use another session"));
            }
        };
        gate.opened.warnings.iter().for_each(note);
        if let Some(warning) = gate.exposure()? {
            note(warning);
        }
        let argv: Vec<OsText> = self.command.into_iter().map(Into::into).collect();
        let input = serde_json::to_string(&serde_json::json!({ "command": argv }))
            .doing("encode the command")?;
        let blank =
            Action { tool: "exec".into(), input, intent: self.intent, cwd, ..Action::default() };
        let extra_access = ExtraAccess { host: self.host, read: self.read, write: self.write };
        let asking = CallContext {
            wait: options.wait,
            unattended: options.unattended,
            ..gate.asking(turn.clone(), turn)
        };
        let mut wait = |client: &Client, request: &Request| {
            if !self.flags.has_dock() {
                return wait_aloud(client, request);
            }
            note(format!("waiting for approval of request {}", request.id));
            byleave_dock::ask_in_place(&home, &request.id, std::os::fd::AsFd::as_fd(client))?;
            gate::wait_quietly(client, request)
        };
        match gate.pass(
            asking,
            &blank,
            &mut |assessor| assessor.run(Program::Argv(argv.clone()), &extra_access),
            &mut wait,
        )? {
            GateResult::Granted { ticket } => Ok(job::status(
                job::run(
                    &gate.client,
                    &home,
                    ticket,
                    job::Manner { reports_directory: false, has_dock: self.flags.has_dock() },
                    &mut wait,
                )?
                .exit,
            )),
            GateResult::Refused(refusal) => Err(Failure::refusal(refusal.reason)),
            GateResult::Allowed => Err(Failure::new("the broker gave no ticket for the command")),
        }
    }
}
