//! What other threads leave for the reaper, and for the thread that indexes the history.

use crate::lock::lock;
use byleave_core::Result;
use byleave_core::id::SessionId;
use byleave_host::os::waker::Waker;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex};

/// Changes. A broker that is seldom used prunes each hour instead.
const PRUNE_AFTER: u32 = 5000;

pub(crate) struct Chores {
    pub waker: Arc<Waker>,
    /// The sessions that have pending endings, or that another broker has changed.
    behind: Mutex<BTreeSet<SessionId>>,
    /// Since the last pruning.
    changes: AtomicU32,
    /// Whether there was a change since the history was last indexed.
    has_changed: (Mutex<bool>, Condvar),
}

impl Chores {
    pub fn new() -> Result<Self> {
        Ok(Self {
            waker: Waker::new()?,
            behind: Mutex::default(),
            changes: AtomicU32::new(0),
            has_changed: Default::default(),
        })
    }

    pub fn wake(&self) {
        self.waker.wake();
    }

    pub fn catch_up_later(&self, session: SessionId) {
        if lock(&self.behind).insert(session) {
            self.wake();
        }
    }

    pub fn take_sessions_behind(&self) -> BTreeSet<SessionId> {
        std::mem::take(&mut lock(&self.behind))
    }

    pub fn wait_for_change(&self) {
        let (has_changed, changed) = &self.has_changed;
        if let Ok(mut has_changed) = changed.wait_while(lock(has_changed), |it| !*it) {
            *has_changed = false;
        }
    }

    pub fn count_change(&self) {
        if !std::mem::replace(&mut *lock(&self.has_changed.0), true) {
            self.has_changed.1.notify_one();
        }
        if self.changes.fetch_add(1, Ordering::Relaxed) == PRUNE_AFTER {
            self.wake();
        }
    }

    pub fn needs_pruning(&self) -> bool {
        self.changes.load(Ordering::Relaxed) > PRUNE_AFTER
    }

    pub fn note_pruning(&self) {
        self.changes.store(0, Ordering::Relaxed);
    }
}
