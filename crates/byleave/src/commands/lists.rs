//! `byleave pending` and `log`

use crate::flags::Format;
use crate::local;
use crate::output::{self, local_time, say, table};
use byleave_core::display::time_left;
use byleave_core::{Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Call, History, Watch};

#[derive(clap::Args, Default)]
pub struct Pending {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print only how many there are, for status bars
    #[arg(long, conflicts_with = "json")]
    count: bool,
}

#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    format: Format,
    /// Only this session's entries
    #[arg(long)]
    session: Option<String>,
    /// How many of the newest entries to show [default: 50, or 100000 as JSON]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: Option<u32>,
}

pub fn fetch<C: Call<Reply: Default>>(home: &Home, call: &C) -> Result<C::Reply> {
    local::stored(home)?.map_or_else(|| Ok(Default::default()), |client| client.call(call))
}

impl Pending {
    pub fn run(self, home: &Home) -> Result<()> {
        let watch = Watch { seen: None, requests_only: true };
        if self.count {
            // Nothing waits without a broker, and a status bar must not keep starting one.
            say(Client::connect(home)?
                .map(|client| client.call(&watch))
                .transpose()?
                .map_or(0, |inbox| inbox.waiting.len()));
            return Ok(());
        }
        let waiting = fetch(home, &watch)?.waiting;
        if self.json {
            return output::json(&waiting);
        }
        let rows = waiting.into_iter().map(|request| {
            [
                request.id.into(),
                request.agent,
                time_left(request.expires_at, Timestamp::now()),
                request.title,
                request.summary,
            ]
        });
        table(["ID", "AGENT", "LEFT", "WANTS TO", ""], rows, "Nothing is waiting.");
        Ok(())
    }
}

impl Log {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut entries = fetch(
            home,
            &History {
                limit: self.limit.unwrap_or(if self.format.json { 100_000 } else { 50 }),
                session: self.session,
            },
        )?;
        if self.format.json {
            entries.iter_mut().for_each(byleave_core::redact::entry);
            return output::json(&entries);
        }
        let rows = entries.into_iter().map(|entry| {
            [
                local_time(entry.at),
                entry.session.unwrap_or_default().into(),
                entry.event.to_string(),
                entry.outcome,
                entry.by,
                entry.summary,
            ]
        });
        table(["TIME", "SESSION", "EVENT", "OUTCOME", "BY", "WHAT"], rows, "The history is empty.");
        Ok(())
    }
}
