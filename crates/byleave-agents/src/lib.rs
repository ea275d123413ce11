//! Adapters: they translate between an agent's formats and byleave's actions, and add no policy.
#![forbid(unsafe_code)]

pub mod acp;
mod briefing;
pub mod claude;
pub mod codex;
mod escalation;
pub mod gate;
mod gemini;
pub mod hook;
pub mod install;
pub mod launch;
pub mod mcp;
mod opencode;
mod payload;
mod rpc;
mod tool;
pub mod translation;

byleave_core::named_enum! {
    Agent { Claude = "claude", Codex = "codex", OpenCode = "opencode", Gemini = "gemini" }
}
