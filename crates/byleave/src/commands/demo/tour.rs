//! The steps of the tour. It plays the agent; the gate, the sandbox and the dock are the real ones.

use crate::output::{self, say};
use byleave_assess::assessor::ExtraAccess;
use byleave_core::action::{Action, Program};
use byleave_core::request::Request;
use byleave_core::session::Options;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_protocol::Client;
use byleave_protocol::call::Origin;
use byleave_supervisor::gate::{self, Gate, GateResult};
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

const FILES: [(&str, &str); 4] = [
    (".env", "API_KEY=a-made-up-secret\n"),
    ("src/greeting.txt", "Hello from the sandbox.\n"),
    ("build.sh", "mkdir -p out && cp src/greeting.txt out/ && cat out/greeting.txt\n"),
    ("postinstall.sh", "cat .env\n"),
];
const STEPS: usize = 5;
/// The person is looking at the prompt already.
const POLICY: &str = "[notify]\ndesktop = false\n";

struct Tour {
    home: Home,
    project: PathBuf,
    has_person: bool,
    step: usize,
}

/// A ticket, and the connection whose turn it belongs to.
struct Ran {
    ticket: String,
    _gate: Gate,
}

pub fn give(root: &Path, home: Home) -> Result<()> {
    let project = root.join("project");
    // Fails if it exists, so that the tour never deletes in a project that it did not make.
    let doing = "make the tour's project";
    std::fs::create_dir(&project).doing(doing)?;
    std::fs::create_dir(project.join("src")).doing(doing)?;
    for (name, text) in FILES {
        std::fs::write(project.join(name), text).doing(doing)?;
    }
    home::make_private(&home.config)?;
    home::write_private(&home.policy(), POLICY)?;
    Tour { home, project, has_person: output::can_draw(), step: 0 }.give()
}

impl Tour {
    fn give(&mut self) -> Result<()> {
        say("This tour plays an agent in a throw-away project. The gate, the sandbox \
             and\nthe prompt are the real ones, and none of your own files are in reach.");
        if !self.has_person {
            say("There is no terminal, so it answers for you. In one, you get the prompt.");
        }

        self.step(
            "Contained work runs unasked",
            "Builds, tests and edits run in a sandbox that can change only the project.",
        )?;
        let build = self.agent("sh build.sh", "Build the project")?;

        self.step(
            "Secrets are hidden",
            "The project has a key in .env, and a dependency's script tries to print it.",
        )?;
        self.agent("sh postinstall.sh", "Set up a dependency")?;

        self.step(
            "Anything more waits for you",
            "The agent asks for the secret by name. Nothing runs until you answer.",
        )?;
        let approved = self.agent("cat .env", "See which settings the build needs")?;

        let story = match approved {
            Some(_) => {
                "Your yes became a ticket for exactly that command. The agent tries it again."
            }
            None => "You said no, so there is no ticket. The agent tries the build's ticket again.",
        };
        self.step("An approval works once", story)?;
        let ran = approved.or(build).ok_or_else(|| Failure::new("the tour's build did not run"))?;
        self.shown("agent", &["claim", &ran.ticket], crate::REFUSED)?;

        self.step(
            "A turn can be undone",
            "The agent deletes the sources. You take that back, with no need for git.",
        )?;
        self.agent("rm -r src && ls", "Tidy up")?;
        self.shown("you", &["undo", "--yes"], 0)?;
        self.agent("cat src/greeting.txt", "Look at the sources")?;

        say("\nThat is all, and the project is removed. In one of your own:\n");
        say("  byleave run -- claude    # or codex, opencode, gemini, copilot, pi");
        say("  byleave                  # the inbox of all your agents");
        Ok(())
    }

    fn step(&mut self, title: &str, story: &str) -> Result<()> {
        self.step += 1;
        if self.has_person {
            let _ = write!(std::io::stdout(), "\nPress Enter to go on, or Ctrl+C to leave. ");
            let _ = std::io::stdout().flush();
            std::io::stdin().read_line(&mut String::new()).doing("read a key")?;
            // The heading takes the place of that line.
            let _ = write!(std::io::stdout(), "\x1b[A\r\x1b[K");
        } else {
            say("");
        }
        let (bold, plain) = if self.has_person { ("\x1b[1m", "\x1b[m") } else { ("", "") };
        let _ = writeln!(std::io::stdout(), "{bold}{}/{STEPS} {title}{plain}\n{story}", self.step);
        Ok(())
    }

    /// Puts a line through the gate as an adapter does, and runs it. `None` if it is refused.
    fn agent(&self, line: &str, intent: &str) -> Result<Option<Ran>> {
        say(format!("\nagent$ {line}"));
        let origin = Origin::Command { options: Options::default(), turn: line.into() };
        let cwd = self.project.clone();
        let mut gate =
            Gate::open(&self.home, &gate::opening("demo", None, cwd.clone().into(), origin)?)?;
        let blank = Action {
            tool: "shell".into(),
            input: serde_json::json!({ "command": line }).to_string(),
            intent: Some(intent.into()),
            cwd: cwd.into(),
            ..Action::default()
        };
        match gate.pass(
            gate.asking(line.into(), line.into()),
            &blank,
            &mut |assessor| assessor.run(Program::Line(line.into()), &ExtraAccess::default()),
            &mut |client, request| self.answer(client, request),
        )? {
            GateResult::Granted { ticket } => {
                self.byleave(&["claim", &ticket], 0)?;
                Ok(Some(Ran { ticket: ticket.into(), _gate: gate }))
            }
            GateResult::Refused(refusal) => {
                say(format!("The agent is told: {}", refusal.reason));
                Ok(None)
            }
            GateResult::Allowed => Err(Failure::new("the broker gave no ticket for the command")),
        }
    }

    fn answer(&self, client: &Client, request: &Request) -> Result<()> {
        if self.has_person {
            byleave_dock::ask_in_place(&self.home, &request.id, client.as_fd())?;
        } else {
            self.shown("you", &["pending"], 0)?;
            self.shown("you", &["allow", &request.id, "--seal", &request.seal.to_string()], 0)?;
        }
        byleave_host::wait::for_input([Some(client.as_fd())], None).map(drop).doing("wait")
    }

    fn shown(&self, who: &str, arguments: &[&str], expected: u8) -> Result<()> {
        say(format!("\n{who}$ byleave {}", arguments.join(" ")));
        self.byleave(arguments, expected)
    }

    /// The tour says what happens, so it stops if something else does.
    fn byleave(&self, arguments: &[&str], expected: u8) -> Result<()> {
        let status = byleave_host::os::program::own_command()
            .args(arguments)
            .env("BYLEAVE_HOME", &self.home.state)
            .current_dir(&self.project)
            .stdin(std::process::Stdio::null())
            .stderr(std::io::stdout())
            .status()
            .doing("run byleave")?;
        if status.code() == Some(expected.into()) {
            return Ok(());
        }
        Err(Failure::new(format!(
            "the tour stopped, because `byleave {}` ended with {status}",
            arguments.join(" ")
        ))
        .hint("`byleave doctor` checks this machine"))
    }
}
