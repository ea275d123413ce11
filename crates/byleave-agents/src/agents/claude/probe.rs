//! Has Claude Code show that it loads a hook, and say what its organisation has set.
//!
//! Hooks can be forbidden from files, a server or a helper program, and one invalid value drops the settings that it
//! is in. Only Claude Code knows all of that.

use super::settings;
use crate::launch::{TRIAL, briefly};
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::Path;

const FORBIDDING: [&str; 3] =
    ["disableAllHooks", "allowManagedHooksOnly", "strictPluginOnlyCustomization"];

/// Returns the organisation's settings. `users` are those that the user has given for the launch.
pub fn run(program: &[OsString], users: &Value, launch_directory: &Path) -> Result<Value> {
    let doing = "try Claude Code's hooks";
    let directory = tempfile::tempdir_in(launch_directory.join(TRIAL)).doing(doing)?;
    let marker = directory.path().join("loaded");
    let file = directory.path().join("settings.json");
    let handler = json!({ "type": "command", "command": crate::shell::touch(), "args": [marker.to_string_lossy()] });
    let trial =
        settings::with_handlers(without_own_starts(users), vec![("SessionStart", handler)])?;
    let question = json!({ "type": "control_request", "request_id": "1", "request": { "subtype": "get_settings" } });
    let ask = || {
        std::fs::write(&file, trial.to_string())?;
        let mut input = tempfile::tempfile_in(&directory)?;
        writeln!(input, "{question}")?;
        input.rewind()?;
        // The project's settings stay out, since the user may not trust them yet. A launch's outrank them.
        briefly(program)
            .args([
                "-p",
                "--input-format",
                "stream-json",
                "--output-format",
                "stream-json",
                "--verbose",
            ])
            .args([
                "--no-session-persistence",
                "--strict-mcp-config",
                "--setting-sources",
                "",
                "--settings",
            ])
            .arg(&file)
            .env_remove(settings::GUARD_VARIABLE)
            .env_remove("CLAUDECODE")
            .current_dir(&directory)
            .stdin(input)
            .output()
    };
    let output = ask().doing(doing)?;
    let managed = managed_in(&String::from_utf8_lossy(&output.stdout));
    if marker.exists() {
        return Ok(managed);
    }
    let cause = "Claude Code does not load hooks, so nothing would be gated";
    let forbidding =
        FORBIDDING.iter().find(|key| !managed[**key].is_null() && managed[**key] != false);
    Err(match forbidding {
        Some(key) => Failure::new(format!("{cause}: its managed settings have `{key}`")).hint(
            "ask whoever manages them to allow your hooks, or to add `byleave hook claude` to them",
        ),
        None => Failure::new(
            format!("{cause}. {}", String::from_utf8_lossy(&output.stderr).trim()).trim_end(),
        )
        .hint(
            "look for an invalid value in --settings, and check that `claude -p` starts by itself",
        ),
    })
}

/// The user's own hooks must not run an extra time, but an invalid value in them has to show.
fn without_own_starts(users: &Value) -> Value {
    let mut users = users.clone();
    for event in ["/hooks/SessionStart", "/hooks/Setup", "/hooks/SessionEnd"] {
        let groups = users.pointer_mut(event).and_then(Value::as_array_mut).into_iter().flatten();
        for group in groups.filter(|group| group.is_object()) {
            group["matcher"] = "byleave-probe".into();
        }
    }
    users
}

fn managed_in(output: &str) -> Value {
    let messages = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut sources = messages
        .filter_map(|message| message.pointer("/response/response/sources")?.as_array().cloned())
        .flatten();
    let managed = sources.find(|source| source["source"] == "policySettings");
    managed.map(|source| source["settings"].clone()).unwrap_or_default()
}
