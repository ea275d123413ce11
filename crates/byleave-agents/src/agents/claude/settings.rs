//! Where Claude Code keeps its settings, and what byleave puts in them.

use crate::hook_command::{Hook, timeout_of};
use crate::project::Project;
use crate::settings::{add_handlers, files_in, read_json};
use byleave_core::{Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const NAME: &str = "claude";
/// The name of the link to byleave that Claude Code hands each script to.
pub const GUARD: &str = "byleave-shell-guard";
pub const GUARD_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// In the launch's directory: what the user gave with `--settings`, and the hooks.
pub const LAUNCH_FILE: &str = "settings.json";
/// Either of these turns hooks off, also from the `env` of a settings file.
pub const HOOKLESS_MODES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

const MANAGED: &str = "/etc/claude-code";
const EVENTS: &[&str] = &[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "SessionEnd",
];

pub fn directory(home: &Path) -> PathBuf {
    byleave_host::caller::variable("CLAUDE_CONFIG_DIR")
        .map_or_else(|| home.join(".claude"), PathBuf::from)
}

/// An organisation's settings, as far as they are files. They outrank a launch's.
pub fn managed_files(home: &Path) -> Vec<PathBuf> {
    let mut files = vec![Path::new(MANAGED).join("managed-settings.json")];
    files.extend(files_in(&Path::new(MANAGED).join("managed-settings.d"), "json"));
    files.push(directory(home).join("remote-settings.json"));
    files
}

/// A later one outranks an earlier.
pub fn files(project: &Project) -> Vec<PathBuf> {
    let mut files = vec![directory(&project.home).join("settings.json")];
    // A linked worktree has the local settings of its main checkout.
    files
        .push(byleave_assess::git::project(&project.workspace).join(".claude/settings.local.json"));
    for root in [&project.workspace, &project.started_in] {
        for file in
            [".claude/settings.json", ".claude/settings.local.json"].map(|name| root.join(name))
        {
            files.retain(|known| *known != file);
            files.push(file);
        }
    }
    files.extend(managed_files(&project.home));
    files
}

pub fn read_all(files: &[PathBuf]) -> Result<Vec<Value>> {
    files.iter().filter_map(|file| read_json(file).transpose()).collect()
}

/// The value that counts, given settings in the order of [`files`].
pub fn effective<'s>(all: &'s [Value], pointer: &str) -> Option<&'s Value> {
    all.iter().rev().find_map(|settings| settings.pointer(pointer))
}

pub fn is_on(value: &str) -> bool {
    !["", "0", "false"].contains(&value)
}

fn handler(hook: &Hook, event: &str) -> Result<Value> {
    let words = hook.words()?;
    let mut handler = json!({
        "type": "command",
        "command": words[0],
        "args": words[1..],
        "timeout": timeout_of(event),
    });
    if event == "PreToolUse" {
        handler["onFailure"] = "block".into();
    }
    Ok(handler)
}

pub fn handlers(hook: &Hook) -> Result<Vec<(&'static str, Value)>> {
    // A launch also learns of a change that may turn its hooks off.
    let events = EVENTS.iter().chain(hook.launch.as_ref().map(|_| &"ConfigChange"));
    events.map(|event| Ok((*event, handler(hook, event)?))).collect()
}

/// The user's settings for a launch, with these handlers and nothing that would keep them from working.
pub fn with_handlers(mut settings: Value, handlers: Vec<(&'static str, Value)>) -> Result<Value> {
    add_handlers(&mut settings, handlers)?;
    for key in ["env", "sandbox"] {
        if !settings[key].is_object() && !settings[key].is_null() {
            return Err(Failure::new(format!("`{key}` in the settings is not an object")));
        }
    }
    for name in HOOKLESS_MODES {
        settings["env"][name] = "0".into();
    }
    settings["disableAllHooks"] = false.into();
    // A skill's inline shell fires no hook.
    settings["disableSkillShellExecution"] = true.into();
    // The agent view would move the session to a process that outlives the launch.
    settings["disableAgentView"] = true.into();
    // In plan mode a model would otherwise judge each wrapper, and no hook can answer what that leaves open.
    settings["useAutoModeDuringPlan"] = false.into();
    // Commands run in byleave's sandbox, whose broker cannot be reached from Claude Code's.
    settings["sandbox"]["enabled"] = false.into();
    Ok(settings)
}
