//! How many calls each user can make, and have open. Nobody's calls can use up what another user needs.

use crate::broker::MAX_CONNECTIONS;
use byleave_core::user::Role;
use byleave_core::{Code, Context, Failure, Result};
use governor::{DefaultKeyedRateLimiter, Quota};
use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// Calls under way, waits and event streams included.
const MAX_OPEN_FOR_ONE: usize = 256;
/// Only callers who have fewer open than this get the last quarter of the room.
const MODEST: usize = 8;
/// Each open call takes a descriptor, and some memory.
const MAX_OPEN: u64 = 20_000;
const OWN_DESCRIPTORS: u64 = 2 * MAX_CONNECTIONS as u64;
/// Of one caller's calls, how many the broker works on at once.
const MAX_WORKING_FOR_ONE: usize = 4;
const BURST_SECONDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(4);

/// Those who share one allowance.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    /// Everyone with a bad token, or none.
    Unknown,
    /// Those who are signing in at a provider, whom bad tokens must not crowd out.
    SigningIn,
    /// A user's agents cannot use up what their approver has.
    User(String, Role),
    /// All of a user's machines.
    Machines(String),
}

struct Allowance {
    open: Arc<Semaphore>,
    working: Semaphore,
}

pub(crate) struct CallLimits {
    rates: DefaultKeyedRateLimiter<Caller>,
    open: Arc<Semaphore>,
    kept_for_the_modest: usize,
    looking_up: Semaphore,
    allowances: Mutex<HashMap<Caller, Arc<Allowance>>>,
}

/// Counts a call as open, for as long as it is kept.
pub(crate) struct Admission {
    allowance: Arc<Allowance>,
    _permits: [OwnedSemaphorePermit; 2],
}

impl Admission {
    pub async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        self.allowance.working.acquire().await.doing("wait for a turn")
    }
}

fn too_many_open() -> Failure {
    Failure::refusal("too many calls are open at once").code(Code::TooMany)
}

fn permit(semaphore: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    Arc::clone(semaphore).try_acquire_owned().map_err(|_| too_many_open())
}

impl CallLimits {
    /// `descriptors` is how many the process may have.
    pub fn new(rate: NonZeroU32, descriptors: u64) -> Self {
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        let room =
            descriptors.saturating_sub(OWN_DESCRIPTORS).clamp(MODEST as u64, MAX_OPEN) as usize;
        Self {
            rates: DefaultKeyedRateLimiter::keyed(quota),
            open: Semaphore::new(room).into(),
            kept_for_the_modest: room / 4,
            looking_up: Semaphore::new(MAX_CONNECTIONS / 4),
            allowances: Mutex::default(),
        }
    }

    /// A token is looked up before its call can be counted, so that gets only some of the broker's connections.
    pub async fn turn_to_look_up(&self) -> Result<SemaphorePermit<'_>> {
        self.looking_up.acquire().await.doing("wait for a turn")
    }

    pub fn admit(&self, caller: Caller) -> Result<Admission> {
        self.rates
            .check_key(&caller)
            .map_err(|_| Failure::refusal("too many calls in a short time").code(Code::TooMany))?;
        let new = || {
            let open = Semaphore::new(MAX_OPEN_FOR_ONE).into();
            Arc::new(Allowance { open, working: Semaphore::new(MAX_WORKING_FOR_ONE) })
        };
        let mut allowances = self.allowances.lock().unwrap_or_else(PoisonError::into_inner);
        let allowance = Arc::clone(allowances.entry(caller).or_insert_with(new));
        let is_modest = MAX_OPEN_FOR_ONE - allowance.open.available_permits() < MODEST;
        if !is_modest && self.open.available_permits() <= self.kept_for_the_modest {
            return Err(too_many_open());
        }
        Ok(Admission { _permits: [permit(&allowance.open)?, permit(&self.open)?], allowance })
    }
}
