//! The broker: the one process that decides, holds the inbox and keeps track of jobs.
//!
//! Each connection has a thread, and all of them share one [`state::State`] under a lock. The modules named after
//! nouns add that noun's calls to it. Waiting requests and grants live in memory, so they die with the broker.
#![forbid(unsafe_code)]

mod connection;
mod gate;
mod grants;
mod inbox;
mod jobs;
mod notify;
mod process;
mod reaper;
mod rules;
mod server;
mod sessions;
mod state;
mod surveys;

pub use jobs::CANCEL_SIGNAL;
pub use server::serve;
