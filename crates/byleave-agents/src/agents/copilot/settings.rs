//! Copilot's settings files, and byleave's hooks in its format.

use crate::hook_command::{Hook, timeout_of};
use crate::project::Project;
use crate::settings::read_json;
use byleave_core::text::quote_all;
use byleave_core::{Failure, Result};
use byleave_host::home::user_home;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const HOME_VARIABLE: &str = "COPILOT_HOME";
pub const MANAGED_FILE: &str = "/etc/github-copilot/managed-settings.json";

/// In seconds. Copilot lets a call go on when its hook times out, so byleave's own deadline always has to come first.
/// This is 23 days, since a JavaScript timer that is set beyond 2^31 milliseconds fires at once.
const LONGEST_TIMEOUT: u32 = 2_000_000;

/// Spelled with a capital, an event comes in the format that most agents share.
const EVENTS: &[&str] = &[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SessionEnd",
];

/// Where Copilot keeps the user's settings, sign-in and sessions.
pub fn directory(home: &Path) -> PathBuf {
    let chosen = byleave_host::caller::variable(HOME_VARIABLE).filter(|it| !it.is_empty());
    chosen.map_or_else(|| home.join(".copilot"), PathBuf::from)
}

pub fn users_file(home: &Path) -> PathBuf {
    directory(home).join("settings.json")
}

/// The settings files in one of a project's directories, such as `.github/copilot`.
pub fn projects_files(project: &Project, directory: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for above in project.directories() {
        let names = ["settings.json", "settings.local.json"];
        files.extend(names.map(|name| above.join(directory).join(name)));
    }
    files
}

pub fn installed_file() -> Result<PathBuf> {
    Ok(directory(&user_home()?).join("hooks/byleave.json"))
}

/// A file of hooks, given each event's shell line.
pub fn hooks_running(lines: &[(&str, String)]) -> Value {
    let mut file = json!({ "version": 1, "hooks": {} });
    for (event, line) in lines {
        let is_about_a_call = ["PreToolUse", "PermissionRequest"].contains(event);
        let seconds = if is_about_a_call { LONGEST_TIMEOUT } else { timeout_of(event) };
        file["hooks"][event] = json!([{ "type": "command", "bash": line, "timeoutSec": seconds }]);
    }
    file
}

pub fn hooks(hook: &Hook) -> Result<Value> {
    let line = quote_all(hook.words()?);
    let lines: Vec<_> = EVENTS.iter().map(|event| (*event, line.clone())).collect();
    Ok(hooks_running(&lines))
}

/// Undoes [`hooks`].
pub fn words_in(file: &Value) -> Option<Vec<String>> {
    shlex::split(file["hooks"]["PreToolUse"][0]["bash"].as_str()?)
}

pub fn check_allows_hooks(file: &Path) -> Result<()> {
    if read_json(file)?.unwrap_or_default()["disableAllHooks"] == true {
        let cause =
            format!("{} turns Copilot's hooks off, so nothing would be gated", file.display());
        return Err(Failure::new(cause).hint("remove `disableAllHooks` from it"));
    }
    Ok(())
}

pub fn check_suits_lasting_hooks(home: &Path) -> Result<()> {
    let file = users_file(home);
    check_allows_hooks(&file)?;
    if read_json(&file)?.unwrap_or_default()["sandbox"]["enabled"] == true {
        return Err(Failure::new(
            "Copilot's own sandbox is on, and byleave cannot be reached from it",
        )
        .hint(format!("turn off `sandbox.enabled` in {}, or use `byleave run`", file.display())));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hook_for_a_call_outlasts_the_longest_wait() {
        let file = hooks_running(&[("PreToolUse", String::new())]);
        let seconds = file["hooks"]["PreToolUse"][0]["timeoutSec"].as_u64().unwrap();
        assert!(seconds > byleave_core::request::MAX_WAIT_SECONDS.into());
    }
}
