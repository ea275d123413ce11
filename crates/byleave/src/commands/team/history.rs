//! `byleave team log` and `byleave team export`

use crate::commands::log::{self, Filters};
use crate::flags::Format;
use crate::output::{self, note, short_time, table};
use byleave_core::history::{Activity, Search};
use byleave_core::label::project_name;
use byleave_core::text::escape_json;
use byleave_core::{Code, Context, Result};
use byleave_protocol::server::{Server, parse_reply};
use serde::Deserialize;
use serde_json::Value;
use std::io::Write;
use std::time::Duration;

const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filters: Filters,
    /// Only this user's
    #[arg(long)]
    person: Option<String>,
    /// Only this machine's, by its id or name
    #[arg(long)]
    machine: Option<String>,
    /// How many of the newest rows to show
    #[arg(long, short = 'n', default_value = "50", value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

#[derive(clap::Args)]
pub struct Export {
    /// Go on after the line with this `cursor`
    #[arg(long, value_name = "CURSOR", default_value = "0")]
    after: u64,
    /// Keep printing new entries, and wait out an outage of the server
    #[arg(long)]
    follow: bool,
}

/// The API's rows have the fields of an activity.
#[derive(Deserialize)]
struct Row {
    person: Option<String>,
    #[serde(flatten)]
    activity: Activity,
}

impl Log {
    pub fn run(self, server: &Server) -> Result<()> {
        let search = Search {
            everyone: true,
            person: self.person,
            machine: self.machine,
            ..self.filters.search()?
        };
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        for (name, value) in serde_json::json!(search).as_object().into_iter().flatten() {
            let name = if name == "text" { "search" } else { name };
            match value {
                Value::Null => {}
                Value::String(text) => _ = query.append_pair(name, text),
                other => _ = query.append_pair(name, &other.to_string()),
            }
        }
        let (page, next) =
            server.page(&format!("/activity?{}&limit={}", query.finish(), self.limit))?;
        if self.format.json {
            return output::json(&parse_reply::<Value>(&page)?);
        }
        if next.is_some() {
            note(format!(
                "these are the newest {}; -n shows more, and --search narrows them",
                self.limit
            ));
        }
        let found: Vec<Row> = parse_reply(&page)?;
        let rows = found.into_iter().rev().map(|Row { person, activity }| {
            [
                short_time(activity.at),
                person.unwrap_or_default(),
                activity.machine.as_ref().map(|machine| machine.name.clone()).unwrap_or_default(),
                activity.project.as_ref().map(project_name).unwrap_or_default(),
                log::outcome(&activity).into(),
                log::by(&activity),
                // A prompt is not sent.
                if activity.summary.is_empty() {
                    "(a new turn)".into()
                } else {
                    log::what(&activity)
                },
            ]
        });
        let headings = ["TIME", "PERSON", "MACHINE", "PROJECT", "OUTCOME", "BY", "WHAT"];
        table(headings, rows, "Nothing in the team's history is like that.");
        Ok(())
    }
}

impl Export {
    pub fn run(mut self, server: &Server) -> Result<()> {
        #[derive(Deserialize)]
        struct Line {
            cursor: u64,
        }
        loop {
            let lines = match server
                .page(&format!("/history/export?after={}&limit=1000", self.after))
            {
                Ok((lines, _)) => lines,
                Err(failure)
                    if self.follow && matches!(failure.code, Code::Unavailable | Code::TooMany) =>
                {
                    note(format!("{}; trying again", failure.cause));
                    String::new()
                }
                Err(failure) => return Err(failure),
            };
            for line in lines.lines() {
                self.after = parse_reply::<Line>(line)?.cursor;
                // Unlike elsewhere, a line that is not taken is an error, since a collector must lose none.
                writeln!(std::io::stdout(), "{}", escape_json(line)).doing("print a line")?;
            }
            match (lines.is_empty(), self.follow) {
                (true, false) => return Ok(()),
                (true, true) => std::thread::sleep(PAUSE),
                (false, _) => {}
            }
        }
    }
}
