//! Delivers the refusal of a command as that command's own result.
//!
//! Claude Code calls every denial by a hook a "hook error". So a refused command is replaced instead, by one that the
//! shell guard answers with the reason. Unlike a denial that does not outrank a second hook's rewrite, so it is done
//! only under the guard, which lets no other command by until the refusal has been delivered.

use super::settings;
use crate::hook_command::Hook;
use crate::payload::Payload;
use byleave_core::text::digest;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// In the launch's directory, with a file for each call.
const REASONS: &str = "refusals";
/// Should the guard ever miss it, this runs nothing and fails.
const COMMAND: &str = "false refused-by-byleave ";

fn name_of(payload: &Payload) -> Option<String> {
    Some(digest(payload.tool_use_id.as_ref()?)[..16].to_owned())
}

fn reason_file(payload: &Payload, hook: &Hook) -> Option<PathBuf> {
    Some(hook.launch_directory()?.join(REASONS).join(name_of(payload)?))
}

/// The input that replaces the call's. `None` if the call has to be denied.
pub fn as_command(payload: &Payload, hook: &Hook, reason: &str) -> Option<Value> {
    let guard = hook.launch_directory()?.join(settings::GUARD);
    let is_guarded =
        *byleave_host::caller::claimed_variable(settings::GUARD_VARIABLE)? == *guard.as_os_str();
    if payload.tool_name != "Bash" || !is_guarded {
        return None;
    }
    let file = reason_file(payload, hook)?;
    std::fs::create_dir_all(file.parent()?).ok()?;
    std::fs::write(file, reason).ok()?;
    Some(serde_json::json!({ "command": format!("{COMMAND}{}", name_of(payload)?) }))
}

fn file_behind(line: &str, launch_directory: &Path) -> Option<PathBuf> {
    let name =
        line.strip_prefix(COMMAND).filter(|name| name.chars().all(|c| c.is_ascii_hexdigit()))?;
    Some(launch_directory.join(REASONS).join(name))
}

/// The reason, if the line stands for a refusal, which the caller now delivers.
pub fn take_reason(line: &str, launch_directory: &Path) -> Option<String> {
    let file = file_behind(line, launch_directory)?;
    let reason = std::fs::read_to_string(&file).ok()?;
    let _ = std::fs::remove_file(file);
    Some(reason)
}

/// For a call that has ended in another way.
pub fn forget_if_ended(payload: &Payload, hook: &Hook) {
    if payload.hook_event_name.starts_with("PostToolUse")
        && let Some(file) = reason_file(payload, hook)
    {
        let _ = std::fs::remove_file(file);
    }
}

/// A call that was interrupted reports no end, so its refusal lapses as a grant would.
pub fn is_undelivered(launch_directory: &Path) -> bool {
    let files = launch_directory.join(REASONS).read_dir().into_iter().flatten().flatten();
    let lifetime = byleave_core::grant::LIFETIME.unsigned_abs();
    files
        .filter_map(|file| file.metadata().and_then(|file| file.modified()).ok())
        .any(|written| written.elapsed().unwrap_or_default() < lifetime)
}
