//! Sessions, who they are shared with, launches, and the brokers' own leases.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::event::Topic;
use byleave_core::session::{Launch, Session};
use byleave_core::{Result, Timestamp};

const ADD_SESSION: &str =
    "INSERT INTO sessions (session, owner, agent, name, open, fleeting, at, body, size)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
const RECENT: &str =
    "SELECT body FROM sessions WHERE open = 1 OR fleeting = 0 ORDER BY at DESC, number DESC LIMIT
    ?1";

impl Store {
    pub fn session(&self, id: &str) -> Result<Option<Session>> {
        self.one("SELECT body FROM sessions WHERE session = ?1", values![id])
    }

    /// Until the transaction ends, no other broker changes the session, or its requests, grants and jobs.
    pub fn lock_session(&self, id: &str) -> Result<Option<Session>> {
        let query = format!("SELECT body FROM sessions WHERE session = ?1 {}", self.for_update());
        self.one(&query, values![id])
    }

    /// Of any agent.
    pub fn sessions_named(&self, owner: &str, name: &str) -> Result<Vec<Session>> {
        self.all("SELECT body FROM sessions WHERE name = ?1 AND owner = ?2", values![name, owner])
    }

    /// Of any owner.
    pub fn all_sessions_named(&self, name: &str) -> Result<Vec<Session>> {
        self.all("SELECT body FROM sessions WHERE name = ?1", values![name])
    }

    /// The most recently changed first, without the finished sessions of one command.
    pub fn recent_sessions(&self, limit: u64) -> Result<Vec<Session>> {
        self.all(RECENT, values![limit])
    }

    pub fn open_sessions(&self) -> Result<Vec<Session>> {
        self.all("SELECT body FROM sessions WHERE open = 1 ORDER BY number", &[])
    }

    /// How many sessions an owner has, and how many of them are open. Neither is counted beyond `most`.
    pub fn count_sessions(&self, owner: &str, most: u64) -> Result<(u64, u64)> {
        let count = |open| {
            format!(
                "(SELECT count(*) FROM (SELECT 1 FROM sessions WHERE owner = ?1 {open} LIMIT ?2) AS counted)"
            )
        };
        let query =
            format!("SELECT '[' || {} || ',' || {} || ']'", count(""), count("AND open = 1"));
        Ok(self.one(&query, values![owner, most])?.unwrap_or_default())
    }

    /// Fails if another session has its name.
    pub fn add_session(&self, session: &Session, now: Timestamp) -> Result<()> {
        let size = self.charge(&session.owner, json(session)?.len());
        self.insert_session(session, now, size, "ON CONFLICT DO NOTHING")
    }

    pub fn put_session(&self, session: &Session, now: Timestamp) -> Result<()> {
        let on_conflict = "ON CONFLICT (session) DO UPDATE SET open = ?5, at = ?7, body = ?8";
        self.insert_session(session, now, 0, on_conflict)
    }

    fn insert_session(
        &self,
        session: &Session,
        now: Timestamp,
        size: i64,
        on_conflict: &str,
    ) -> Result<()> {
        let Session { id, owner, agent, name, ended, ephemeral, .. } = session;
        self.note(Topic::Session, id, id, if *ended { "ended" } else { session.mode.name() });
        self.guarded(
            &format!("{ADD_SESSION} {on_conflict}"),
            values![id, owner, agent, name, !ended, *ephemeral, now, &json(session)?, size],
        )
    }

    pub fn share(&self, session: &Session, user: &str, is_given: bool) -> Result<()> {
        self.note(Topic::Session, &session.id, &session.id, session.mode.name());
        self.note(Topic::User, user, &session.id, if is_given { "given" } else { "taken_back" });
        let statement = if is_given {
            "INSERT INTO shares VALUES (?1, ?2) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM shares WHERE member = ?1 AND session = ?2"
        };
        self.write(statement, values![user, &session.id])
    }

    /// The users that a session was given to.
    pub fn shares(&self, session: &str) -> Result<Vec<String>> {
        self.engine
            .rows("SELECT member FROM shares WHERE session = ?1 ORDER BY member", values![session])
    }

    pub fn launches(&self, broker: &str) -> Result<Vec<Launch>> {
        self.all("SELECT body FROM launches WHERE broker = ?1", values![broker])
    }

    pub fn add_launch(&self, launch: &Launch, broker: &str) -> Result<()> {
        self.guarded(
            "INSERT INTO launches VALUES (?1, ?2, ?3)",
            values![&launch.id, broker, &json(launch)?],
        )
    }

    pub fn remove_launch(&self, id: &str) -> Result<()> {
        self.write("DELETE FROM launches WHERE id = ?1", values![id])
    }

    pub fn renew_broker(&self, id: &str, until: Timestamp) -> Result<()> {
        self.write(
            "INSERT INTO brokers VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET expires = ?2",
            values![id, until],
        )
    }

    pub fn silent_brokers(&self, now: Timestamp) -> Result<Vec<String>> {
        self.engine.rows("SELECT id FROM brokers WHERE expires <= ?1", values![now])
    }

    /// Unless it has spoken since.
    pub fn forget_broker(&self, id: &str, now: Timestamp) -> Result<()> {
        self.write("DELETE FROM brokers WHERE id = ?1 AND expires <= ?2", values![id, now])
    }
}
