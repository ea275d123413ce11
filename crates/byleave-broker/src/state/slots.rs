//! A lock for each session, and what this broker keeps under it.

use crate::lock::lock;
use byleave_core::grant::{LIFETIME, Start};
use byleave_core::id::{CallId, SessionId, Ticket};
use byleave_core::ledger::{Asked, Ending, Memory};
use byleave_core::request::Request;
use byleave_core::session::Session;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// With fewer slots than this, none is dropped.
const MIN_KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Slot {
    pub memory: Memory,
    /// What has ended, but could not be stored yet. Nothing else in the session is changed before it is.
    pub pending_endings: VecDeque<Ending>,
    /// Only where no other broker can change the session.
    pub cached: Option<Cached>,
    pub last_used: Option<Instant>,
}

/// What the store has, so that an allowed action needs no query.
pub(crate) struct Cached {
    pub session: Session,
    /// Whether the session may have a waiting request or a durable grant.
    pub may_have_rows: bool,
}

impl Slot {
    /// Whether it holds nothing that somebody waits for, or that could still be claimed.
    fn can_be_dropped(&self) -> bool {
        let is_old = self.last_used.is_none_or(|used| used.elapsed() > LIFETIME.unsigned_abs());
        let has_requests = !self.memory.asked.is_empty()
            || self.memory.grants.iter().any(|grant| grant.request.is_some());
        self.pending_endings.is_empty() && (self.memory.is_empty() || is_old && !has_requests)
    }
}

#[derive(Default)]
pub(crate) struct Slots(Mutex<Table>);

#[derive(Default)]
struct Table {
    slots: HashMap<SessionId, Arc<Mutex<Slot>>>,
    /// How many were left by the last sweep.
    swept_to: usize,
}

impl Slots {
    pub fn get(&self, session: &SessionId) -> Arc<Mutex<Slot>> {
        let mut table = lock(&self.0);
        if let Some(slot) = table.slots.get(session) {
            return Arc::clone(slot);
        }
        Arc::clone(table.slots.entry(session.clone()).or_default())
    }

    /// Whether this broker may hold requests, grants or follow-ups of the session. This never waits for it.
    pub fn may_remember(&self, session: &str) -> bool {
        let slot = lock(&self.0).slots.get(session).cloned();
        slot.is_some_and(|slot| !slot.try_lock().is_ok_and(|slot| slot.memory.is_empty()))
    }

    pub fn sessions(&self) -> Vec<SessionId> {
        lock(&self.0).slots.keys().cloned().collect()
    }

    /// Drops the idle slots once their number has doubled. Returns the tickets of the expired grants that were in them.
    pub fn sweep(&self) -> Vec<Ticket> {
        let (mut table, mut tickets) = (lock(&self.0), Vec::new());
        if table.slots.len() < MIN_KEPT.max(table.swept_to * 2) {
            return tickets;
        }
        // A slot that is not shared is in no thread's hands, and no thread can get it while the table is locked.
        table.slots.retain(|_, slot| match Arc::get_mut(slot).map(Mutex::get_mut) {
            Some(Ok(slot)) if slot.can_be_dropped() => {
                tickets.extend(slot.memory.grants.iter().map(|grant| grant.ticket.clone()));
                false
            }
            _ => true,
        });
        table.swept_to = table.slots.len();
        tickets
    }

    /// The session as it is stored, if that is known here. This never waits for it.
    pub fn known_session(&self, session: &str) -> Option<Session> {
        let slot = Arc::clone(lock(&self.0).slots.get(session)?);
        let slot = slot.try_lock().ok()?;
        Some(slot.cached.as_ref()?.session.clone())
    }

    /// The action of a request whose asker waits here.
    pub fn asked(&self, request: &Request) -> Option<Arc<Asked>> {
        let slot = Arc::clone(lock(&self.0).slots.get(&request.session)?);
        let slot = lock(&slot);
        slot.memory.asked.iter().find(|asked| asked.request == request.id).cloned()
    }

    /// How far a call's command has come. `None` if the call has no unspent grant here.
    pub fn start_of(&self, session: &SessionId, call: &CallId) -> Option<Start> {
        let slot = Arc::clone(lock(&self.0).slots.get(session)?);
        let slot = lock(&slot);
        slot.memory
            .grants
            .iter()
            .find(|grant| grant.ask.asking.call == *call)
            .map(|grant| grant.start)
    }
}
