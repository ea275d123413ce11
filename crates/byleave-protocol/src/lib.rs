//! What byleave's processes say to the broker: one line of JSON for a call, and one for its reply. Also what they say
//! to a team's server.
#![forbid(unsafe_code)]

pub mod agent_socket;
pub mod call;
mod client;
pub mod http;
mod liveness;
pub mod machine;
mod queue;
pub mod server;
pub mod socket;
pub mod supervisor;

pub use client::{Client, decode, encode, lost};
pub use liveness::LOCK;

/// Raised whenever a call or reply changes. `Status` and `Stop` work across versions.
pub const VERSION: u32 = 10;
