//! How busy the broker is.

use crate::lock::lock;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// After this many calls the heap has enough gaps to be worth releasing.
const RELEASE_AFTER: usize = 2000;
/// Docks and launches stay connected, so a rush is over once no more than these are left.
const CALM: usize = 4;

pub(crate) struct Usage(Mutex<Counts>);

struct Counts {
    connections: usize,
    /// Since memory was last released.
    calls: usize,
    last_used: Instant,
}

impl Usage {
    pub fn new() -> Self {
        Self(Mutex::new(Counts { connections: 0, calls: 0, last_used: Instant::now() }))
    }

    pub fn arrive(&self) {
        lock(&self.0).connections += 1;
    }

    /// A connection leaves after this many calls.
    pub fn leave(&self, calls: usize) {
        let mut counts = lock(&self.0);
        counts.connections -= 1;
        counts.calls += calls;
        counts.last_used = Instant::now();
        if counts.calls >= RELEASE_AFTER && counts.connections <= CALM {
            counts.calls = 0;
            drop(counts);
            byleave_sandbox::release_memory();
        }
    }

    pub fn idle_for(&self) -> Duration {
        let counts = lock(&self.0);
        if counts.connections > 0 { Duration::ZERO } else { counts.last_used.elapsed() }
    }
}
