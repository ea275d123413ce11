//! Finds activities, as one viewer may see them.

use crate::engine::{Value, values};
use crate::page::Viewer;
use crate::terms::Terms;
use crate::{Store, parsed};
use byleave_core::history::{Activity, ActivityDetails, Entry, Search};
use byleave_core::page::Page;
use byleave_core::session::Session;
use byleave_core::{Result, Timestamp};
use std::collections::HashMap;

/// Of one activity. A turn's connections to one host can be any number.
const MAX_ENTRIES: u64 = 100;
/// Entries are numbered when they are committed, so neighbours can be out of order in time. This many are looked at.
const NEIGHBOURS: u64 = 2000;

/// This many numbers are searched row by row.
const NEWEST: u64 = 5000;

/// The conditions of a query, and their parameters.
#[derive(Clone)]
struct Conditions<'a> {
    all: Vec<String>,
    values: Vec<Value<'a>>,
}

impl<'a> Conditions<'a> {
    /// Each `?` in the condition stands for the value.
    fn add(&mut self, condition: &str, value: impl Into<Value<'a>>) {
        self.values.push(value.into());
        self.all.push(condition.replace('?', &format!("?{}", self.values.len())));
    }
}

impl Store {
    /// The newest first, from below the number `after`. Only what has been indexed is found.
    pub fn search(
        &self,
        viewer: Option<Viewer<'_>>,
        search: &Search,
        after: Option<u64>,
        limit: u32,
    ) -> Result<Vec<Activity>> {
        let sees_others = match viewer {
            Some(Viewer { name, sees_given: true }) => {
                let query = "SELECT 'true' FROM shares WHERE member = ?1 LIMIT 1";
                self.one(query, values![name])?.unwrap_or(false)
            }
            _ => false,
        };
        let words = search.words()?;
        let only_owner = viewer.filter(|_| !sees_others).map(|viewer| viewer.name);
        let terms = Terms::of_search(search, &words, only_owner).joined();
        let mut conditions = Conditions { all: Vec::new(), values: vec![(&terms).into()] };
        // The `+ 0` keeps the index of times out of it, whose rows would all have to be sorted.
        for (condition, moment) in [("at + 0 >= ?", search.since), ("at + 0 < ?", search.until)] {
            if let Some(moment) = moment {
                conditions.add(condition, moment);
            }
        }
        let patterns = Vec::from_iter(words.iter().map(|word| containing(word)));
        for pattern in &patterns {
            conditions.add("lower_case LIKE ? ESCAPE '!'", pattern);
        }
        if let Some(viewer) = viewer {
            let given = " OR session IN (SELECT session FROM shares WHERE member = ?)";
            conditions
                .add(&format!("(owner = ?{})", if sees_others { given } else { "" }), viewer.name);
        }
        let (first, beyond) = self.numbers_between(search.since, search.until)?;
        let beyond = beyond.min(after.unwrap_or(u64::MAX));
        // What is common fills a page from the newest rows alone. What is rare is found faster by its terms.
        let split = beyond.saturating_sub(NEWEST).max(first);
        let index = self.engine.term_index();
        let mut found = Vec::new();
        for (numbers, number) in
            [(split..beyond, index.number), (first..split, index.number_by_terms)]
        {
            let wanted = u64::from(limit) - found.len() as u64;
            let (tables, number, has_terms) = match terms.as_str() {
                _ if wanted == 0 || numbers.is_empty() => continue,
                "" => ("activity_texts", "number", "?1 = ''"),
                _ => (index.tables, number, index.has_all),
            };
            let mut conditions = conditions.clone();
            conditions.add(&format!("{number} >= ?"), numbers.start);
            conditions.add(&format!("{number} < ?"), numbers.end);
            let (all, mut values) = (conditions.all.join(" AND "), conditions.values);
            values.push(wanted.into());
            let tail = format!("ORDER BY {number} DESC LIMIT ?{}", values.len());
            let numbers = format!("SELECT number FROM {tables} WHERE {has_terms} AND {all} {tail}");
            found.extend(self.activities_among(&numbers, &values)?);
        }
        Ok(found)
    }

    /// The first number that can be in this span of time, and the one after the last.
    fn numbers_between(
        &self,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Result<(u64, u64)> {
        // A machine that was offline sends old entries late, so numbers then say nothing about time.
        if since.or(until).is_some() && self.has_machines()? {
            let query = "SELECT '[' || coalesce(min(number + 0), 0) || ',' || coalesce(max(number + 0) + 1, 0) || ']'
                FROM activity_texts WHERE at >= ?1 AND at < ?2";
            let span = values![since.unwrap_or(Timestamp::MIN), until.unwrap_or(Timestamp::MAX)];
            return Ok(self.one(query, span)?.unwrap_or_default());
        }
        let nearest = |number: &str, side: &str, moment: Timestamp| {
            let near = format!("SELECT number FROM activity_texts WHERE {side} LIMIT {NEIGHBOURS}");
            let query =
                format!("SELECT coalesce(CAST({number} AS TEXT), 'null') FROM ({near}) AS near");
            self.one::<Option<u64>>(&query, values![moment]).map(Option::flatten)
        };
        let first = match since {
            Some(since) => {
                nearest("min(number)", "at >= ?1 ORDER BY at", since)?.unwrap_or(u64::MAX)
            }
            None => 0,
        };
        let beyond = match until {
            Some(until) => {
                nearest("max(number) + 1", "at < ?1 ORDER BY at DESC", until)?.unwrap_or(0)
            }
            None => {
                let query = "SELECT CAST(number + 1 AS TEXT) FROM activity_texts ORDER BY number DESC LIMIT 1";
                self.one(query, &[])?.unwrap_or(0)
            }
        };
        Ok((first, beyond))
    }

    /// The newest first, with their owners and their sessions' titles. `numbers` is SQL.
    fn activities_among(&self, numbers: &str, values: &[Value<'_>]) -> Result<Vec<Activity>> {
        let query = format!(
            "SELECT body, (SELECT owner FROM activity_texts AS texts WHERE texts.number = activities.number)
            FROM activities WHERE number IN ({numbers}) ORDER BY number DESC"
        );
        let mut sessions = HashMap::new();
        let read = |[body, owner]: [Option<String>; 2]| {
            let mut activity = Activity { owner, ..parsed(body)? };
            if let Some(id) = activity.session.clone() {
                activity.session_title = self.session_among(id, &mut sessions)?.map(Session::title);
            }
            Ok(activity)
        };
        self.table(&query, values)?.into_iter().map(read).collect()
    }

    pub fn activity(&self, number: u64) -> Result<Option<ActivityDetails>> {
        let Some(activity) = self.activities_among("?1", values![number])?.pop() else {
            return Ok(None);
        };
        let content = "SELECT content FROM history WHERE number = ?1 AND content IS NOT NULL";
        let content = self.one(content, values![number])?.unwrap_or_default();
        let entries = byleave_core::page::items(self.entries_of(number, MAX_ENTRIES)?);
        Ok(Some(ActivityDetails { activity, content, entries }))
    }

    /// An activity's first entries, oldest first.
    pub fn entries_of(&self, activity: u64, most: u64) -> Result<Page<Entry>> {
        let query = "SELECT '[' || number || ',' || body || ']' FROM history
            WHERE activity = ?1 ORDER BY activity, number LIMIT ?2";
        self.all(query, values![activity, most])
    }
}

/// The `LIKE` pattern for any text with this word in it.
fn containing(word: &str) -> String {
    format!("%{}%", word.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}
