//! `byleave diff` and `byleave undo`

use crate::flags::Format;
use crate::local;
use crate::output::{self, local_time, say, table};
use byleave_core::checkpoint::{ChangeKind, FileReport, Turn};
use byleave_core::text::{escape, shorten};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

#[derive(clap::Args)]
pub struct Diff {
    /// The turn [default: the last that changed this workspace]
    turn: Option<String>,
    /// List the turns that changed this workspace instead
    #[arg(long, conflicts_with = "turn")]
    list: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Undo {
    /// The turn [default: the last that changed this workspace]
    turn: Option<String>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

fn heading(turn: &Turn) -> String {
    format!("Turn {}, {}: {}", turn.id, local_time(turn.at), shorten(&escape(&turn.summary), 100))
}

impl Diff {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        let workspace = local::workspace()?.into();
        if self.list {
            let turns = client.call(&call::Turns { workspace })?;
            if self.format.json {
                return output::json(&turns);
            }
            table(
                ["TURN", "TIME", "SESSION", "ACTION"],
                turns
                    .into_iter()
                    .rev()
                    .map(|turn| [turn.id, local_time(turn.at), turn.session, turn.summary]),
                "No turn has changed this workspace.",
            );
            return Ok(());
        }
        let report =
            client.call(&call::Changes { workspace, turn: self.turn, with_diffs: true })?;
        if self.format.json {
            return output::json(&report);
        }
        say(heading(&report.turn));
        for file in report.files {
            let side = |prefix, is_absent| {
                if is_absent {
                    "/dev/null".into()
                } else {
                    format!("{prefix}/{}", escape(&file.path.to_string()))
                }
            };
            say(format!(
                "--- {}\n+++ {}",
                side("a", file.change == ChangeKind::Added),
                side("b", file.change == ChangeKind::Deleted)
            ));
            let diff = file.diff.as_deref().unwrap_or("not shown: the diff is too long");
            for line in diff.split_terminator('\n') {
                output::say_with_tabs(line);
            }
        }
        Ok(())
    }
}

fn list(files: &[FileReport], [remove, restore]: [&str; 2]) {
    for file in files {
        let path = escape(&file.path.to_string());
        say(match &file.left_alone {
            Some(why) => format!("  left alone  {path}: {why}"),
            None => format!(
                "  {:<11} {path}",
                if file.change == ChangeKind::Added { remove } else { restore }
            ),
        });
    }
}

impl Undo {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        let workspace = local::workspace()?;
        let plan = client.call(&call::Changes {
            workspace: workspace.clone().into(),
            turn: self.turn,
            with_diffs: false,
        })?;
        say(heading(&plan.turn));
        list(&plan.files, ["remove", "restore"]);
        if plan.files.iter().all(|file| file.left_alone.is_some()) {
            say("Nothing is left to undo.");
            return Ok(());
        }
        let is_wanted = self.yes || (output::has_person() && output::confirm("Undo this?")?);
        if !is_wanted {
            return Err(
                Failure::refusal("nothing was undone").hint("pass --yes to carry out this plan")
            );
        }
        let done = client.call(&call::Undo { workspace: workspace.into(), turn: plan.turn.id })?;
        let surprises: Vec<FileReport> = done
            .files
            .into_iter()
            .filter(|file| file.left_alone.is_some() && !plan.files.contains(file))
            .collect();
        list(&surprises, ["", ""]);
        say(format!("Undone. `byleave undo {}` brings it back.", done.turn.id));
        if surprises.is_empty() {
            Ok(())
        } else {
            Err(Failure::new("some files could not be restored"))
        }
    }
}
