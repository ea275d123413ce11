//! The supervisor: a session's one process outside the sandbox. It assesses the session's actions, keeps its sandbox,
//! and starts and holds its jobs. Hooks, `claim` and `exec` only carry bytes, streams, signals and a status to and
//! from it.
//!
//! A launch holds the sandbox of the agent's own process in the same way, and assesses that agent's actions
//! itself; see [`agent`].
//!
//! A session without a name, and a worker for submitted code, are their own supervisor, for one job.
#![forbid(unsafe_code)]

pub mod adapters;
pub mod agent;
pub mod asker;
pub mod brokers;
pub mod daemon;
mod environment;
pub mod gate;
mod job;
pub mod news;
mod ports;
mod sandboxes;
mod service_notes;
mod supervisor;
mod tasks;
pub mod tier;
pub mod trial;
mod trust;
mod view;
mod wakers;
pub mod worker;

pub use tasks::run_alone;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock here guards more than a list or a map, which a panic leaves whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
