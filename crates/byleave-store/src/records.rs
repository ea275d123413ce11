//! The reads and guarded writes.

use crate::failure;
use byleave_core::history::Entry;
use byleave_core::job::{Job, JobState};
use byleave_core::request::Request;
use byleave_core::rule::SavedRule;
use byleave_core::session::{Launch, Session};
use byleave_core::{Failure, Result, Timestamp};
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::path::Path;

const KEPT_DAYS: i64 = 90;
const KEPT_ENTRIES: i64 = 1_000_000;

pub struct Records<'c>(pub(crate) &'c Connection);

pub(crate) fn json(record: &impl Serialize) -> Result<String> {
    serde_json::to_string(record).map_err(failure)
}

impl Records<'_> {
    pub(crate) fn all<T: DeserializeOwned>(
        &self,
        query: &str,
        values: impl Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(query).map_err(failure)?;
        let bodies = statement.query_map(values, |row| row.get::<_, String>(0)).map_err(failure)?;
        bodies.map(|body| serde_json::from_str(&body.map_err(failure)?).map_err(failure)).collect()
    }

    pub(crate) fn one<T: DeserializeOwned>(
        &self,
        query: &str,
        values: impl Params,
    ) -> Result<Option<T>> {
        Ok(self.all(query, values)?.pop())
    }

    pub(crate) fn write(&self, statement: &str, values: impl Params) -> Result<usize> {
        self.0
            .prepare_cached(statement)
            .and_then(|mut statement| statement.execute(values))
            .map_err(failure)
    }

    fn guarded(&self, statement: &str, values: impl Params) -> Result<()> {
        if self.write(statement, values)? == 1 {
            Ok(())
        } else {
            Err(Failure::new("another change came first"))
        }
    }

    pub fn session(&self, id: &str) -> Result<Option<Session>> {
        self.one("SELECT body FROM sessions WHERE id = ?", [id])
    }

    /// Of any agent.
    pub fn sessions_named(&self, owner: &str, name: &str) -> Result<Vec<Session>> {
        self.all("SELECT body FROM sessions WHERE name = ? AND owner = ?", [name, owner])
    }

    /// The most recently changed first, without the finished sessions of one command.
    pub fn sessions(&self, limit: u32) -> Result<Vec<Session>> {
        self.all("SELECT body FROM sessions WHERE NOT (ended AND fleeting) ORDER BY at DESC, rowid DESC LIMIT ?", [limit])
    }

    pub fn open_sessions(&self) -> Result<Vec<Session>> {
        self.all(
            "SELECT body FROM sessions WHERE NOT (ended AND fleeting) AND NOT ended ORDER BY rowid",
            [],
        )
    }

    pub fn put_session(&self, session: &Session, now: Timestamp) -> Result<()> {
        let Session { id, owner, agent, name, ended, fleeting, .. } = session;
        let statement = "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (id) DO UPDATE SET ended = ?5, at = ?7, body = ?8";
        self.guarded(
            statement,
            params![id, owner, agent, name, ended, fleeting, now.as_second(), json(session)?],
        )
    }

    pub fn launches(&self) -> Result<Vec<Launch>> {
        self.all("SELECT body FROM launches", [])
    }

    pub fn add_launch(&self, launch: &Launch) -> Result<()> {
        self.guarded("INSERT INTO launches VALUES (?, ?)", [&launch.id, &json(launch)?])
    }

    pub fn remove_launch(&self, id: &str) -> Result<()> {
        self.write("DELETE FROM launches WHERE id = ?", [id]).map(drop)
    }

    pub fn request(&self, id: &str) -> Result<Option<Request>> {
        self.one("SELECT body FROM requests WHERE id = ?", [id])
    }

    pub fn waiting_requests(&self) -> Result<Vec<Request>> {
        self.all("SELECT body FROM requests WHERE state = 'waiting'", [])
    }

    pub fn settled_requests(&self, limit: u32) -> Result<Vec<Request>> {
        self.all(
            "SELECT body FROM requests WHERE state != 'waiting' ORDER BY rowid DESC LIMIT ?",
            [limit],
        )
    }

    pub fn add_request(&self, request: &Request) -> Result<()> {
        self.guarded(
            "INSERT INTO requests VALUES (?, 'waiting', ?, ?)",
            params![request.id, request.created_at.as_second(), json(request)?],
        )
    }

    /// Fails unless the stored request still waits.
    pub fn settle_request(&self, request: &Request) -> Result<()> {
        self.guarded(
            "UPDATE requests SET state = ?, body = ? WHERE id = ? AND state = 'waiting'",
            params![request.state.name(), json(request)?, request.id],
        )
    }

    pub fn job(&self, id: &str) -> Result<Option<Job>> {
        self.one("SELECT body FROM jobs WHERE id = ?", [id])
    }

    pub fn open_jobs(&self) -> Result<Vec<Job>> {
        self.all("SELECT body FROM jobs WHERE state IN ('running', 'cancelling')", [])
    }

    /// The open jobs and the newest others, oldest first.
    pub fn jobs(&self, limit: u32) -> Result<Vec<Job>> {
        self.all("SELECT body FROM jobs WHERE state IN ('running', 'cancelling') OR rowid > (SELECT max(rowid) FROM jobs) - ? ORDER BY rowid", [limit])
    }

    pub fn add_job(&self, job: &Job) -> Result<()> {
        self.guarded(
            "INSERT INTO jobs VALUES (?, ?, ?, ?)",
            params![job.id, job.state.name(), job.started_at.as_second(), json(job)?],
        )
    }

    /// Fails unless the stored job is in the state `from`.
    pub fn advance_job(&self, job: &Job, from: JobState) -> Result<()> {
        self.guarded(
            "UPDATE jobs SET state = ?, body = ? WHERE id = ? AND state = ?",
            params![job.state.name(), json(job)?, job.id, from.name()],
        )
    }

    pub fn rules(&self) -> Result<Vec<SavedRule>> {
        self.all("SELECT body FROM rules ORDER BY rowid", [])
    }

    pub fn add_rule(&self, rule: &SavedRule) -> Result<()> {
        self.guarded("INSERT INTO rules VALUES (?, ?)", [&rule.id, &json(rule)?])
    }

    pub fn remove_rule(&self, id: &str) -> Result<()> {
        self.write("DELETE FROM rule_uses WHERE id = ?", [id])?;
        self.guarded("DELETE FROM rules WHERE id = ?", [id])
    }

    pub fn count_use(&self, rule: &str) -> Result<()> {
        self.guarded(
            "INSERT INTO rule_uses VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET uses = uses + 1",
            [rule],
        )
    }

    pub fn uses(&self) -> Result<BTreeMap<String, u64>> {
        Ok(self.all("SELECT json_array(id, uses) FROM rule_uses", [])?.into_iter().collect())
    }

    pub fn trusted(&self, project: &Path) -> Result<Option<String>> {
        let mut statement =
            self.0.prepare_cached("SELECT digest FROM trust WHERE project = ?").map_err(failure)?;
        statement
            .query_row([project.as_os_str().as_encoded_bytes()], |row| row.get(0))
            .optional()
            .map_err(failure)
    }

    pub fn trust(&self, project: &Path, digest: Option<&str>) -> Result<()> {
        let project = project.as_os_str().as_encoded_bytes();
        match digest {
            Some(digest) => {
                self.guarded("INSERT OR REPLACE INTO trust VALUES (?, ?)", params![project, digest])
            }
            None => self.write("DELETE FROM trust WHERE project = ?", [project]).map(drop),
        }
    }

    pub fn log(&self, entry: &Entry) -> Result<()> {
        self.guarded(
            "INSERT INTO history (at, session, body) VALUES (?, ?, ?)",
            params![entry.at.as_second(), entry.session, json(entry)?],
        )?;
        if self.0.last_insert_rowid() % 1000 == 0 { self.prune(entry.at) } else { Ok(()) }
    }

    /// The newest entries, oldest first.
    pub fn history(&self, limit: u32, session: Option<&str>) -> Result<Vec<Entry>> {
        let mut entries = self.all("SELECT body FROM history WHERE ?1 IS NULL OR session = ?1 ORDER BY number DESC LIMIT ?2", params![session, limit])?;
        entries.reverse();
        Ok(entries)
    }

    /// Applies the retention limits. Rows are in order of time, so this looks only at the oldest.
    pub fn prune(&self, now: Timestamp) -> Result<()> {
        let cutoff = now.as_second() - KEPT_DAYS * 86_400;
        let tables = [
            ("history", "1"),
            ("requests", "state != 'waiting'"),
            ("jobs", "state NOT IN ('running', 'cancelling')"),
            ("sessions", "ended AND fleeting"),
        ];
        for (table, is_over) in tables {
            let first_recent = format!(
                "coalesce((SELECT rowid FROM {table} WHERE at >= ?1 AND {is_over} ORDER BY rowid LIMIT 1), (SELECT max(rowid) + 1 FROM {table}))"
            );
            let first_kept =
                format!("max({first_recent}, (SELECT max(rowid) + 1 FROM {table}) - ?2)");
            self.write(
                &format!("DELETE FROM {table} WHERE rowid < {first_kept} AND {is_over}"),
                [cutoff, KEPT_ENTRIES],
            )?;
        }
        Ok(())
    }
}
