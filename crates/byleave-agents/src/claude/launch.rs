//! Starts Claude Code with byleave's hooks, for one launch.

use super::permissions;
use crate::hook::Hook;
use crate::launch::{Arguments, Launcher, read_settings, timeout_of};
use byleave_core::{Doing, Failure, Result};
use serde_json::{Value, json};
use std::path::Path;
use std::process::{Command, Stdio};

pub(crate) const EVENTS: &[&str] = &[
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
pub(crate) const MANAGED_SETTINGS: &str = "/etc/claude-code/managed-settings.json";

pub(crate) fn handler(hook: &Hook, event: &str) -> Result<Value> {
    let words = hook.words()?;
    let mut handler = json!({ "type": "command", "command": words[0], "args": words[1..], "timeout": timeout_of(event) });
    if event == "PreToolUse" {
        handler["onFailure"] = "block".into();
    }
    Ok(handler)
}

/// Refuses where Claude Code is known not to load hooks.
pub(crate) fn check_hooks_load() -> Result<()> {
    let managed = read_settings(Path::new(MANAGED_SETTINGS))?.unwrap_or_default();
    if let Some(key) =
        ["disableAllHooks", "allowManagedHooksOnly"].iter().find(|key| managed[**key] == true)
    {
        return Err(Failure::new(format!(
            "{MANAGED_SETTINGS} sets {key}, so byleave's hook would not load"
        ))
        .hint("ask whoever manages this machine to add `byleave hook claude` there"));
    }
    match ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"]
        .iter()
        .find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0"))
    {
        Some(name) => {
            Err(Failure::new(format!("{name} turns Claude Code's hooks off")).hint("unset it"))
        }
        None => Ok(()),
    }
}

/// Takes out of the user's arguments what byleave has to control, and returns their own settings.
pub(crate) fn take_over(launcher: &mut Launcher) -> Result<Value> {
    check_hooks_load()?;
    let arguments = &mut launcher.arguments;
    arguments.refuse(&["--bare", "--safe-mode"], "turns hooks off")?;
    arguments.refuse(
        &["--bg", "--background", "--cloud", "--desktop", "--tmux"],
        "moves the session out of byleave's reach",
    )?;
    launcher.dropped.extend(
        arguments.take_flags(&[
            "--dangerously-skip-permissions",
            "--allow-dangerously-skip-permissions",
        ]),
    );
    let mode =
        arguments.take_values(&["--permission-mode"]).pop().unwrap_or_else(|| "manual".into());
    let is_kept = mode == "plan" || mode == "manual";
    launcher.dropped.extend((!is_kept).then(|| format!("--permission-mode {mode}")));
    arguments.prepend(["--permission-mode", if is_kept { &mode } else { "manual" }]);
    launcher.add_dirs.extend(arguments.lists(&["--add-dir"]).into_iter().map(Into::into));
    for listed in arguments.lists(&["--disallowedTools", "--disallowed-tools"]) {
        permissions::add_listed(&mut launcher.rules, &listed, &launcher.home);
    }
    let settings = match arguments.take_values(&["--settings"]).pop() {
        None => json!({}),
        Some(text) if text.trim_start().starts_with('{') => {
            serde_json::from_str(&text).doing("read --settings")?
        }
        Some(file) => read_settings(Path::new(&file))?
            .ok_or_else(|| Failure::new(format!("the settings file {file} does not exist")))?,
    };
    permissions::add_settings(&mut launcher.rules, &settings, "--settings", None, &launcher.home);
    Ok(settings)
}

fn merge(
    mut settings: Value,
    handlers: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<Value> {
    crate::launch::add_handlers(&mut settings, handlers)?;
    if !settings["env"].is_object() && !settings["env"].is_null() {
        return Err(Failure::new("`env` in the settings is not an object"));
    }
    (settings["disableAllHooks"], settings["disableSkillShellExecution"]) =
        (false.into(), true.into());
    Ok(settings)
}

/// The user's settings with byleave's hooks and shell guard.
pub(crate) fn with_hooks(users: Value, hook: &Hook, directory: &Path) -> Result<Value> {
    let handlers = EVENTS
        .iter()
        .map(|event| Ok((*event, handler(hook, event)?)))
        .collect::<Result<Vec<_>>>()?;
    let mut settings = merge(users, handlers)?;
    let guard =
        super::guard::prepare(directory, &hook.home, hook.launch.as_deref().unwrap_or_default())?;
    settings["env"]["CLAUDE_CODE_SHELL_PREFIX"] = guard.to_string_lossy().into();
    Ok(settings)
}

pub(crate) fn add_hooks(
    arguments: &mut Arguments,
    program: &Path,
    users: Value,
    hook: &Hook,
    directory: &Path,
) -> Result<()> {
    if users != json!({}) {
        probe(program, users.clone(), directory)?;
    }
    let settings = with_hooks(users, hook, directory)?;
    // In a file, since the user's settings may hold keys and a command line is public.
    let file = directory.join("settings.json");
    std::fs::write(&file, settings.to_string()).doing("write Claude Code's settings")?;
    arguments.prepend(["--settings", &file.to_string_lossy()]);
    Ok(())
}

/// One invalid value makes Claude Code drop the settings that it is in, hooks and all, and only it knows what is valid.
pub(crate) fn probe(program: &Path, mut users: Value, directory: &Path) -> Result<()> {
    let (marker, file) = (directory.join("loaded"), directory.join("probe.json"));
    for event in ["/hooks/SessionStart", "/hooks/Setup", "/hooks/SessionEnd"] {
        // The user's own hooks must not run an extra time.
        for group in users
            .pointer_mut(event)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter(|group| group.is_object())
        {
            group["matcher"] = "byleave-probe".into();
        }
    }
    let settings = merge(
        users,
        [(
            "SessionStart",
            json!({ "type": "command", "command": "touch", "args": [marker.to_string_lossy()] }),
        )],
    )?;
    std::fs::write(&file, settings.to_string()).doing("write Claude Code's settings")?;
    let mut claude = Command::new("timeout");
    claude
        .arg("60")
        .arg(program)
        .args(["--init-only", "--setting-sources", "", "--strict-mcp-config", "--settings"])
        .arg(&file);
    claude.stdin(Stdio::null()).output().doing("try Claude Code's hooks")?;
    if marker.exists() {
        Ok(())
    } else {
        Err(Failure::new("Claude Code does not load hooks with these settings")
            .hint("look for an invalid value in --settings, or update Claude Code"))
    }
}
