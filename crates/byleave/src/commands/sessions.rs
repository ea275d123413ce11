//! `byleave sessions`

use crate::flags::Format;
use crate::local::fetch;
use crate::output::{self, say, table};
use byleave_core::Result;
use byleave_core::session::{Session, Standing};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

const MAX_ENDED: usize = 10;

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
    let session = client.call(&call::FindSession { session: given })?;
    client.call(&call::EndSession { session: session.id })?;
    say(format!("Ended session {}.", session.name));
    Ok(())
}

/// A session as it is listed.
#[derive(serde::Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub session: Session,
    pub title: String,
    #[serde(flatten)]
    pub standing: Standing,
}

/// Oldest first.
pub fn recent(home: &Home) -> Result<Vec<Listed>> {
    let mut sessions = fetch(home, &call::Sessions {})?;
    sessions.sort_by_key(|session| session.created_at);
    let ids = sessions.iter().map(|session| session.id.clone()).collect();
    let standings = fetch(home, &call::Standings { sessions: ids })?;
    let listed =
        |(session, standing): (Session, _)| Listed { title: session.title(), session, standing };
    Ok(sessions.into_iter().zip(standings).map(listed).collect())
}

fn list(home: &Home, format: Format) -> Result<()> {
    let mut sessions = recent(home)?;
    if format.json {
        return output::json(&sessions);
    }
    let ended = sessions.iter().filter(|listed| listed.session.ended).count();
    let mut to_hide = ended.saturating_sub(MAX_ENDED);
    sessions.retain(|listed| {
        let is_hidden = listed.session.ended && to_hide > 0;
        to_hide -= usize::from(is_hidden);
        !is_hidden
    });
    let rows = sessions.into_iter().map(|Listed { session, title, standing }| {
        let given = (!standing.approvers.is_empty())
            .then(|| format!("given to {}", standing.approvers.join(", ")));
        let remarks =
            Vec::from_iter(session.remarks().into_iter().chain(given.as_deref())).join("; ");
        [
            session.id.into(),
            standing.state.to_string(),
            session.agent,
            session.mode.to_string(),
            session.workspace.to_string(),
            title,
            remarks,
        ]
    });
    let empty = "There are no sessions. Start an agent: byleave run -- claude";
    table(["ID", "STATE", "AGENT", "MODE", "WORKSPACE", "TITLE", ""], rows, empty);
    Ok(())
}
