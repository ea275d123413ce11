//! The broker: the process that decides, holds the inbox and keeps track of jobs.
//!
//! Each connection has a thread. What they share is in `state`, where each part has its own short lock. A session's
//! requests, grants and jobs change only in `locked`, through the transitions of [`byleave_core::ledger`]. The other
//! folders hold the handlers of the calls, and `server` routes to them.
#![forbid(unsafe_code)]

mod caller;
mod gate;
mod history;
mod jobs;
mod lock;
mod locked;
mod log;
mod quota;
mod secrets;
mod server;
mod sessions;
mod state;
mod team;
mod uplink;
mod workspaces;

pub use server::listen::serve;
