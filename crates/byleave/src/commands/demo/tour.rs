//! The steps of the tour. Only the agent is played; the gate, the sandbox and the dock are the real ones.

use super::agent::{Agent, Ran};
use super::project::{Project, Remote};
use crate::output::{self, say};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_supervisor::tier::{self, Tier};
use std::io::Write;
use std::path::Path;

const STEPS: usize = 6;

struct Tour<'a> {
    agent: Agent<'a>,
    step: usize,
}

pub fn give(root: &Path, home: &Home) -> Result<()> {
    let project = Project::create(root, home)?;
    let has_person = output::can_draw();
    say("This tour plays an agent in a throw-away project. The gate, the sandbox and\n\
         the prompts are the real ones. It uses no network, and none of your own files.");
    if !has_person {
        say("There is no terminal, so it answers for you. In one, you get the prompts.");
    }
    if let Some(warning) = tier::warning() {
        say(format!("\nOn this machine, {warning}."));
    }

    let mut tour = Tour { agent: Agent { home, project: &project.directory, has_person }, step: 0 };
    let build = tour.contained_work()?;
    tour.hidden_secret()?;
    tour.approval(build)?;
    tour.protected_file()?;
    tour.push(project.remote.as_ref())?;
    tour.undo()?;

    say("\nThat is all, and the project is removed. In one of your own:\n");
    say("  byleave run -- claude    # or codex, opencode, gemini, copilot, pi");
    say("  byleave                  # the inbox of all your agents");
    Ok(())
}

impl Tour<'_> {
    fn contained_work(&mut self) -> Result<Ran> {
        self.begin_step(
            "Contained work runs unasked",
            "Builds, tests and edits run in a sandbox that can change only the project.",
        )?;
        let build = self.agent.run("sh build.sh", "Build the project")?;
        build.ok_or_else(|| Failure::new("the tour's build did not run"))
    }

    fn hidden_secret(&mut self) -> Result<()> {
        self.begin_step(
            "Secrets are hidden",
            "The project has a key in .env, and a dependency's script tries to print it.",
        )?;
        self.agent.run("sh postinstall.sh", "Set up a dependency").map(drop)
    }

    fn approval(&mut self, build: Ran) -> Result<()> {
        self.begin_step(
            "Anything more waits for you, and a yes works once",
            "The agent asks for the secret by name. Nothing runs until you answer.",
        )?;
        let approved = self.agent.run("cat .env", "See which settings the build needs")?;
        say(match approved {
            Some(_) => {
                "\nYour yes was a ticket for exactly that command. The agent tries it again."
            }
            None => {
                "\nYou said no, so there is no ticket. The agent tries the build's ticket again."
            }
        });
        let ran = approved.unwrap_or(build);
        self.agent.type_command("agent", &["claim", &ran.ticket], crate::REFUSED)
    }

    fn protected_file(&mut self) -> Result<()> {
        let title = "A command pauses at a protected file";
        if Tier::here() == Tier::Plain {
            return self.begin_step(
                title,
                "This step is skipped, because the write guard does not work on this machine.\n\
                 Here, protected files are read-only instead. `byleave doctor` says why.",
            );
        }
        self.begin_step(
            title,
            "A script edits .envrc, which direnv would later run outside the sandbox.\n\
             The write guard holds the script at that write, and shows you the change.",
        )?;
        self.agent.run("sh setup.sh", "Set up the tools").map(drop)
    }

    fn push(&mut self, remote: Option<&Remote>) -> Result<()> {
        let title = "A push shows its commits first";
        let Some(remote) = remote else {
            let story = format!(
                "This step is skipped, because there is no git in {}.\n\
                 With git, the agent commits unasked, and its push waits for your answer.",
                super::PATH
            );
            return self.begin_step(title, &story);
        };
        self.begin_step(
            title,
            "The agent commits unasked, and its push waits. The remote is the tour's own.",
        )?;
        let commit = "echo Bye. >> src/greeting.txt && git commit -qm 'Say goodbye' src";
        self.agent.run(commit, "Commit the change")?;
        self.agent.run("git push origin main", "Publish the change")?;
        say(format!("\nThe remote now has:\n{}", remote.commits()?));
        Ok(())
    }

    fn undo(&mut self) -> Result<()> {
        self.begin_step(
            "A turn can be undone",
            "The agent deletes the sources, and notes that git never had. You undo that.",
        )?;
        self.agent.run("rm -r src notes.txt", "Tidy up")?;
        self.agent.type_command("you", &["undo", "--yes"], 0)?;
        self.agent.run("cat notes.txt", "Look at the notes").map(drop)
    }

    fn begin_step(&mut self, title: &str, story: &str) -> Result<()> {
        self.step += 1;
        if self.agent.has_person {
            let _ = write!(std::io::stdout(), "\nPress Enter to go on, or Ctrl+C to leave. ");
            let _ = std::io::stdout().flush();
            std::io::stdin().read_line(&mut String::new()).doing("read a key")?;
            // The heading takes the place of that line.
            let _ = write!(std::io::stdout(), "\x1b[A\r\x1b[K");
        } else {
            say("");
        }
        let (bold, plain) = if self.agent.has_person { ("\x1b[1m", "\x1b[m") } else { ("", "") };
        let _ = writeln!(std::io::stdout(), "{bold}{}/{STEPS} {title}{plain}\n{story}", self.step);
        Ok(())
    }
}
