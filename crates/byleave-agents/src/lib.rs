//! Adapters: they translate between an agent's formats and byleave's actions, and add no policy.
#![forbid(unsafe_code)]

mod briefing;
pub mod claude;
pub mod codex;
mod escalation;
pub mod gate;
pub mod hook;
pub mod install;
pub mod launch;
mod opencode;
mod payload;
pub mod translation;

byleave_core::named_enum! {
    Agent { Claude = "claude", Codex = "codex" }
}
