//! Starts Claude Code with byleave's hooks, for one launch.

use super::{guard, permissions, probe, settings, wrapper};
use crate::arguments::OUT_OF_REACH;
use crate::hook_command::Hook;
use crate::launch::Launch;
use crate::settings::read_json;
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub fn prepare_run(launch: &mut Launch) -> Result<()> {
    take_over_flags(launch)?;
    let users = take_settings(launch)?;
    prepare(launch, &users)?;
    // In a file, since the user's settings may hold keys and a command line is public.
    let settings = with_hooks(users, &launch.hook, &launch.directory)?;
    let file = launch.write(settings::LAUNCH_FILE, settings.to_string())?;
    launch.arguments.prepend([Path::new("--settings"), &file]);
    Ok(())
}

pub fn prepare_acp(launch: &mut Launch) -> Result<()> {
    prepare(launch, &json!({}))
}

/// Claude Code takes its hooks with each session. Returns the file in which they will look for that one's name.
pub fn add_to_acp_session(launch: &Launch, params: &mut Value) -> Result<PathBuf> {
    let mut slot = params;
    for key in ["_meta", "claudeCode", "options", "settings"] {
        slot = slot
            .as_object_mut()
            .ok_or_else(|| Failure::new(format!("what holds `{key}` is not an object")))?
            .entry(key)
            .or_insert(json!({}));
    }
    if *slot != json!({}) {
        probe::run(&launch.program_to_try_bare, slot, &launch.directory)?;
    }
    let name_file = launch.write(&byleave_host::id::random_id(8)?, "")?;
    let hook = Hook { name_file: Some(name_file.clone()), ..launch.hook.clone() };
    *slot = with_hooks(slot.take(), &hook, &launch.directory)?;
    Ok(name_file)
}

fn take_over_flags(launch: &mut Launch) -> Result<()> {
    let arguments = &mut launch.arguments;
    arguments
        .refuse(&["--bare", "--safe-mode", "--managed-settings"], "turns hooks off, or could")?;
    arguments.refuse(
        &["--bg", "--background", "--cloud", "--remote", "--environment", "--desktop", "--tmux"],
        OUT_OF_REACH,
    )?;
    arguments
        .refuse_subcommands(&["agents", "attach", "respawn", "remote-control"], OUT_OF_REACH)?;
    launch.leave_out_flags(&[
        "--dangerously-skip-permissions",
        "--allow-dangerously-skip-permissions",
    ]);
    let mode = match launch.arguments.take_values(&["--permission-mode"]).pop().as_deref() {
        Some("plan") => "plan",
        None | Some("manual" | "default") => "manual",
        Some(other) => {
            launch.leave_out(format_args!("--permission-mode {other}"));
            "manual"
        }
    };
    launch.arguments.prepend(["--permission-mode", mode]);
    launch.add_dirs.extend(launch.arguments.lists(&["--add-dir"]).into_iter().map(Into::into));
    for listed in launch.arguments.lists(&["--disallowedTools", "--disallowed-tools"]) {
        permissions::add_listed(&mut launch.rules, &listed, &launch.project);
    }
    Ok(())
}

/// Claude Code takes only one `--settings`, so the user's are merged with byleave's.
fn take_settings(launch: &mut Launch) -> Result<Value> {
    let mut base = launch.project.started_in.clone();
    let users = match launch.arguments.take_values(&["--settings"]).pop() {
        None => json!({}),
        Some(text) if text.trim_start().starts_with('{') => {
            serde_json::from_str(&text).doing("read --settings")?
        }
        Some(name) => {
            let file = byleave_host::path::tidy(&base.join(&name));
            base = file.parent().unwrap_or(&file).to_owned();
            read_json(&file)?
                .ok_or_else(|| Failure::new(format!("the settings file {name} does not exist")))?
        }
    };
    permissions::add_settings(&mut launch.rules, &users, "--settings", &base, &launch.project);
    Ok(users)
}

fn prepare(launch: &mut Launch, users: &Value) -> Result<()> {
    let is_set = |name: &&str| {
        byleave_host::caller::text_variable(name).is_some_and(|value| settings::is_on(&value))
    };
    if let Some(name) = settings::HOOKLESS_MODES.into_iter().find(is_set) {
        return Err(Failure::new(format!("{name} turns Claude Code's hooks off")).hint("unset it"));
    }
    let managed = probe::run(&launch.program_to_try_bare, users, &launch.directory)?;
    let origin = "the managed settings";
    let project = &launch.project;
    permissions::add_settings(&mut launch.rules, &managed, origin, &project.started_in, project);
    guard::prepare(launch, users)
}

/// The user's settings with byleave's hooks and shell guard.
fn with_hooks(users: Value, hook: &Hook, directory: &Path) -> Result<Value> {
    let mut settings = settings::with_handlers(users, settings::handlers(hook)?)?;
    settings["env"][settings::GUARD_VARIABLE] =
        directory.join(settings::GUARD).to_string_lossy().into();
    // For where an organisation keeps Claude Code's sandbox on.
    settings["sandbox"]["excludedCommands"] = wrapper::exclusions(&hook.home)?.into();
    Ok(settings)
}
