//! Requests, and the grants that they lead to.

use crate::engine::values;
use crate::{Store, json, one_row, parsed};
use byleave_core::grant::{Grant, GrantState, PendingAction};
use byleave_core::id::{RequestId, SessionId, Ticket, TurnId};
use byleave_core::request::{ClaimReport, ClaimState, Request};
use byleave_core::{Result, Timestamp};

const UNCLAIMED: &str = r#"SELECT body FROM requests
    WHERE broker = ?1 AND open = 0 AND body LIKE '%"claim":"pending"%'"#;
const EXPIRED_GRANTS: &str = r#"SELECT '["' || session || '","' || ticket || '"]' FROM grants
    WHERE job IS NOT NULL AND state = 'unspent' AND expires <= ?1"#;
const COUNT_WAITING: &str =
    "SELECT '[' || (SELECT count(*) FROM requests WHERE open = 1 AND session = ?1) || ',' ||
    (SELECT count(*) FROM requests WHERE open = 1 AND owner = ?2) || ']'";
const CENSUS: &str =
    "SELECT '[' || (SELECT count(*) FROM requests WHERE open = 1) || ',' || count(*) FILTER
    (WHERE state = 'queued') || ',' || count(*) FILTER (WHERE state != 'queued') || ']' FROM
    jobs WHERE open = 1";
const ADD_REQUEST: &str =
    "INSERT INTO requests (id, owner, session, turn, call, broker, open, expires, at, body, size, second_person, machine)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1, ?7, ?8, ?9, ?10, ?11, ?12)";
const ADD_GRANT: &str =
    "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 'unspent', ?8, ?9, ?10, ?11)";
const END_GRANT: &str =
    "UPDATE grants SET state = ?2, body = NULL WHERE ticket = ?1 AND state = 'unspent'
    RETURNING owner, CAST(size AS TEXT)";

/// The number tells apart those that are settled in one millisecond, so that no page loses any.
const SETTLE: &str =
    "UPDATE requests SET open = 0, body = ?2, settled = ?3 * 1000000 + number % 1000000, size = ?4
    WHERE id = ?1 AND open = 1";

/// Where the whole action of a waiting request is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Stored,
    InBrokersMemory,
}

impl Store {
    pub fn request(&self, id: &str) -> Result<Option<Request>> {
        self.one("SELECT body FROM requests WHERE id = ?1", values![id])
    }

    /// `None` once the request has stopped waiting, and for a local one on SQLite.
    pub fn ask(&self, request: &str) -> Result<Option<PendingAction>> {
        self.one("SELECT body FROM asks WHERE request = ?1", values![request])
    }

    pub fn waiting_in(&self, session: &SessionId) -> Result<Vec<RequestId>> {
        let query = "SELECT id FROM requests WHERE open = 1 AND session = ?1";
        Ok(self.engine.rows(query, values![session])?.into_iter().map(RequestId::from).collect())
    }

    /// The waiting requests that die with this broker.
    pub fn waiting_at(&self, broker: &str) -> Result<Vec<Request>> {
        self.all("SELECT body FROM requests WHERE open = 1 AND broker = ?1", values![broker])
    }

    /// The allowed requests whose grants this broker holds.
    pub fn unclaimed_at(&self, broker: &str) -> Result<Vec<Request>> {
        let mut requests: Vec<Request> = self.all(UNCLAIMED, values![broker])?;
        requests.retain(|request| request.claim == Some(ClaimState::Pending));
        Ok(requests)
    }

    pub fn expired_requests(&self, now: Timestamp) -> Result<Vec<Request>> {
        self.all("SELECT body FROM requests WHERE open = 1 AND expires <= ?1", values![now])
    }

    /// How many wait in this session, and how many for its owner.
    pub fn count_waiting(&self, session: &str, owner: &str) -> Result<(u64, u64)> {
        Ok(self.one(COUNT_WAITING, values![session, owner])?.unwrap_or_default())
    }

    /// Waiting requests, queued jobs and running jobs, of all owners.
    pub fn census(&self) -> Result<[u64; 3]> {
        Ok(self.one(CENSUS, &[])?.unwrap_or_default())
    }

    pub fn add_request(&self, request: &Request, ask: &PendingAction) -> Result<()> {
        self.insert_request(request, &ask.terms.owner, Some(ask), Content::Stored)
    }

    pub(crate) fn insert_request(
        &self,
        request: &Request,
        owner: &str,
        ask: Option<&PendingAction>,
        content: Content,
    ) -> Result<()> {
        let Request { id, session, call, expires_at, created_at, .. } = request;
        self.note_request(request, request.state.name());
        let body = json(request)?;
        let action = ask.filter(|_| content == Content::Stored).map(json).transpose()?;
        if let Some(action) = &action {
            self.guarded("INSERT INTO asks VALUES (?1, ?2)", values![id, action])?;
        }
        self.guarded(
            ADD_REQUEST,
            values![
                id,
                owner,
                session,
                ask.and_then(|ask| ask.asking.ends_with()).map(TurnId::as_str),
                call,
                ask.and_then(|ask| ask.broker.as_deref()),
                *expires_at,
                *created_at,
                &body,
                self.charge(owner, body.len() + action.map_or(0, |action| action.len())),
                request.second_person.first().map(String::as_str),
                request.machine.as_ref().map(|machine| machine.id.as_str())
            ],
        )
    }

    /// Fails unless the stored request still waits.
    pub fn settle_request(&self, request: &Request) -> Result<()> {
        let (id, body) = (&request.id, json(request)?);
        self.note_request(request, request.state.name());
        let [owner, waiting_size] = self
            .table("SELECT owner, CAST(size AS TEXT) FROM requests WHERE id = ?1", values![id])?
            .pop()
            .unwrap_or_default();
        let (owner, waiting_size) =
            (owner.unwrap_or_default(), parsed::<Option<i64>>(waiting_size)?);
        self.add_to_chain(&owner, &owner, |it| it.bytes -= waiting_size.unwrap_or(0));
        let (at, size) =
            (request.settled_at.unwrap_or(request.created_at), self.charge(&owner, body.len()));
        self.guarded(SETTLE, values![id, &body, at, size])?;
        self.write("DELETE FROM asks WHERE request = ?1", values![id])
    }

    /// Records what has become of an allowed request's grant.
    pub fn report_claim(&self, request: &str, report: &ClaimReport) -> Result<()> {
        let reported = self.request(request)?.and_then(|request| request.with_claim(report));
        let Some(request @ Request { claim: Some(claim), .. }) = reported else { return Ok(()) };
        self.note_request(&request, claim.name());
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

    /// Lets the session's waiting requests be pushed once more.
    pub fn mark_unpushed(&self, session: &str) -> Result<()> {
        self.write(
            "UPDATE requests SET pushed = 0 WHERE open = 1 AND session = ?1",
            values![session],
        )
    }

    pub fn add_grant(&self, grant: &Grant) -> Result<()> {
        let Grant { ticket, request, ask, expires_at, .. } = grant;
        let body = json(grant)?;
        self.guarded(
            ADD_GRANT,
            values![
                ticket,
                &ask.asking.session,
                ask.asking.ends_with().map(TurnId::as_str),
                &ask.asking.call,
                &ask.broker,
                request,
                &ask.job,
                *expires_at,
                &body,
                self.charge(&ask.terms.owner, body.len()),
                &ask.terms.owner
            ],
        )
    }

    /// The grant's session and state.
    pub fn grant_state(&self, ticket: &str) -> Result<Option<(SessionId, GrantState)>> {
        self.one(
            r#"SELECT '["' || session || '","' || state || '"]' FROM grants WHERE ticket = ?1"#,
            values![ticket],
        )
    }

    /// Those of submitted jobs.
    pub fn expired_grants(&self, now: Timestamp) -> Result<Vec<(SessionId, Ticket)>> {
        self.all(EXPIRED_GRANTS, values![now])
    }

    /// Of a request whose grant is durable.
    pub fn ticket(&self, request: &str) -> Result<Option<Ticket>> {
        let query = "SELECT ticket FROM grants WHERE request = ?1";
        Ok(self.engine.rows(query, values![request])?.pop().map(Ticket::from))
    }

    /// Fails unless the stored grant is unspent.
    pub fn end_grant(&self, ticket: &str, state: GrantState) -> Result<()> {
        one_row(self.refund(END_GRANT, values![ticket, state.name()])?)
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
