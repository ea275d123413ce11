//! Where Codex keeps its settings, and the hooks that byleave puts in them.

use crate::hook_command::{Hook, timeout_of};
use byleave_core::Result;
use byleave_core::text::quote_all;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const NAME: &str = "codex";

pub const EVENTS: &[&str] = &[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "Interrupt",
    "SessionEnd",
];

pub fn directory(home: &Path) -> PathBuf {
    byleave_host::caller::variable("CODEX_HOME").map_or_else(|| home.join(".codex"), PathBuf::from)
}

pub fn handlers(hook: &Hook) -> Result<Vec<(&'static str, Value)>> {
    let command = quote_all(hook.words()?);
    let handler = |event: &&'static str| {
        let mut handler =
            json!({ "type": "command", "command": command, "timeout": timeout_of(event) });
        if *event == "PreToolUse" {
            handler["onFailure"] = "block".into();
        }
        (*event, handler)
    };
    Ok(EVENTS.iter().map(handler).collect())
}
