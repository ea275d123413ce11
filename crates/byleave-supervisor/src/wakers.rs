//! Wakes a supervisor's jobs when there is news that is not their own program's.

use crate::lock;
use byleave_core::Result;
use byleave_host::os::waker::Waker;
use byleave_sandbox::{HolderSignal, HolderSignals};
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

#[derive(Default)]
pub struct JobWakers {
    wakers: Mutex<Vec<Weak<Waker>>>,
    /// By the tokens of their leases. A cancellation can arrive before the reply that names the token.
    cancelled: Mutex<HashSet<u64>>,
    has_session_ended: AtomicBool,
}

impl JobWakers {
    /// The waker is woken until it is dropped.
    pub fn add(&self) -> Result<Arc<Waker>> {
        let (waker, mut wakers) = (Waker::new()?, lock(&self.wakers));
        wakers.retain(|waker| waker.strong_count() > 0);
        wakers.push(Arc::downgrade(&waker));
        Ok(waker)
    }

    pub fn wake_all(&self) {
        for waker in lock(&self.wakers).iter().filter_map(Weak::upgrade) {
            waker.wake();
        }
    }

    /// Says so only once.
    pub fn take_cancellation(&self, token: u64) -> bool {
        lock(&self.cancelled).remove(&token)
    }

    pub fn end_session(&self) {
        self.has_session_ended.store(true, Ordering::Relaxed);
        self.wake_all();
    }

    pub fn has_session_ended(&self) -> bool {
        self.has_session_ended.load(Ordering::Relaxed)
    }

    /// Never returns: a holder that could not be told to kill a job must not go on holding it.
    pub fn follow(&self, signals: &HolderSignals) -> ! {
        while let Ok(signal) = signals.wait() {
            if let HolderSignal::Cancel { token } = signal {
                lock(&self.cancelled).insert(token);
            }
            self.wake_all();
        }
        std::process::exit(125)
    }
}
