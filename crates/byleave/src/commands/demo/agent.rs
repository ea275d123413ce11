//! Plays the agent's part of the tour: puts a line through the real gate, runs it, and has its requests answered.

use crate::output::say;
use byleave_assess::assessor::ExtraAccess;
use byleave_core::action::{Action, Program};
use byleave_core::request::{Request, RequestState};
use byleave_core::session::Options;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_host::wait;
use byleave_protocol::Client;
use byleave_protocol::call::{Origin, Show, Watch};
use byleave_supervisor::gate::{self, Gate, GateResult};
use byleave_supervisor::tier;
use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

/// A command that has printed nothing for this long may be waiting for an answer.
const QUIET: Duration = Duration::from_millis(200);

pub struct Agent<'a> {
    pub home: &'a Home,
    pub project: &'a Path,
    /// Without a person, the tour allows each request itself.
    pub has_person: bool,
}

/// A spent ticket, and the connection whose turn it belongs to.
pub struct Ran {
    pub ticket: String,
    _gate: Gate,
}

impl Agent<'_> {
    /// Puts a line through the gate as an adapter does, and runs it. `None` if the gate refuses it.
    pub fn run(&self, line: &str, intent: &str) -> Result<Option<Ran>> {
        say(format!("\nagent$ {line}"));
        let origin = Origin::Command { options: Options::default(), turn: line.into() };
        let opening = gate::opening("demo", None, self.project.into(), origin)?;
        let mut gate = Gate::open(self.home, &opening)?;
        let blank = Action {
            tool: "shell".into(),
            input: serde_json::json!({ "command": line }).to_string(),
            intent: Some(intent.into()),
            cwd: self.project.into(),
            ..Action::default()
        };
        match gate.pass(
            gate.asking(line.into(), line.into()),
            &blank,
            &mut |assessor| assessor.run(Program::Line(line.into()), &ExtraAccess::default()),
            &mut |client, request| {
                self.have_answered(request, client.as_fd())?;
                wait::for_input([Some(client.as_fd())], None).map(drop).doing("wait")
            },
        )? {
            GateResult::Granted { ticket } => {
                self.claim(&ticket)?;
                Ok(Some(Ran { ticket: ticket.into(), _gate: gate }))
            }
            GateResult::Refused(refusal) => {
                say(format!("The agent is told: {}", refusal.reason));
                Ok(None)
            }
            GateResult::Allowed => Err(Failure::new("the broker gave no ticket for the command")),
        }
    }

    /// Runs a ticket's command, which may pause and ask. Its output passes through here, as it would through an
    /// agent, so that none of it is printed over a prompt.
    fn claim(&self, ticket: &str) -> Result<()> {
        let doing = "run the agent's command";
        let (mut printed, writer) = std::io::pipe().doing(doing)?;
        let arguments = ["claim", ticket];
        let mut child = self
            .byleave(&arguments)
            .stdout(writer.try_clone().doing(doing)?)
            .stderr(writer)
            .spawn()
            .doing(doing)?;
        let client = Client::start(self.home)?;
        let mut was_refused = false;
        let mut has_ended = false;
        while !has_ended {
            let mut bytes = Vec::new();
            has_ended = read_until_quiet(&mut printed, &mut bytes).doing(doing)?;
            let mut text = String::from_utf8_lossy(&bytes).into_owned();
            let waiting = client.call(&Watch { seen: None, requests_only: true })?.waiting;
            // A request's notice says to answer in another terminal, where the tour's broker would not be found.
            // The plain tier's would come with each command, and the tour has given it at its start.
            for notice in waiting.iter().map(gate::waiting_notice).chain(tier::warning()) {
                text = text.replace(&format!("byleave: {notice}\n"), "");
            }
            for line in text.lines() {
                say(line);
            }
            for request in waiting {
                self.have_answered(&request, printed.as_fd())?;
                let (request, _) = client.call(&Show { request: request.id })?;
                was_refused = request.state != RequestState::Allowed;
            }
        }
        let status = child.wait().doing(doing)?;
        // A command fails when it is refused something, and the tour goes on.
        if was_refused { Ok(()) } else { require_status(&arguments, status, 0) }
    }

    /// `outcome` becomes readable if the request ends without an answer here.
    fn have_answered(&self, request: &Request, outcome: BorrowedFd<'_>) -> Result<()> {
        if self.has_person {
            return byleave_dock::ask_in_place(self.home, &request.id, outcome);
        }
        self.type_command("you", &["show", &request.id], 0)?;
        self.type_command("you", &["allow", &request.id, "--seal", &request.seal.to_string()], 0)
    }

    /// Shows one of byleave's own commands as typed by `who`, and runs it.
    pub fn type_command(&self, who: &str, arguments: &[&str], expected: u8) -> Result<()> {
        say(format!("\n{who}$ byleave {}", arguments.join(" ")));
        let status = self.byleave(arguments).stderr(std::io::stdout()).status();
        require_status(arguments, status.doing("run byleave")?, expected)
    }

    fn byleave(&self, arguments: &[&str]) -> Command {
        let mut command = byleave_host::os::program::own_command();
        command
            .args(arguments)
            .env("BYLEAVE_HOME", &self.home.state)
            .current_dir(self.project)
            .stdin(Stdio::null());
        command
    }
}

/// Returns whether the output has ended.
fn read_until_quiet(printed: &mut PipeReader, bytes: &mut Vec<u8>) -> std::io::Result<bool> {
    let mut buffer = [0; 4096];
    while wait::for_input([Some(printed.as_fd())], Some(QUIET))? == [true] {
        match printed.read(&mut buffer)? {
            0 => return Ok(true),
            count => bytes.extend(&buffer[..count]),
        }
    }
    Ok(false)
}

/// The tour says what happens, so it stops if something else does.
fn require_status(arguments: &[&str], status: ExitStatus, expected: u8) -> Result<()> {
    if status.code() == Some(expected.into()) {
        return Ok(());
    }
    let command = arguments.join(" ");
    Err(Failure::new(format!("the tour stopped, because `byleave {command}` ended with {status}"))
        .hint("`byleave doctor` checks this machine"))
}
