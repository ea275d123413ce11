//! Finds the session of a local ticket. This is only an index: whether a grant can be spent is up to its ledger.

use crate::lock::lock;
use byleave_core::grant::{ClaimError, Grant, GrantState};
use byleave_core::id::{LaunchId, SessionId, Ticket};
use byleave_core::ledger::not_run;
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result, Timestamp};
use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

/// An older ticket is refused as unknown.
const MAX_ENDED: usize = 2048;

#[derive(Default)]
pub(crate) struct Tickets(Mutex<Index>);

#[derive(Default)]
struct Index {
    unspent: HashMap<Ticket, Unspent>,
    ended: VecDeque<(Ticket, GrantState)>,
}

struct Unspent {
    session: SessionId,
    /// The launch that is to claim it, if it is for a command.
    claimant: Option<LaunchId>,
    expires_at: Timestamp,
}

/// Why a ticket without an unspent grant is refused. `state` is `None` if nothing is known of it.
pub(crate) fn refusal(state: Option<GrantState>) -> Failure {
    match state {
        Some(GrantState::Spent) => not_run(ClaimError::Spent),
        Some(GrantState::Void) => not_run(ClaimError::Void),
        Some(GrantState::Unspent) | None => {
            not_run("this ticket is unknown, or its approval ended with a restart of the broker")
                .code(Code::NotFound)
        }
    }
}

impl Tickets {
    pub fn add(&self, grant: &Grant, session: &Session) {
        let unspent = Unspent {
            session: session.id.clone(),
            claimant: session.launch.clone().filter(|_| grant.ask.terms.action.run.is_some()),
            expires_at: grant.expires_at,
        };
        lock(&self.0).unspent.insert(grant.ticket.clone(), unspent);
    }

    pub fn end(&self, ticket: &Ticket, state: GrantState) {
        let mut index = lock(&self.0);
        index.unspent.remove(ticket);
        if index.ended.len() == MAX_ENDED {
            index.ended.pop_front();
        }
        index.ended.push_back((ticket.clone(), state));
    }

    pub fn is_unspent(&self, ticket: &Ticket) -> bool {
        lock(&self.0).unspent.contains_key(ticket)
    }

    pub fn session_of(&self, ticket: &Ticket) -> Result<SessionId> {
        let session = lock(&self.0).unspent.get(ticket).map(|unspent| unspent.session.clone());
        session.ok_or_else(|| self.refusal(ticket))
    }

    pub fn refusal(&self, ticket: &Ticket) -> Failure {
        let index = lock(&self.0);
        refusal(index.ended.iter().rfind(|(ended, _)| ended == ticket).map(|(_, state)| *state))
    }

    pub fn awaits_claim(&self, launch: &LaunchId, now: Timestamp) -> bool {
        let is_awaited = |unspent: &Unspent| {
            unspent.claimant.as_ref() == Some(launch) && now < unspent.expires_at
        };
        lock(&self.0).unspent.values().any(is_awaited)
    }
}
