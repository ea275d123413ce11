//! How many calls each user can make, and have open.

use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result};
use governor::{DefaultKeyedRateLimiter, Quota};
use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Calls under way, waits and event streams included. Each has a thread in the broker.
const MAX_OPEN: usize = 900;
/// Agents leave these to approvers.
const KEPT_FOR_APPROVERS: usize = 200;
const MAX_OPEN_FOR_USER: usize = 256;
const BURST_SECONDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(4);

/// A user's agents share a key, and cannot use up what their approver has. `None` is everyone with a bad token.
type Key = Option<(String, Role)>;

pub(crate) struct CallLimits {
    rates: DefaultKeyedRateLimiter<Key>,
    open: Arc<Semaphore>,
    open_by_user: Mutex<HashMap<Key, Arc<Semaphore>>>,
}

fn too_many_open() -> Failure {
    Failure::refusal("too many calls are open at once").code(Code::TooMany)
}

fn permit(semaphore: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    Arc::clone(semaphore).try_acquire_owned().map_err(|_| too_many_open())
}

impl CallLimits {
    pub fn new(rate: NonZeroU32) -> Self {
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        Self {
            rates: DefaultKeyedRateLimiter::keyed(quota),
            open: Semaphore::new(MAX_OPEN).into(),
            open_by_user: Mutex::default(),
        }
    }

    /// Counts a connection to the broker, for as long as the permit is kept.
    pub fn admit_connection(&self) -> Result<OwnedSemaphorePermit> {
        permit(&self.open)
    }

    /// Counts a user's call, for as long as the permit is kept.
    pub fn admit(&self, key: Key) -> Result<OwnedSemaphorePermit> {
        self.rates
            .check_key(&key)
            .map_err(|_| Failure::refusal("too many calls in a short time").code(Code::TooMany))?;
        if matches!(key, Some((_, Role::Agent)))
            && self.open.available_permits() < KEPT_FOR_APPROVERS
        {
            return Err(too_many_open());
        }
        let mut open = self.open_by_user.lock().unwrap_or_else(PoisonError::into_inner);
        permit(open.entry(key).or_insert_with(|| Semaphore::new(MAX_OPEN_FOR_USER).into()))
    }
}
