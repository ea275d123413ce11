//! `byleave sessions`

use super::lists::fetch;
use crate::flags::Format;
use crate::output::{self, say, table};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Sessions {
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// End a session, with its requests, jobs, services and /tmp
    End {
        /// Its id or name
        session: String,
    },
}

impl Sessions {
    pub fn run(self, home: &Home) -> Result<()> {
        match self.change {
            Some(Change::End { session }) => end(home, session),
            None => list(home, self.format),
        }
    }
}

fn end(home: &Home, given: String) -> Result<()> {
    let client = Client::start(home)?;
    client.call(&call::RequireApprover { doing: "end a session".into() })?;
    let mut sessions = client.call(&call::Sessions {})?;
    sessions.retain(|session| session.id == given || session.name == given);
    let [session] = <[_; 1]>::try_from(sessions).map_err(|found| {
        let cause = match found.len() {
            0 => format!("there is no session {given}"),
            _ => format!("several sessions are named {given}"),
        };
        Failure::new(cause).hint("use the id that `byleave sessions` shows")
    })?;
    client.call(&call::EndSession { session: session.id })?;
    say(format!("Ended session {}.", session.name));
    Ok(())
}

fn list(home: &Home, format: Format) -> Result<()> {
    let mut sessions = fetch(home, &call::Sessions {})?;
    sessions.sort_by_key(|session| session.created_at);
    if format.json {
        return output::json(&sessions);
    }
    let ended = sessions.iter().filter(|session| session.ended).count();
    let last_hidden = sessions
        .iter()
        .filter(|session| session.ended)
        .take(ended.saturating_sub(10))
        .last()
        .map(|session| session.created_at);
    sessions.retain(|session| !session.ended || Some(session.created_at) > last_hidden);
    let rows = sessions.into_iter().map(|session| {
        let state = session
            .ended
            .then_some("ended")
            .into_iter()
            .chain(session.remarks())
            .collect::<Vec<_>>()
            .join("; ");
        [
            session.id.into(),
            session.agent,
            session.mode.to_string(),
            session.workspace.to_string(),
            session.name,
            state,
        ]
    });
    table(["ID", "AGENT", "MODE", "WORKSPACE", "NAME", ""], rows, "There are no sessions.");
    Ok(())
}
