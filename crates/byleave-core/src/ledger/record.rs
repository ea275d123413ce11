//! What a ledger is filled from, and what it gives back to be stored.

use crate::effect::Effect;
use crate::grant::{CallContext, Grant, GrantState, PendingAction};
use crate::history::Entry;
use crate::id::{CallId, JobId, RequestId, Ticket, TurnId};
use crate::job::Job;
use crate::request::{ClaimReport, Request};
use crate::session::Session;
use std::sync::Arc;

/// What one broker alone knows of a session. It is never stored, since losing any of it can only refuse or ask.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The session's epoch, as this broker last saw it.
    pub epoch: u64,
    /// The waiting requests whose askers are connected to this broker.
    pub asked: Vec<Arc<Asked>>,
    /// The unspent local grants, oldest first. A grant is spent by being removed.
    pub grants: Vec<Arc<Grant>>,
    /// The calls whose follow-up has not come yet, oldest first.
    pub follow_ups: Vec<(KnownBy, Arc<Approval>)>,
}

impl Memory {
    pub fn is_empty(&self) -> bool {
        self.asked.is_empty() && self.grants.is_empty() && self.follow_ups.is_empty()
    }
}

#[derive(Debug)]
pub struct Asked {
    pub request: RequestId,
    pub action: PendingAction,
}

/// A call that was allowed.
#[derive(Debug)]
pub struct Approval {
    pub asking: CallContext,
    pub effects: Vec<Effect>,
}

/// How a follow-up names its call. An agent can ask once in each way: under ACP, Claude Code puts one question both to
/// its hook and, by the call's id, to the editor. Codex puts a piped patch to its hook twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KnownBy {
    Call,
    Key,
}

/// Which of a session's requests, grants and jobs are meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Nothing,
    /// This request in any state, with its action if it waits.
    Request(RequestId),
    Grant(Ticket),
    /// This job in any state, and the request or grant that it waits for.
    Job(JobId),
    Call(CallId),
    Turn(TurnId),
    Session,
    /// The session, and this request of it in any state.
    SessionAnd(RequestId),
}

impl Selector {
    /// Whether this selects a call's request or grant as one of a group. `turn` is `None` for what outlives its turn.
    pub fn covers(&self, call: &CallId, turn: Option<&TurnId>) -> bool {
        match self {
            Self::Nothing | Self::Request(_) | Self::Grant(_) => false,
            Self::Job(job) => job.as_str() == call.as_str(),
            Self::Call(selected) => selected == call,
            Self::Turn(selected) => Some(selected) == turn,
            Self::Session | Self::SessionAnd(_) => true,
        }
    }
}

/// What the store has for a [`Selector`].
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub requests: Vec<StoredRequest>,
    /// Durable and unspent.
    pub grants: Vec<Grant>,
    /// The selected open jobs, and those that wait for the requests and grants above.
    pub jobs: Vec<Job>,
}

#[derive(Clone, Debug)]
pub struct StoredRequest {
    pub request: Request,
    /// `None` if it outlives its turn.
    pub turn: Option<TurnId>,
    /// Only for a request that is selected by its id, since actions can be large.
    pub action: Option<PendingAction>,
}

/// One thing that a transition has changed.
#[derive(Clone, Debug)]
pub enum Record {
    Session(Box<Session>),
    Requested(Box<Request>, Arc<Asked>),
    Settled(Box<Request>),
    ClaimReported(RequestId, ClaimReport),
    Granted(Arc<Grant>),
    GrantEnded(Arc<Grant>, GrantState),
    JobAdded {
        job: Box<Job>,
        /// The workers that may take it.
        pool: Option<String>,
    },
    JobChanged {
        from: Box<Job>,
        to: Box<Job>,
    },
    Logged(Box<Entry>),
    /// The rule with this id has decided.
    RuleUsed(String),
    /// The scopes that were saved for it end too.
    TurnEnded(TurnId),
    /// The scopes that were saved for it or for its turns end too.
    SessionEnded,
}

impl Record {
    /// Whether it changes a row.
    pub fn is_stored(&self) -> bool {
        match self {
            Self::Granted(grant) | Self::GrantEnded(grant, _) => !grant.ask.is_local(),
            Self::TurnEnded(_) | Self::SessionEnded => false,
            _ => true,
        }
    }
}
