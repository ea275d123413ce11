//! History, the event log, and what is pruned.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::event::{Event, Topic};
use byleave_core::history::Entry;
use byleave_core::page::Page;
use byleave_core::settings::Retention;
use byleave_core::{Result, Timestamp};
use std::time::Duration;

/// A listener that is further behind is told to start afresh.
const KEPT_EVENTS: u64 = 100_000;
/// The most rows of one table that a round removes, so that lowering a limit does not stall the broker.
const BATCH: u64 = 20_000;
/// Entries take their activities with them, each of which has many terms in an index.
const HISTORY_BATCH: u64 = 2000;
/// Pieces of output. Each takes the rest of its job's with it.
const OUTPUT_BATCH: u64 = 200;

const ADD_EVENT: &str = "INSERT INTO events VALUES (?1, coalesce(?4, (SELECT owner FROM sessions WHERE session = ?2), ''), ?2, ?3)";
const ADD_ENTRY: &str =
    "INSERT INTO history (owner, session, at, body, content) VALUES (?1, ?2, ?3, ?4, ?5)";
const PRUNE_SHARES: &str =
    "DELETE FROM shares WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.session =
    shares.session)";
const PRUNE_SUBMISSIONS: &str =
    "DELETE FROM submissions WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id =
    submissions.job)";

impl Store {
    /// `owner` is the session's. An entry without a session belongs to whoever made it.
    pub fn log(&self, entry: &Entry, owner: &str) -> Result<()> {
        let content = (!entry.content.is_empty()).then(|| json(&entry.content)).transpose()?;
        self.guarded(ADD_ENTRY, values![owner, &entry.session, entry.at, &json(entry)?, &content])
    }

    /// When the session's last entry was made.
    pub fn last_logged(&self, session: &str) -> Result<Option<Timestamp>> {
        let query =
            "SELECT CAST(at AS TEXT) FROM history WHERE session = ?1 ORDER BY number DESC LIMIT 1";
        Ok(self.one(query, values![session])?.and_then(|at| Timestamp::from_millisecond(at).ok()))
    }

    /// Adds an event to the open transaction.
    pub fn note(&self, topic: Topic, id: &str, session: &str, state: &str) {
        let event = Event { topic, id: id.into(), session: session.into(), state: state.into() };
        self.events.borrow_mut().push(event);
    }

    pub(crate) fn number(&self, events: Vec<Event>) -> Result<Page<Event>> {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.raise("events", events.len() as u64)? + 1 - events.len() as u64;
        let numbered: Page<Event> = (first..).zip(events).collect();
        for (number, event) in &numbered {
            // A user has to hear of a session that is taken from them, which they can no longer see.
            let user = (event.topic == Topic::User).then_some(event.id.as_str());
            let session = if user.is_some() { "" } else { &event.session };
            self.guarded(ADD_EVENT, values![*number, session, &json(event)?, user])?;
        }
        Ok(numbered)
    }

    pub fn last_event(&self) -> Result<u64> {
        self.counter("events")
    }

    /// Whether every event after this one is still there.
    pub fn keeps_events_after(number: u64, last: u64) -> bool {
        number <= last && last - number <= KEPT_EVENTS
    }

    /// Applies the retention limits. Nothing open is removed. Says whether there may be more to do.
    pub fn prune(&self, retention: Retention, now: Timestamp) -> Result<bool> {
        let ago = |days: u16| now - Duration::from_secs(u64::from(days) * 86_400);
        let (cutoff, mut is_cut_short) = (ago(retention.days), false);
        // The indexer changes the same rows.
        self.lock_name("activities")?;
        let kinds = [
            ("history", "1 = 1"),
            ("requests", "open = 0"),
            ("jobs", "open = 0"),
            ("sessions", "open = 0 AND fleeting = 1"),
        ];
        for (table, is_over) in kinds {
            let batch = if table == "history" { HISTORY_BATCH } else { BATCH };
            // Rows are in order of time, so this looks only at the oldest.
            let first_recent = format!(
                "coalesce((SELECT number FROM {table} WHERE at >= ?1 ORDER BY number LIMIT 1),
                (SELECT max(number) + 1 FROM {table}))"
            );
            for (first_kept, value) in [
                (first_recent, cutoff.into()),
                (
                    format!("(SELECT max(number) + 1 FROM {table}) - ?1"),
                    u64::from(retention.entries).into(),
                ),
            ] {
                let doomed = format!(
                    "SELECT number FROM {table} WHERE number < {first_kept} AND {is_over} ORDER BY number LIMIT {batch}"
                );
                is_cut_short |= self
                    .engine
                    .write(&format!("DELETE FROM {table} WHERE number IN ({doomed})"), &[value])?
                    == batch;
            }
        }
        self.prune_activities()?;
        let aged = "SELECT job FROM output WHERE at < ?1 AND job NOT IN (SELECT id FROM jobs WHERE open = 1)";
        is_cut_short |= self.engine.write(
            &format!("DELETE FROM output WHERE job IN ({aged} LIMIT {OUTPUT_BATCH})"),
            values![ago(retention.output_days.min(retention.days))],
        )? >= OUTPUT_BATCH;
        self.write(PRUNE_SHARES, &[])?;
        self.write(PRUNE_SUBMISSIONS, &[])?;
        self.write(
            "DELETE FROM grants WHERE expires < ?1 AND (job IS NULL OR state != 'unspent')",
            values![now - Duration::from_secs(600)],
        )?;
        self.write(
            "DELETE FROM events WHERE number <= ?1",
            values![self.last_event()?.saturating_sub(KEPT_EVENTS)],
        )?;
        Ok(is_cut_short)
    }
}
