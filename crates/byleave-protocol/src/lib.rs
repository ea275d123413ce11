//! What byleave's processes say to the broker: one line of JSON for a call, and one for its reply.
#![forbid(unsafe_code)]

pub mod agent_socket;
pub mod call;
mod client;
mod liveness;
mod queue;
pub mod socket;
pub mod supervisor;

pub use client::{Client, decode, encode, lost};
pub use liveness::LOCK;

/// Raised whenever a call or reply changes. `Status` and `Stop` work across versions.
pub const VERSION: u32 = 8;
