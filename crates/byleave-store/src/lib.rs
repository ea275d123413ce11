//! What outlasts a broker, in SQLite or PostgreSQL. Each change of state is one write, guarded by the state that it
//! leaves. The transitions are written once, in the SQL that both [`Engine`]s speak.
//!
//! A transaction takes its locks in one order: a session or a machine, then its rows, then the chains by name, then
//! the counter of events.
#![forbid(unsafe_code)]

mod activities;
mod chains;
pub mod checkpoints;
mod copies;
mod database;
mod engine;
mod events;
mod history;
mod jobs;
mod ledger;
mod machines;
mod page;
mod postgres;
mod pruning;
mod requests;
mod rules;
mod search;
mod sessions;
mod sqlite;
mod struck_texts;
mod terms;
mod users;

pub use database::{Database, Reader, Transaction, Write};
pub use jobs::SERVERS;
pub use page::{Listed, Viewer};
pub use postgres::Postgres;
pub use pruning::Unsent;

use byleave_core::event::Event;
use byleave_core::page::Page;
use byleave_core::{Code, Failure, Result, Timestamp};
use engine::{Engine, Value, values};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

/// Format N is what the first N of these make. A released one never changes.
macro_rules! migrations {
    ($engine:literal) => {
        &[
            include_str!("migrations/1.sql"),
            include_str!("migrations/2.sql"),
            concat!(
                include_str!("migrations/3.sql"),
                include_str!(concat!("migrations/3-", $engine, ".sql"))
            ),
            include_str!("migrations/4.sql"),
        ]
    };
}

pub struct Store {
    engine: Box<dyn Engine>,
    /// Those of the open transaction. They are numbered last, so that their order is the order of commits.
    events: RefCell<Vec<events::Noted>>,
    /// What it adds to each chain, by name. That is written last too, so that a chain is locked only briefly.
    additions: RefCell<BTreeMap<String, chains::Additions>>,
}

/// Whether a change has to survive a loss of power. A person's choices do.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Durability {
    #[default]
    Lazy,
    Synced,
}

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot use byleave's database: {error}"))
        .hint("check that it is running and that its disk has room, then run `byleave doctor`")
        .code(Code::Unavailable)
}

fn newer(database: impl std::fmt::Display, format: usize, known: usize) -> Failure {
    let found = format!("the database {database} has format {format}, from a newer byleave");
    Failure::new(format!("{found}; this one knows format {known}"))
        .hint("it was left untouched; upgrade byleave")
}

fn json(record: &impl Serialize) -> Result<String> {
    serde_json::to_string(record).map_err(failure)
}

/// What a guarded write comes to, from how many rows it has changed.
fn one_row(changed: u64) -> Result<()> {
    match changed {
        1 => Ok(()),
        _ => Err(Failure::refusal("another change came first").code(Code::Settled)),
    }
}

fn with_columns<const N: usize>(
    rows: Vec<Vec<Option<String>>>,
) -> Result<Vec<[Option<String>; N]>> {
    rows.into_iter()
        .map(|row| row.try_into().map_err(|_| failure("a query has other columns")))
        .collect()
}

fn parsed<T: DeserializeOwned>(column: Option<String>) -> Result<T> {
    serde_json::from_str(column.as_deref().unwrap_or("null")).map_err(failure)
}

impl Store {
    pub fn sqlite(path: &Path) -> Result<Self> {
        Ok(Self::new(sqlite::Sqlite::open(path, migrations!("sqlite"))?))
    }

    pub fn postgres(server: &Postgres) -> Result<Self> {
        Ok(Self::new(server.open(migrations!("postgres"))?))
    }

    fn new(engine: impl Engine + 'static) -> Self {
        Self { engine: Box::new(engine), events: RefCell::default(), additions: RefCell::default() }
    }

    /// The database's clock, which is the same for all of its brokers.
    pub fn now(&self) -> Result<Timestamp> {
        self.engine.now()
    }

    pub fn begin(&self, durability: Durability) -> Result<()> {
        self.engine.begin(durability)
    }

    /// Commits the open transaction if it went well, and otherwise undoes it. Also returns its events.
    pub fn end<T>(&self, outcome: Result<T>) -> Result<(T, Page<Event>)> {
        let (events, additions) = (self.events.take(), self.additions.take());
        let committed = outcome.and_then(|value| {
            self.extend_chains(additions)?;
            let events = self.number(events)?;
            self.engine.commit(!events.is_empty()).map(|()| (value, events))
        });
        committed.inspect_err(|_| self.engine.rollback())
    }

    /// Until the transaction ends, no other broker gets past this call with the same name.
    pub fn lock_name(&self, name: &str) -> Result<()> {
        self.engine.lock_name(name)
    }

    fn all<T: DeserializeOwned>(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        let rows = self.engine.rows(query, values)?;
        rows.iter().map(|body| serde_json::from_str(body).map_err(failure)).collect()
    }

    fn one<T: DeserializeOwned>(&self, query: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        Ok(self.all(query, values)?.pop())
    }

    /// For a query of several columns, all of which are text. A null is `None`.
    fn table<const N: usize>(
        &self,
        query: &str,
        values: &[Value<'_>],
    ) -> Result<Vec<[Option<String>; N]>> {
        with_columns(self.engine.table(query, values)?)
    }

    /// As [`Self::table`], for each key as `?1`. PostgreSQL does that in one round trip.
    fn table_for_each<const N: usize>(
        &self,
        query: &str,
        keys: &[&str],
    ) -> Result<Vec<[Option<String>; N]>> {
        with_columns(self.engine.table_for_each(query, keys)?)
    }

    /// Ends a query that has to keep other brokers from its rows until the transaction ends.
    fn for_update(&self) -> &'static str {
        if self.engine.locks_rows() { "FOR UPDATE" } else { "" }
    }

    fn write(&self, statement: &str, values: &[Value<'_>]) -> Result<()> {
        self.engine.write(statement, values).map(drop)
    }

    fn guarded(&self, statement: &str, values: &[Value<'_>]) -> Result<()> {
        one_row(self.engine.write(statement, values)?)
    }

    fn counter(&self, name: &str) -> Result<u64> {
        let query = "SELECT CAST(value AS TEXT) FROM counters WHERE name = ?1";
        self.one(query, values![name])?.ok_or_else(|| failure("a counter is missing"))
    }

    fn raise(&self, name: &str, by: u64) -> Result<u64> {
        self.guarded("UPDATE counters SET value = value + ?2 WHERE name = ?1", values![name, by])?;
        self.counter(name)
    }
}
