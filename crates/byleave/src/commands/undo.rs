//! `byleave diff` and `byleave undo`

use crate::flags::Format;
use crate::local;
use crate::output::{self, local_time, say, table};
use byleave_core::checkpoint::{ChangeKind, FileReport, Selection, Turn};
use byleave_core::text::{OsText, escape, shorten};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_host::path::resolve;
use byleave_protocol::{Client, call};
use std::path::PathBuf;

const MAX_LISTED: usize = 200;

#[derive(clap::Args)]
struct Which {
    /// The turn [default: the last that changed this workspace]
    turn: Option<String>,
    /// This session's workspace, and without TURN all of its turns; by its name or id
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only this file or directory; can be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    which: Which,
    /// List the turns that changed this workspace instead
    #[arg(long, conflicts_with_all = ["turn", "session", "file"])]
    list: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Undo {
    #[command(flatten)]
    which: Which,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

impl Which {
    /// A session that has been pruned from the history still has its turns in this workspace.
    fn workspace(&self, client: &Client) -> Result<OsText> {
        let found = self.session.clone().map(|session| client.call(&call::FindSession { session }));
        match found {
            Some(Ok(session)) => Ok(session.workspace),
            _ => Ok(local::workspace()?.into()),
        }
    }

    fn selection(self) -> Result<Selection> {
        let here = local::current_directory()?;
        // A link is meant itself, and not what it leads to.
        let locate = |path: PathBuf| match path.parent().zip(path.file_name()) {
            Some((parent, name)) => resolve(parent).join(name),
            None => resolve(&path),
        };
        let files = self.file.iter().map(|file| locate(here.join(file)).into()).collect();
        Ok(Selection {
            session: self.session.filter(|_| self.turn.is_none()),
            turn: self.turn,
            files,
        })
    }
}

fn heading(turn: &Turn) -> String {
    let what = if turn.id == turn.session { "Session" } else { "Turn" };
    let summary = shorten(&escape(&turn.summary), 100);
    // A turn is known by one of its actions, which must not be taken for all of it.
    let including = if what == "Turn" && turn.undoes().is_none() { ", including" } else { "" };
    format!("{what} {}, {}{including}: {summary}", turn.id, local_time(turn.at))
}

impl Diff {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        let workspace = self.which.workspace(&client)?;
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
        let report = client.call(&call::Changes {
            workspace,
            selection: self.which.selection()?,
            with_diffs: true,
        })?;
        if self.format.json {
            return output::json(&report);
        }
        say(heading(&report.turn));
        print_diffs(&report.files);
        Ok(())
    }
}

pub fn print_diffs(files: &[FileReport]) {
    for file in files {
        let side = |prefix, is_absent| {
            if is_absent {
                "/dev/null".into()
            } else {
                format!("{prefix}/{}", escape(file.path.to_string().trim_start_matches('/')))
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
}

fn list(files: &[FileReport], [remove, restore]: [&str; 2]) {
    // What is left alone is never cut short.
    let (named, rest) = files.split_at(files.len().min(MAX_LISTED));
    for file in named.iter().chain(rest.iter().filter(|file| file.left_alone.is_some())) {
        let path = escape(&file.path.to_string());
        say(match &file.left_alone {
            Some(why) => format!("  left alone  {path}: {why}"),
            None => format!(
                "  {:<11} {path}",
                if file.change == ChangeKind::Added { remove } else { restore }
            ),
        });
    }
    let others = rest.iter().filter(|file| file.left_alone.is_none()).count();
    if others > 0 {
        say(format!("  and {others} more, which `byleave diff` shows"));
    }
}

impl Undo {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        let workspace = self.which.workspace(&client)?;
        let mut selection = self.which.selection()?;
        let plan = client.call(&call::Changes {
            workspace: workspace.clone(),
            selection: selection.clone(),
            with_diffs: false,
        })?;
        say(heading(&plan.turn));
        let is_elsewhere = local::workspace().ok().as_deref() != Some(workspace.path());
        if is_elsewhere {
            say(format!("In {}:", escape(&workspace.to_string())));
        }
        list(&plan.files, ["remove", "restore"]);
        if plan.files.iter().all(|file| file.left_alone.is_some()) {
            say("Nothing is left to undo.");
            return Ok(());
        }
        if plan.files.iter().any(|file| file.left_alone.is_none() && file.path.ends_with(".git")) {
            say(
                "This takes back its commits, branches and staging too. What it pushed stays on the remote.",
            );
        }
        let is_wanted = self.yes || (output::has_person() && output::confirm("Undo this?")?);
        if !is_wanted {
            return Err(
                Failure::refusal("nothing was undone").hint("pass --yes to carry out this plan")
            );
        }
        // Another turn may have become the last meanwhile.
        selection.turn = selection.session.is_none().then_some(plan.turn.id);
        let done = client.call(&call::Undo { workspace, selection })?;
        let surprises: Vec<FileReport> = done
            .files
            .into_iter()
            .filter(|file| file.left_alone.is_some() && !plan.files.contains(file))
            .collect();
        list(&surprises, ["", ""]);
        let there = if is_elsewhere { ", run there," } else { "" };
        say(format!("Undone. `byleave undo {}`{there} brings it back.", done.turn.id));
        if surprises.is_empty() {
            Ok(())
        } else {
            Err(Failure::new("some files could not be restored"))
        }
    }
}
