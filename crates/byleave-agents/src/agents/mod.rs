//! The registry of agents. No code outside an agent's folder names it.

mod claude;
mod codex;
mod copilot;
mod gemini;
mod opencode;
mod pi;

use crate::agent::Agent;
use byleave_core::Context;
use std::ffi::OsString;

pub const ALL: &[&dyn Agent] = &[
    &claude::Claude,
    &codex::Codex,
    &opencode::OpenCode,
    &gemini::Gemini,
    &copilot::Copilot,
    &pi::Pi,
];

pub fn find(name: &str) -> Option<&'static dyn Agent> {
    ALL.iter().copied().find(|agent| agent.name().eq_ignore_ascii_case(name))
}

/// As [`find`], for a name that a person typed.
pub fn parse(name: &str) -> Result<&'static dyn Agent, String> {
    find(name).ok_or_else(|| format!("`{name}` is not one of: {}", names()))
}

/// For help and messages.
pub fn names() -> String {
    ALL.iter().map(|agent| agent.name()).collect::<Vec<_>>().join(", ")
}

/// The agent that the arguments after `byleave hook` name.
pub(crate) fn of_hook(arguments: &[OsString]) -> byleave_core::Result<&'static dyn Agent> {
    parse(&arguments.first().cloned().unwrap_or_default().to_string_lossy()).doing("tell the agent")
}
