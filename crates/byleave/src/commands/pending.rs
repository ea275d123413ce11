//! `byleave pending`

use crate::flags::Whose;
use crate::local::fetch;
use crate::output::{self, say, table};
use byleave_core::action::Confinement;
use byleave_core::display::time_left;
use byleave_core::label::project_name;
use byleave_core::request::{Grouping, Request};
use byleave_core::text::{escape, shorten_end};
use byleave_core::{Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{FindSession, Watch};

const WATCH: Watch = Watch { seen: None, requests_only: true };

#[derive(clap::Args, Default)]
pub struct Pending {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print only how many there are, for status bars
    #[arg(long, conflicts_with = "json")]
    count: bool,
    /// Only those with each of these words in their row
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only this session's, by its id or name
    #[arg(long)]
    session: Option<String>,
    #[command(flatten)]
    whose: Whose,
    /// List them under a heading for each project, session or agent
    #[arg(long, value_name = "project|session|agent", conflicts_with_all = ["json", "count"])]
    group: Option<Grouping>,
}

impl Pending {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut waiting = if self.count {
            // Nothing waits without a broker, and a status bar must not keep starting one.
            Client::connect(home)?
                .map(|client| client.call(&WATCH))
                .transpose()?
                .unwrap_or_default()
        } else {
            fetch(home, &WATCH)?
        }
        .waiting;
        let all = waiting.len();
        if let Some(session) = self.session.filter(|_| all > 0) {
            let id = Client::start(home)?.call(&FindSession { session })?.id;
            waiting.retain(|request| request.session == id);
        }
        let wanted = self.whose.search()?;
        waiting.retain(|request| {
            let project = [request.project.to_string(), project_name(&request.project)];
            is_among(&wanted.project, &project)
                && is_among(&wanted.agent, std::slice::from_ref(&request.agent))
                && self.search.as_ref().is_none_or(|words| request.matches(words))
        });
        match self.group {
            _ if self.count => say(waiting.len()),
            _ if self.json => return output::json(&waiting),
            _ if all == 0 => say("Nothing is waiting. `byleave review` tells what the agents did."),
            Some(grouping) if !waiting.is_empty() => {
                waiting.sort_by_cached_key(|request| request.group(grouping));
                for group in
                    waiting.chunk_by(|one, next| one.group(grouping) == next.group(grouping))
                {
                    say(format!("{}:", escape(&group[0].group(grouping))));
                    list(group, all);
                    say("");
                }
            }
            _ => list(&waiting, all),
        }
        Ok(())
    }
}

fn is_among(wanted: &Option<String>, names: &[String]) -> bool {
    wanted
        .as_ref()
        .is_none_or(|it| names.iter().any(|name| name.to_lowercase() == it.to_lowercase()))
}

fn list(waiting: &[Request], all: usize) {
    let rows = waiting.iter().map(|request| {
        let host = if request.confinement == Some(Confinement::Host) { "HOST " } else { "" };
        let needs = if request.second_person.is_empty() { "" } else { "SECOND PERSON " };
        [
            request.id.to_string(),
            project_name(&request.project),
            output::agent_and_subagent(&request.agent, request.subagent.as_deref()),
            shorten_end(&request.session_title, 30),
            time_left(request.expires_at, Timestamp::now()),
            request.title.clone(),
            format!("{needs}{host}{}", request.summary),
        ]
    });
    let none = format!("None of the {all} that wait is like that.");
    table(["ID", "PROJECT", "AGENT", "SESSION", "LEFT", "WANTS TO", ""], rows, &none);
}
