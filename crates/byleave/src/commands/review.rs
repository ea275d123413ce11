//! `byleave review`

use super::log;
use super::undo::print_diffs;
use crate::flags::{Format, Whose, parse_time};
use crate::local;
use crate::output::{self, local_time, say, short_time};
use byleave_core::checkpoint::Selection;
use byleave_core::history::{Activity, Folding, Part, Search, Story, StoryTurn};
use byleave_core::label::whose;
use byleave_core::text::{counted, escape, one_line, shorten_end};
use byleave_core::{Code, Result, Timestamp, redact};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};
use std::time::Duration;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
pub struct Review {
    /// Only this session, by its id or name, and all of it
    session: Option<String>,
    /// From then on: 30m, 2h, 3d, today, yesterday, 14:00 or 2026-12-31 [default: 24h]
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    whose: Whose,
    /// List the routine work too, instead of folding it
    #[arg(long)]
    all: bool,
    /// Print each turn's diff
    #[arg(long, conflicts_with = "json")]
    diff: bool,
    #[command(flatten)]
    format: Format,
}

impl Review {
    pub fn run(self, home: &Home) -> Result<()> {
        let since = self.since.or(self.session.is_none().then(|| Timestamp::now() - DAY));
        let search = Search { since, session: self.session, ..self.whose.search()? };
        let folding = if self.all { Folding::Nothing } else { Folding::Routine };
        let call::Review { mut stories, cut_at } =
            local::fetch(home, &call::Stories { search, folding })?;
        if let Some(cut_at) = cut_at {
            let cut_at = local_time(cut_at);
            output::note(format!(
                "there is too much to tell, so this starts at {cut_at}; name a session or a project"
            ));
        }
        if self.format.json {
            stories.iter_mut().for_each(redact::story);
            return output::json(&stories);
        }
        if stories.is_empty() {
            let when =
                since.map(|since| format!(" since {}", local_time(since))).unwrap_or_default();
            say(format!(
                "No agent has done anything{when}. Look further back with --since, or start one: byleave run -- claude"
            ));
        } else {
            let teller = Teller { client: Client::start(home)?, with_diffs: self.diff };
            stories.iter().try_for_each(|story| teller.tell(story))?;
            say(
                "`byleave log show ROW` opens a row. `byleave diff --session ID [TURN]` shows changes, and `undo` takes them back.",
            );
        }
        let sum = |count: fn(&Story) -> u64| stories.iter().map(count).sum::<u64>();
        let (actions, prompts) = (sum(|story| story.actions), sum(|story| story.prompts));
        say(format!("{}: {}", counted(stories.len(), "session"), tally(actions, prompts)));
        Ok(())
    }
}

fn tally(actions: u64, prompts: u64) -> String {
    format!("{}, {}.", counted(actions, "action"), counted(prompts, "approval prompt"))
}

struct Teller {
    client: Client,
    with_diffs: bool,
}

impl Teller {
    fn tell(&self, story: &Story) -> Result<()> {
        let (project, agent) = (story.project.clone().unwrap_or_default(), story.agent.as_deref());
        let whose = whose(&project, agent.unwrap_or_default(), "", None);
        say(format!("■ {}", escape(&story.title)));
        let about = format!(
            "{whose} · {} · {} · {}",
            story.session,
            story.state,
            tally(story.actions, story.prompts)
        );
        say(format!("  {}", escape(&about)));
        for turn in &story.turns {
            tell_turn(turn);
            if let Some(id) = &turn.id {
                self.tell_changes(story, Some(id))?;
            }
        }
        // Without prompts, each command is a turn of its own.
        if story.turns.iter().all(|turn| turn.id.is_none()) {
            self.tell_changes(story, None)?;
        }
        say("");
        Ok(())
    }

    /// Of one turn, or of the whole session.
    fn tell_changes(&self, story: &Story, turn: Option<&String>) -> Result<()> {
        let Some(workspace) = story.workspace.clone() else { return Ok(()) };
        let session = turn.is_none().then(|| story.session.to_string());
        let selection = Selection { turn: turn.cloned(), session, files: Vec::new() };
        let files = match self.client.call(&call::Changes {
            workspace,
            selection,
            with_diffs: self.with_diffs,
        }) {
            Ok(report) => report.files,
            Err(failure) if failure.code == Code::NotFound => Vec::new(),
            Err(failure) => return Err(failure),
        };
        if !files.is_empty() {
            let who = turn.map_or("The session".into(), |turn| format!("Turn {turn}"));
            let names = output::first_few(files.iter().map(|file| &file.path));
            say(format!("      {who} changed {}", escape(&names)));
        }
        if self.with_diffs {
            print_diffs(&files);
        }
        Ok(())
    }
}

fn tell_turn(turn: &StoryTurn) {
    if turn.id.is_some() {
        let prompt =
            turn.prompt.as_ref().map(|prompt| format!("“{}”", shorten_end(&one_line(prompt), 200)));
        say(format!(
            "\n  {}  {}",
            short_time(turn.at),
            escape(prompt.as_deref().unwrap_or("A new turn"))
        ));
    }
    for part in &turn.parts {
        match part {
            Part::Activity(activity) => say(escape(&line(activity))),
            Part::Routine { summary, .. } => say(format!("      … {summary}")),
        }
    }
}

fn line(activity: &Activity) -> String {
    let mut line = format!(
        "    {} {:<6} {:<10} {:<11} {}",
        if activity.deserves_a_look() { '!' } else { ' ' },
        activity.number,
        log::outcome(activity),
        activity.label(),
        log::what(activity)
    );
    line.extend(activity.subagent.iter().map(|name| format!("  · subagent {name}")));
    if activity.deserves_a_look() {
        line += &format!("  · {}", log::by(activity));
    }
    line
}
