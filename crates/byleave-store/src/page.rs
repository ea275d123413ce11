//! Lists, as one viewer may see them.

use crate::Store;
use crate::engine::values;
use byleave_core::Result;
use byleave_core::event::Event;
use byleave_core::history::Entry;
use byleave_core::job::Job;
use byleave_core::page::{Page, Query};
use byleave_core::request::Request;
use byleave_core::rule::SavedRule;
use byleave_core::session::Session;
use serde::de::DeserializeOwned;

/// A server's user.
#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub name: &'a str,
    /// Whether the sessions that were given to them, and the requests for their groups, count beside their own.
    pub sees_given: bool,
}

pub trait Listed: DeserializeOwned {
    const TABLE: &'static str;
    /// Whether its records are open at first, and end.
    const ENDS: bool;
}

macro_rules! listed {
    ($($record:ty: $table:literal, $ends:literal;)*) => {$(
        impl Listed for $record {
            const TABLE: &'static str = $table;
            const ENDS: bool = $ends;
        }
    )*};
}

listed! {
    Session: "sessions", true;
    Request: "requests", true;
    Job: "jobs", true;
    SavedRule: "rules", false;
    Entry: "history", false;
    Event: "events", false;
}

impl Store {
    /// Without a viewer, it shows everything.
    pub fn page<T: Listed>(&self, viewer: Option<Viewer<'_>>, query: &Query) -> Result<Page<T>> {
        let (beyond, order, start) =
            if query.oldest_first { (">", "ASC", 0) } else { ("<", "DESC", u64::MAX) };
        let session = if query.session.is_some() { "session = ?3" } else { "?3 IS NULL" };
        let open = match query.open.filter(|_| T::ENDS) {
            Some(open) => format!(" AND open = {}", u8::from(open)),
            None => String::new(),
        };
        // Settled requests are listed in the order of their answers.
        let is_by_answer = T::TABLE == Request::TABLE && query.open == Some(false);
        let place = if is_by_answer { "settled" } else { "number" };
        let tail = format!("ORDER BY place {order} LIMIT ?2");
        let part = |seen: &str| {
            format!(
                "SELECT place, body FROM (SELECT {place} AS place, body FROM {} WHERE {place} {beyond} ?1 AND {session}{open} AND {seen} {tail}) AS part",
                T::TABLE
            )
        };
        // Separate parts, so that each can use its index. The first test spares a scan where nothing is shared.
        let parts = match viewer {
            None => part("?4 IS NULL"),
            Some(Viewer { sees_given: false, .. }) => part("owner = ?4"),
            Some(_) => {
                let given = "EXISTS (SELECT 1 FROM shares WHERE member = ?4)
                    AND session IN (SELECT session FROM shares WHERE member = ?4)";
                let in_group = "EXISTS (SELECT 1 FROM members WHERE member = ?4)
                    AND second_person IN (SELECT name FROM members WHERE member = ?4)";
                let has_groups = [Request::TABLE, Event::TABLE].contains(&T::TABLE);
                let seen = ["owner = ?4", given].into_iter().chain(has_groups.then_some(in_group));
                Vec::from_iter(seen.map(part)).join(" UNION ")
            }
        };
        self.all(
            &format!("SELECT '[' || place || ',' || body || ']' FROM ({parts}) AS parts {tail}"),
            values![
                query.after.unwrap_or(start),
                u64::from(query.limit),
                &query.session,
                viewer.map(|viewer| viewer.name)
            ],
        )
    }
}
