//! Where Gemini CLI keeps its settings, and the hooks that byleave puts in them.

use crate::hook_command::{Hook, timeout_of};
use crate::settings::read_json;
use byleave_core::text::quote_all;
use byleave_core::{Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const NAME: &str = "gemini";
pub const FILE: &str = "settings.json";
/// In a launch's directory: the home that Gemini is given.
pub const MIRROR: &str = "home";
pub const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";

/// Gemini's name for each event, and the other agents'.
pub const EVENTS: &[(&str, &str)] = &[
    ("SessionStart", "SessionStart"),
    ("BeforeAgent", "UserPromptSubmit"),
    ("BeforeTool", "PreToolUse"),
    ("AfterTool", "PostToolUse"),
    ("AfterAgent", "Stop"),
    ("SessionEnd", "SessionEnd"),
];

pub fn directory(home: &Path) -> PathBuf {
    byleave_host::caller::variable(HOME_VARIABLE)
        .map_or_else(|| home.to_owned(), PathBuf::from)
        .join(".gemini")
}

pub fn system_file() -> PathBuf {
    byleave_host::caller::variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .map_or_else(|| "/etc/gemini-cli/settings.json".into(), PathBuf::from)
}

/// An empty object if there is no such file.
pub fn read(file: &Path) -> Result<Value> {
    Ok(read_json(file)?.filter(|settings| !settings.is_null()).unwrap_or(json!({})))
}

pub fn handlers(hook: &Hook) -> Result<Vec<(&'static str, Value)>> {
    let command = quote_all(hook.words()?);
    let handler = |(own, common): &(&'static str, &str)| {
        // Gemini runs the tool if a hook is missing or killed.
        let on_failure = if *common == "PreToolUse" {
            " || { echo 'byleave refused this' >&2; exit 2; }"
        } else {
            ""
        };
        let command = format!("{command}{on_failure}");
        (
            *own,
            json!({ "type": "command", "command": command, "timeout": timeout_of(common) * 1000 }),
        )
    };
    Ok(EVENTS.iter().map(handler).collect())
}

/// Fails if this file turns hooks off, or byleave's among them.
pub fn check_allows_hooks(file: &Path) -> Result<()> {
    let config = read(file)?["hooksConfig"].take();
    if !(config["enabled"].is_null() || config["enabled"] == true)
        || config["disabled"].to_string().contains("hook gemini")
    {
        return Err(Failure::new(format!("{} turns hooks off", file.display()))
            .hint("remove `hooksConfig` from it"));
    }
    Ok(())
}

/// Whether these settings have Gemini run itself, or its tools, in a sandbox from which byleave cannot be reached.
pub fn has_sandbox(settings: &Value) -> bool {
    let sandbox = &settings["tools"]["sandbox"];
    let is_on = |value: &str| !["", "0", "false"].contains(&value.trim());
    let by_settings =
        *sandbox == true || sandbox["enabled"] == true || sandbox.as_str().is_some_and(is_on);
    by_settings
        || settings["security"]["toolSandboxing"] == true
        || byleave_host::caller::text_variable("GEMINI_SANDBOX").is_some_and(|value| is_on(&value))
}
