//! Adapters: they translate between an agent's formats and byleave's actions, and add no policy.
//!
//! [`agent::Agent`] is all that differs between agents. Each has a folder in [`agents`], which is also their registry.
//! The folders build on the modules that name no agent, and [`hook_event`], [`launcher`], [`install`] and [`acp`]
//! build on the trait.
#![forbid(unsafe_code)]

pub mod acp;
mod acp_call;
pub mod agent;
pub mod agents;
pub mod arguments;
mod briefing;
pub mod confined;
mod escalation;
pub mod facts;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod hook;
pub mod hook_command;
pub mod hook_event;
mod hook_script;
pub mod hooks_file;
pub mod install;
pub mod launch;
pub mod launcher;
pub mod mcp;
pub mod mcp_server;
mod needs;
mod patch;
mod payload;
pub mod project;
mod reply;
mod rpc;
mod search;
pub mod settings;
mod shell;
mod tool;
pub mod translation;
pub mod version;
mod wrapper;
