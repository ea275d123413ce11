//! Shares out the watches that byleave allows itself. The user's editor and build tools need the rest.

use byleave_host::os::file_events;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// All workspaces together take at most one in this many of the user's watches.
const WATCH_SHARE: usize = 4;
/// Likewise for the user's event queues, of which a watched workspace takes one.
const QUEUE_SHARE: usize = 8;
/// Whoever had the other watches may have given them back by then.
const SHRUNK_FOR: Duration = Duration::from_secs(3600);

/// Directories that tools fill with many others.
const GENERATED: &[&str] = &[
    "node_modules",
    "site-packages",
    "vendor",
    "target",
    "build",
    "dist",
    "objects",
    "__pycache__",
    ".cache",
    ".gradle",
    ".next",
    ".tox",
    ".venv",
];

#[derive(Clone, Copy)]
pub enum Priority {
    Source,
    Generated,
}

impl Priority {
    pub fn of(relative: &Path) -> Self {
        let is_generated = relative.iter().any(|name| GENERATED.iter().any(|known| name == *known));
        if is_generated { Self::Generated } else { Self::Source }
    }
}

pub struct Budget {
    max_watches: usize,
    /// Since the kernel last refused a watch: when that was, and the lower maximum.
    shrunk: Mutex<Option<(Instant, usize)>>,
    watches: AtomicUsize,
    max_queues: usize,
    queues: AtomicUsize,
}

impl Budget {
    pub fn new(max_watches: usize, max_queues: usize) -> Self {
        Self {
            max_watches,
            shrunk: Mutex::default(),
            watches: 0.into(),
            max_queues,
            queues: 0.into(),
        }
    }

    pub fn for_this_user() -> Self {
        Self::new(file_events::max_watches() / WATCH_SHARE, file_events::max_queues() / QUEUE_SHARE)
    }

    fn max_watches(&self) -> usize {
        match *self.shrunk.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((since, lower)) if since.elapsed() < SHRUNK_FOR => lower,
            _ => self.max_watches,
        }
    }

    pub fn max_queues(&self) -> usize {
        self.max_queues
    }

    pub fn take_queue(&self) -> bool {
        let take = |taken| (taken < self.max_queues).then_some(taken + 1);
        let has_watches_left = self.watches.load(Relaxed) < self.max_watches();
        has_watches_left && self.queues.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub fn return_queue(&self) {
        self.queues.fetch_sub(1, Relaxed);
    }

    /// A tree that holds `held` watches gets up to half of what the other trees have left, so that the next one gets
    /// some too. For generated directories it gets up to a quarter.
    pub fn take_watch(&self, held: usize, priority: Priority) -> bool {
        let to_leave = match priority {
            Priority::Source => held,
            Priority::Generated => held * 3,
        };
        let max = self.max_watches();
        let take = |taken| (taken + to_leave < max).then_some(taken + 1);
        self.watches.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub fn return_watches(&self, count: usize) {
        self.watches.fetch_sub(count, Relaxed);
    }

    /// Call when the kernel has refused a watch. What is taken now is then all that there was to share.
    pub fn shrink(&self) {
        let lower = self.max_watches().min(self.watches.load(Relaxed) / WATCH_SHARE);
        *self.shrunk.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), lower));
    }

    pub fn is_overdrawn(&self) -> bool {
        self.watches.load(Relaxed) > self.max_watches()
    }
}
