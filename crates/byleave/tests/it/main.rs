//! byleave as people use it: the built program, with the real broker, kernel, terminal and agents.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail as tests do")]

mod acp;
mod agents;
mod api;
mod approvals;
mod background;
mod broker;
mod chosen;
mod claims;
mod demo;
mod dock;
mod faults;
mod gate;
mod hooks;
mod install;
mod jobs;
mod limits;
mod manual;
mod mcp;
mod network;
mod packaging;
mod pictures;
mod policy;
mod protection;
mod registries;
mod roles;
mod rules;
mod sandbox;
mod server;
mod shared;
mod store;
mod support;
mod transparency;
mod tray;
mod undo;
mod workday;
