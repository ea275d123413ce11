//! Reads the rows that a ledger needs, and writes its records.

use crate::Store;
use crate::engine::{Value, values};
use crate::requests::Content;
use byleave_core::id::{RequestId, SessionId};
use byleave_core::job::JobState;
use byleave_core::ledger::{Record, Rows, Selector, StoredRequest};
use byleave_core::request::Request;
use byleave_core::{Result, Timestamp};

/// With whether each ends with its turn.
const REQUESTS: &str =
    "SELECT '[' || body || CASE WHEN turn IS NULL THEN ',false]' ELSE ',true]' END FROM requests";
const GRANTS: &str = "SELECT body FROM grants WHERE state = 'unspent'";
const HAS_ROWS: &str =
    "SELECT 'true' WHERE EXISTS (SELECT 1 FROM requests WHERE open = 1 AND session = ?1)
    OR EXISTS (SELECT 1 FROM grants WHERE state = 'unspent' AND session = ?1)";

impl Store {
    /// Whether the session has a waiting request or a stored, unspent grant.
    pub fn has_rows(&self, session: &SessionId) -> Result<bool> {
        Ok(self.one(HAS_ROWS, values![session])?.unwrap_or(false))
    }

    pub fn rows(&self, session: &SessionId, selector: &Selector) -> Result<Rows> {
        let by_call = "session = ?1 AND call = ?2";
        let mut rows = Rows::default();
        match selector {
            Selector::Nothing => {}
            Selector::Request(id) => self.add_one_request(&mut rows, session, id)?,
            Selector::Grant(ticket) => {
                let query = format!("{GRANTS} AND ticket = ?2 AND session = ?1");
                rows.grants = self.all(&query, values![session, ticket])?;
            }
            Selector::Job(id) => {
                rows.jobs.extend(self.job(id)?.filter(|job| job.session == *session));
                if rows.jobs.iter().any(|job| job.state == JobState::Queued) {
                    self.add_group(&mut rows, by_call, values![session, id])?;
                }
            }
            Selector::Call(call) => self.add_group(&mut rows, by_call, values![session, call])?,
            Selector::Turn(turn) => {
                self.add_group(&mut rows, "session = ?1 AND turn = ?2", values![session, turn])?
            }
            Selector::Session | Selector::SessionAnd(_) => {
                if let Selector::SessionAnd(id) = selector {
                    self.add_one_request(&mut rows, session, id)?;
                }
                self.add_group(&mut rows, "session = ?1", values![session])?;
                rows.jobs = self.open_jobs(Some(session))?;
            }
        }
        let of_requests = rows.requests.iter().filter_map(|stored| stored.request.job.as_ref());
        for id in of_requests.chain(rows.grants.iter().filter_map(|grant| grant.ask.job.as_ref())) {
            if !rows.jobs.iter().any(|job| job.id == *id) {
                rows.jobs.extend(self.job(id)?);
            }
        }
        Ok(rows)
    }

    fn stored_requests(&self, condition: &str, values: &[Value<'_>]) -> Result<Vec<StoredRequest>> {
        let found: Vec<(Request, bool)> =
            self.all(&format!("{REQUESTS} WHERE {condition}"), values)?;
        let stored = found.into_iter().map(|(request, ends_with_turn)| StoredRequest {
            turn: ends_with_turn.then(|| request.turn.clone()),
            request,
            action: None,
        });
        Ok(stored.collect())
    }

    fn add_one_request(&self, rows: &mut Rows, session: &SessionId, id: &RequestId) -> Result<()> {
        for stored in self.stored_requests("id = ?2 AND session = ?1", values![session, id])? {
            rows.requests.push(StoredRequest { action: self.ask(id)?, ..stored });
        }
        Ok(())
    }

    fn add_group(&self, rows: &mut Rows, condition: &str, values: &[Value<'_>]) -> Result<()> {
        rows.requests.extend(self.stored_requests(&format!("open = 1 AND {condition}"), values)?);
        rows.grants = self.all(&format!("{GRANTS} AND {condition}"), values)?;
        Ok(())
    }

    /// `owner` is the session's.
    pub fn record(&self, record: &Record, owner: &str) -> Result<()> {
        match record {
            Record::Session(session) => self.put_session(session, Timestamp::now()),
            // Only another broker would have to read the action here.
            Record::Requested(request, asked)
                if asked.action.is_local() && !self.engine.locks_rows() =>
            {
                self.insert_request(request, owner, Some(&asked.action), Content::InBrokersMemory)
            }
            Record::Requested(request, asked) => self.add_request(request, &asked.action),
            Record::Settled(request) => self.settle_request(request),
            Record::ClaimReported(request, report) => self.report_claim(request, report),
            Record::Granted(grant) if record.is_stored() => self.add_grant(grant),
            Record::GrantEnded(grant, state) if record.is_stored() => {
                self.end_grant(&grant.ticket, *state)
            }
            Record::JobAdded { job, pool } => self.add_job(job, owner, pool.as_deref()),
            Record::JobChanged { from, to } => self.advance_job(from, to),
            Record::Logged(entry) => self.log(entry, owner),
            Record::RuleUsed(rule) => self.count_use(rule),
            Record::Granted(_)
            | Record::GrantEnded(..)
            | Record::TurnEnded(_)
            | Record::SessionEnded => Ok(()),
        }
    }
}
