//! `byleave log`

mod verify;

use super::undo::print_diffs;
use crate::flags::{Format, Whose, parse_time};
use crate::local::fetch;
use crate::output::{self, local_time, say, short_time, table};
use byleave_core::checkpoint::Selection;
use byleave_core::display::where_it_runs;
use byleave_core::history::{Activity, ActivityDetails, Kind, Outcome, Search};
use byleave_core::label::project_name;
use byleave_core::text::{base_name, escape, one_line, shorten, shorten_end};
use byleave_core::{Code, Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Log {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filters: Filters,
    /// How many of the newest rows to show [default: 50, or 100000 entries as JSON]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: Option<u32>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
pub struct Filters {
    /// Only rows with each of these words, in any order and letter case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Option<String>,
    /// Only from then on: 30m, 2h, 3d, today, yesterday, 14:00 or 2026-12-31
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only before then
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Only this session's, by its id or name
    #[arg(long)]
    session: Option<String>,
    #[command(flatten)]
    whose: Whose,
    /// waiting; allowed, or only running, succeeded, failed or cancelled; refused, or only rejected, denied or unanswered
    #[arg(long)]
    outcome: Option<Outcome>,
    #[arg(long, help = Vec::from_iter(Kind::ALL.iter().map(|kind| kind.name())).join(", "))]
    kind: Option<Kind>,
    /// Only what this rule has decided, by its id
    #[arg(long, value_name = "ID")]
    rule: Option<String>,
}

impl Filters {
    pub fn search(self) -> Result<Search> {
        Ok(Search {
            text: self.search,
            since: self.since,
            until: self.until,
            session: self.session,
            outcome: self.outcome,
            kind: self.kind,
            rule: self.rule,
            ..self.whose.search()?
        })
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show one row in full: the whole action, who or what allowed it, and its diff
    Show { row: u64 },
    /// Check that no entry was changed, removed or reordered. It exits with 1 if one was
    Verify(Format),
}

impl Log {
    /// Returns the exit status.
    pub fn run(self, home: &Home) -> Result<u8> {
        match self.command {
            Some(Command::Verify(format)) => return verify::run(home, format),
            Some(Command::Show { row }) => show(home, row)?,
            None => self.list(home)?,
        }
        Ok(0)
    }

    fn list(self, home: &Home) -> Result<()> {
        let search = self.filters.search()?;
        if self.format.json {
            let mut entries =
                fetch(home, &call::History { search, limit: self.limit.unwrap_or(100_000) })?;
            entries.iter_mut().for_each(byleave_core::redact::entry);
            return output::json(&entries);
        }
        let empty = if search == Search::default() {
            "The history is empty. Start an agent: byleave run -- claude"
        } else {
            "Nothing in the history is like that."
        };
        let limit = self.limit.unwrap_or(50);
        let mut found = fetch(home, &call::Activities { search, after: None, limit: limit + 1 })?;
        if found.len() > limit as usize {
            found.pop();
            output::note(format!(
                "these are the newest {limit}; -n shows more, and --search narrows them"
            ));
        }
        let headings =
            ["ROW", "TIME", "PROJECT", "AGENT", "SESSION", "OUTCOME", "BY", "KIND", "WHAT"];
        table(headings, found.iter().rev().map(row), empty);
        Ok(())
    }
}

fn row(activity: &Activity) -> [String; 9] {
    let agent = activity.agent.as_deref().unwrap_or_default();
    [
        activity.number.to_string(),
        short_time(activity.at),
        activity.project.as_ref().map(project_name).unwrap_or_default(),
        output::agent_and_subagent(agent, activity.subagent.as_deref()),
        shorten_end(
            activity.session_title.as_deref().or(activity.session.as_deref()).unwrap_or_default(),
            20,
        ),
        outcome(activity).into(),
        by(activity),
        activity.label().into(),
        what(activity),
    ]
}

pub fn outcome(activity: &Activity) -> &'static str {
    if activity.is_action() { activity.outcome.name() } else { "" }
}

/// A rule goes by its file's name and its line.
pub fn by(activity: &Activity) -> String {
    if activity.lacks_answer() {
        return "nobody".into();
    }
    shorten(&Vec::from_iter(activity.by.split(", ").map(base_name)).join(", "), 30)
}

/// The action in one line, with what makes it stand out. Not escaped.
pub fn what(activity: &Activity) -> String {
    let marks = activity.marks().filter(|kind| *kind != Kind::Asked);
    let mut line: String = marks.map(|kind| format!("{} ", kind.name().to_uppercase())).collect();
    // A file of the workspace goes by its path in there.
    let inside = activity.workspace.as_ref().map(|workspace| format!("{workspace}/"));
    let summary = match inside.filter(|_| activity.confinement.is_none()) {
        Some(inside) => Vec::from_iter(
            activity.summary.split(", ").map(|it| it.strip_prefix(&inside).unwrap_or(it)),
        )
        .join(", "),
        None => activity.summary.clone(),
    };
    let summary = if activity.is_action() { summary } else { one_line(&summary) };
    line += &shorten(summary.trim_end(), 90);
    if activity.times > 1 {
        line += &format!(" ×{}", activity.times);
    }
    line.extend(
        activity.reason.iter().map(|reason| format!("  ({})", shorten_end(&one_line(reason), 60))),
    );
    line.extend(
        activity.part_of.iter().map(|command| format!("  for {}", shorten_end(command, 40))),
    );
    // A tool's name says little.
    let intent = activity.intent.iter().filter(|_| activity.kinds.first() == Some(&Kind::Tool));
    line.extend(intent.map(|intent| format!("  “{}”", shorten_end(&one_line(intent), 60))));
    line
}

fn show(home: &Home, number: u64) -> Result<()> {
    let client = Client::start(home)?;
    let details = client.call(&call::ShowActivity { number })?;
    let activity = &details.activity;
    say(format!("Row {number}: {}\n", escape(activity.label())));
    if details.content.is_empty() {
        for line in activity.summary.lines() {
            output::say_quoted(byleave_core::display::Tone::Plain, &escape(line));
        }
    }
    details.content.iter().for_each(|(tone, line)| output::say_quoted(*tone, line));
    say("");
    for (label, value) in facts(&details) {
        say(format!("{label:<11} {}", escape(&value)));
    }
    show_diff(&client, &details)
}

fn facts(
    ActivityDetails { activity, entries, .. }: &ActivityDetails,
) -> Vec<(&'static str, String)> {
    let title = activity.session_title.as_deref().unwrap_or_default();
    let marks = Vec::from_iter(activity.marks().map(Kind::name)).join(", ");
    let mut facts = vec![
        ("Outcome", Some(outcome(activity).to_owned())),
        ("Because", activity.reason.clone()),
        (if activity.lacks_answer() { "Asked by" } else { "By" }, Some(activity.by.clone())),
        ("Part of", activity.part_of.clone()),
    ];
    let rules = activity.rules.iter().filter(|rule| !rule.text.is_empty());
    facts.extend(rules.map(|rule| ("Rule", Some(format!("{} (id {})", rule.text, rule.id)))));
    facts.extend([
        ("Place", activity.confinement.map(|confinement| where_it_runs(confinement).to_owned())),
        ("Marked", Some(marks)),
        ("Agent says", activity.intent.as_ref().map(|intent| format!("“{intent}”"))),
        ("Project", activity.project.as_ref().map(ToString::to_string)),
        (
            "Agent",
            activity
                .agent
                .as_ref()
                .map(|it| output::agent_and_subagent(it, activity.subagent.as_deref())),
        ),
        ("Session", activity.session.as_ref().map(|id| format!("{title} ({id})"))),
    ]);
    facts.extend(entries.iter().map(|entry| {
        (
            "Entry",
            Some(format!(
                "{} {} {}, by {}",
                local_time(entry.at),
                entry.event,
                entry.outcome,
                entry.by
            )),
        )
    }));
    let known = facts.into_iter().filter_map(|(label, value)| Some((label, value?)));
    known.filter(|(_, value)| !value.is_empty()).collect()
}

/// Changes are recorded by turn, so a diff can have the work of the turn's other actions in it.
fn show_diff(client: &Client, details: &ActivityDetails) -> Result<()> {
    let activity = &details.activity;
    let (Some(turn), Some(workspace)) = (&activity.turn, &activity.workspace) else {
        return Ok(());
    };
    if !activity.may_have_changed_files() {
        return Ok(());
    }
    let files = if activity.confinement.is_none() { details.written_files() } else { Vec::new() };
    let what = if files.is_empty() { "" } else { " there" };
    let selection = Selection { turn: Some(turn.clone()), session: None, files };
    match client.call(&call::Changes { workspace: workspace.clone(), selection, with_diffs: true })
    {
        Ok(report) => {
            say(format!("\nWhat its turn, {turn}, changed{what}:"));
            print_diffs(&report.files);
        }
        Err(failure) if failure.code == Code::NotFound => {
            say(format!("\nNo change of its turn is recorded{what}."))
        }
        Err(failure) => return Err(failure),
    }
    Ok(())
}
