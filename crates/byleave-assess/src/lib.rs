//! Turns what an agent wants into effects, on the agent's machine: parses shell, resolves paths, hashes files and
//! loads policy. Nothing here decides.
#![forbid(unsafe_code)]

pub mod arrival;
pub mod assessor;
mod checkout;
pub mod code;
pub mod environment;
pub mod git;
pub mod guard;
pub mod home;
pub mod id;
mod operands;
pub mod pin;
pub mod place;
pub mod policy;
pub mod remote;
pub mod search;
pub mod shell;
pub mod survey;
pub mod toolchain;
pub mod view;
pub mod watch;
