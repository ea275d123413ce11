//! Requests, and the grants that they lead to.

use crate::engine::{Value, values};
use crate::{Store, json};
use byleave_core::event::Topic;
use byleave_core::grant::{Grant, GrantState, PendingAction};
use byleave_core::request::{ClaimState, Request};
use byleave_core::{Result, Timestamp};

/// Which waiting requests or unspent grants are meant.
#[derive(Clone, Copy)]
pub enum Selector<'a> {
    Call {
        session: &'a str,
        call: &'a str,
    },
    Turn {
        session: &'a str,
        turn: &'a str,
    },
    Session(&'a str),
    /// Those that die with this broker.
    Broker(&'a str),
    Expired(Timestamp),
}

impl<'a> Selector<'a> {
    fn condition(self) -> (&'static str, Vec<Value<'a>>) {
        match self {
            Self::Call { session, call } => {
                ("session = ?1 AND call = ?2", vec![session.into(), call.into()])
            }
            Self::Turn { session, turn } => {
                ("session = ?1 AND turn = ?2", vec![session.into(), turn.into()])
            }
            Self::Session(session) => ("session = ?1", vec![session.into()]),
            Self::Broker(broker) => ("broker = ?1", vec![broker.into()]),
            Self::Expired(now) => ("expires <= ?1", vec![now.into()]),
        }
    }
}

fn turn(ask: &PendingAction) -> Option<&str> {
    (!ask.asking.of_job).then_some(&ask.asking.turn)
}

impl Store {
    pub fn request(&self, id: &str) -> Result<Option<Request>> {
        self.one("SELECT body FROM requests WHERE id = ?1", values![id])
    }

    /// `None` once the request has stopped waiting.
    pub fn ask(&self, request: &str) -> Result<Option<PendingAction>> {
        self.one("SELECT body FROM asks WHERE request = ?1", values![request])
    }

    pub fn waiting(&self, selector: Selector<'_>) -> Result<Vec<Request>> {
        let (condition, values) = selector.condition();
        self.all(&format!("SELECT body FROM requests WHERE open = 1 AND {condition}"), &values)
    }

    /// How many wait in this session, and how many for its owner.
    pub fn count_waiting(&self, session: &str, owner: &str) -> Result<(u64, u64)> {
        let query = "SELECT '[' || (SELECT count(*) FROM requests WHERE open = 1 AND session = ?1) || ',' || (SELECT count(*) FROM requests WHERE open = 1 AND owner = ?2) || ']'";
        Ok(self.one(query, values![session, owner])?.unwrap_or_default())
    }

    /// Waiting requests, queued jobs and running jobs, of all owners.
    pub fn census(&self) -> Result<[u64; 3]> {
        let query = "SELECT '[' || (SELECT count(*) FROM requests WHERE open = 1) || ',' || count(*) FILTER (WHERE state = 'queued') || ',' || count(*) FILTER (WHERE state != 'queued') || ']' FROM jobs WHERE open = 1";
        Ok(self.one(query, &[])?.unwrap_or_default())
    }

    pub fn add_request(&self, request: &Request, ask: &PendingAction) -> Result<()> {
        let Request { id, session, call, expires_at, created_at, .. } = request;
        self.note(Topic::Request, id, session, request.state.name());
        self.guarded("INSERT INTO asks VALUES (?1, ?2)", values![id, &json(ask)?])?;
        self.guarded(
            "INSERT INTO requests (id, owner, session, turn, call, broker, open, expires, at, body) VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1, ?7, ?8, ?9)",
            values![id, &ask.terms.owner, session, turn(ask), call, &ask.broker, *expires_at, *created_at, &json(request)?],
        )
    }

    /// Fails unless the stored request still waits.
    pub fn settle_request(&self, request: &Request) -> Result<()> {
        self.note(Topic::Request, &request.id, &request.session, request.state.name());
        self.guarded(
            "UPDATE requests SET open = 0, body = ?2 WHERE id = ?1 AND open = 1",
            values![&request.id, &json(request)?],
        )?;
        self.write("DELETE FROM asks WHERE request = ?1", values![&request.id])
    }

    /// Records what has become of an allowed request's grant.
    pub fn set_claim(
        &self,
        request: Request,
        claim: ClaimState,
        reason: Option<&str>,
    ) -> Result<()> {
        let request =
            Request { claim: Some(claim), claim_reason: reason.map(str::to_owned), ..request };
        // Brokers that share a database are upgraded one by one, and an older one cannot read a topic that it lacks.
        self.note(Topic::Request, &request.id, &request.session, claim.name());
        self.write(
            "UPDATE requests SET body = ?2 WHERE id = ?1 AND open = 0",
            values![&request.id, &json(&request)?],
        )
    }

    /// True for one caller only, and only while the request waits.
    pub fn mark_pushed(&self, request: &str) -> Result<bool> {
        let statement = "UPDATE requests SET pushed = 1 WHERE id = ?1 AND open = 1 AND pushed = 0";
        Ok(self.engine.write(statement, values![request])? == 1)
    }

    pub fn add_grant(&self, grant: &Grant) -> Result<()> {
        let Grant { ticket, request, ask, expires_at, .. } = grant;
        self.guarded(
            "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 'unspent', ?8, ?9)",
            values![
                ticket,
                &ask.asking.session,
                turn(ask),
                &ask.asking.call,
                &ask.broker,
                request,
                &ask.job,
                *expires_at,
                &json(grant)?
            ],
        )
    }

    /// The grant's session and state.
    pub fn grant_state(&self, ticket: &str) -> Result<Option<(String, GrantState)>> {
        self.one(
            r#"SELECT '["' || session || '","' || state || '"]' FROM grants WHERE ticket = ?1"#,
            values![ticket],
        )
    }

    pub fn unspent_grant(&self, ticket: &str) -> Result<Option<Grant>> {
        self.one("SELECT body FROM grants WHERE ticket = ?1 AND state = 'unspent'", values![ticket])
    }

    pub fn unspent_grants(&self, selector: Selector<'_>) -> Result<Vec<Grant>> {
        let (condition, values) = selector.condition();
        self.all(
            &format!("SELECT body FROM grants WHERE state = 'unspent' AND {condition}"),
            &values,
        )
    }

    pub fn ticket(&self, request: &str) -> Result<Option<String>> {
        Ok(self
            .engine
            .rows("SELECT ticket FROM grants WHERE request = ?1", values![request])?
            .pop())
    }

    /// Fails unless the stored grant is unspent.
    pub fn end_grant(&self, ticket: &str, state: GrantState) -> Result<()> {
        self.guarded(
            "UPDATE grants SET state = ?2, body = NULL WHERE ticket = ?1 AND state = 'unspent'",
            values![ticket, state.name()],
        )
    }

    /// When the next request, lease or queued job's grant runs out.
    pub fn next_deadline(&self) -> Result<Option<Timestamp>> {
        let query = "SELECT coalesce(CAST(min(first) AS TEXT), 'null') FROM (
            SELECT min(expires) AS first FROM requests WHERE open = 1
            UNION ALL SELECT min(expires) FROM jobs WHERE expires IS NOT NULL
            UNION ALL SELECT min(expires) FROM grants WHERE job IS NOT NULL AND state = 'unspent') AS deadlines";
        let first: Option<i64> = self.one(query, &[])?.flatten();
        // The column drops what is less than a millisecond.
        Ok(first.and_then(|first| Timestamp::from_millisecond(first + 1).ok()))
    }
}
