//! byleave as people use it: the built program, with the real broker, kernel, terminal and agents.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail as tests do")]

mod acp;
mod agents;
mod api;
mod approvals;
mod broker;
mod demo;
mod dock;
mod hooks;
mod install;
mod limits;
mod mcp;
mod network;
mod packaging;
mod pictures;
mod policy;
mod protection;
mod rules;
mod sandbox;
mod support;
mod undo;
mod workday;
