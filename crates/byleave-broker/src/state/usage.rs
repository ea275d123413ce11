//! How busy the broker is.

use std::time::{Duration, Instant};

/// After this many connections the heap has enough gaps to be worth releasing.
const RELEASE_AFTER: usize = 1000;
/// Docks and launches stay connected, so a rush is over once no more than these are left.
const CALM: usize = 4;

pub(crate) struct Usage {
    connections: usize,
    /// Since memory was last released.
    served: usize,
    last_used: Instant,
}

impl Usage {
    pub fn new() -> Self {
        Self { connections: 0, served: 0, last_used: Instant::now() }
    }

    pub fn arrive(&mut self) {
        self.connections += 1;
    }

    pub fn leave(&mut self) {
        self.connections -= 1;
        (self.served, self.last_used) = (self.served + 1, Instant::now());
        if self.served >= RELEASE_AFTER && self.connections <= CALM {
            self.served = 0;
            byleave_sandbox::release_memory();
        }
    }

    pub fn idle_for(&self) -> Duration {
        if self.connections > 0 { Duration::ZERO } else { self.last_used.elapsed() }
    }
}
