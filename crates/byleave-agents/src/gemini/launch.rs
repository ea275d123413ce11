//! Starts Gemini CLI with byleave's hooks. It takes them only from a settings file, so it gets a home of links to the
//! real one, with a copy of that file.

use crate::hook::Hook;
use crate::launch::{Arguments, Environment, Launcher, read_settings, timeout_of};
use byleave_assess::place::resolve;
use byleave_core::text::quote_all;
use byleave_core::{Doing, Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const SETTINGS: &str = "settings.json";

pub(crate) fn handler(hook: &Hook, event: &str) -> Result<Value> {
    let common =
        super::EVENTS.iter().find(|(own, _)| *own == event).map_or(event, |(_, common)| common);
    // Gemini runs the tool if a hook is missing or killed.
    let on_failure = if common == "PreToolUse" {
        " || { echo 'byleave refused this' >&2; exit 2; }"
    } else {
        ""
    };
    Ok(
        json!({ "type": "command", "command": format!("{}{on_failure}", quote_all(hook.words()?)), "timeout": timeout_of(common) * 1000 }),
    )
}

fn system_settings() -> PathBuf {
    std::env::var_os("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .map_or_else(|| "/etc/gemini-cli/settings.json".into(), PathBuf::from)
}

/// These outrank the user's settings, and with hooks off the file tools would run ungated.
pub(crate) fn check_hooks_load() -> Result<()> {
    for file in [system_settings(), PathBuf::from(".gemini").join(SETTINGS)] {
        let config = read_settings(&file)?
            .unwrap_or_default()
            .get("hooksConfig")
            .cloned()
            .unwrap_or_default();
        if !(config["enabled"].is_null() || config["enabled"] == true)
            || config["disabled"].to_string().contains("hook gemini")
        {
            return Err(Failure::new(format!("{} turns hooks off", file.display()))
                .hint("remove `hooksConfig` from it"));
        }
    }
    Ok(())
}

pub(crate) fn take_over(launcher: &mut Launcher) -> Result<()> {
    let arguments = &mut launcher.arguments;
    arguments
        .refuse(&["--acp", "--experimental-acp"], "fires no hooks; `byleave acp` is for that")?;
    arguments.refuse(&["--sandbox", "-s"], "moves the session out of byleave's reach")?;
    launcher.dropped.extend(arguments.take_flags(&["--yolo", "-y"]));
    for mode in arguments.take_values(&["--approval-mode"]) {
        if mode == "plan" {
            arguments.append(["--approval-mode=plan"])
        } else {
            launcher.dropped.push(format!("--approval-mode {mode}"))
        }
    }
    launcher.add_dirs.extend(
        arguments
            .lists(&["--include-directories"])
            .iter()
            .flat_map(|list| list.split(','))
            .map(Into::into),
    );
    if !trusts_directory(arguments.has(&["--skip-trust"]), &launcher.home)? {
        return Err(Failure::new("Gemini runs no hooks in a folder that it does not trust")
            .hint("pass it --skip-trust, or start it once by itself and trust the folder"));
    }
    check_hooks_load()
}

/// Whether Gemini will trust the current directory.
fn trusts_directory(is_told_to: bool, home: &Path) -> Result<bool> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    match (&*variable("GEMINI_RESTRICTED_MODE"), &*variable("GEMINI_CLI_TRUST_WORKSPACE")) {
        ("true", _) | (_, "false") => return Ok(false),
        (_, told) if told == "true" || is_told_to => return Ok(true),
        _ => {}
    }
    let config = super::config_directory(home);
    let is_on = |file: PathBuf| {
        read_settings(&file).map(|settings| {
            settings.unwrap_or_default()["security"]["folderTrust"]["enabled"].as_bool()
        })
    };
    if is_on(system_settings())?.or(is_on(config.join(SETTINGS))?) == Some(false) {
        return Ok(true);
    }
    let file = std::env::var_os("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        .map_or_else(|| config.join("trustedFolders.json"), PathBuf::from);
    let (folders, cwd) = (
        read_settings(&file)?.unwrap_or_default(),
        std::env::current_dir().doing("find the current directory")?,
    );
    let covering = folders.as_object().into_iter().flatten().filter(|(folder, level)| {
        let folder = Path::new(folder).ancestors().nth((**level == "TRUST_PARENT").into());
        folder.is_some_and(|folder| folder.is_absolute() && cwd.starts_with(resolve(folder)))
    });
    // The first of the longest decides.
    let deciding = covering.min_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
    Ok(deciding.is_some_and(|(_, level)| level == "TRUST_FOLDER" || level == "TRUST_PARENT"))
}

fn link_all(from: &Path, into: &Path, except: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(into)?;
    from.read_dir()?.flatten().filter(|entry| entry.file_name() != except).try_for_each(|entry| {
        std::os::unix::fs::symlink(entry.path(), into.join(entry.file_name()))
    })
}

pub(crate) fn add_hooks(
    arguments: &mut Arguments,
    hook: &Hook,
    home: &Path,
    directory: &Path,
) -> Result<Environment> {
    let (real, mirror, policy) =
        (super::config_directory(home), directory.join("home"), directory.join("policy.toml"));
    let mut settings = read_settings(&real.join(SETTINGS))?
        .filter(|settings| !settings.is_null())
        .unwrap_or(json!({}));
    let handlers = super::EVENTS
        .iter()
        .map(|(event, _)| Ok((*event, handler(hook, event)?)))
        .collect::<Result<Vec<_>>>()?;
    crate::launch::add_handlers(&mut settings, handlers)?;
    settings["hooksConfig"] = json!({ "enabled": true, "notifications": false, "disabled": settings["hooksConfig"].get("disabled").cloned().unwrap_or(json!([])) });
    let rules = super::policy::for_launch(&hook.home)?;
    let write = || {
        std::fs::create_dir_all(real.join("tmp"))?;
        link_all(real.parent().unwrap_or(home), &mirror, ".gemini")?;
        link_all(&real, &mirror.join(".gemini"), SETTINGS)?;
        std::fs::write(mirror.join(".gemini").join(SETTINGS), settings.to_string())?;
        std::fs::write(&policy, rules)
    };
    write().doing("prepare Gemini's settings")?;
    // Naming any policy replaces the user's, so theirs is named too.
    arguments.append(
        [policy]
            .into_iter()
            .chain(Some(real.join("policies")).filter(|users| users.is_dir()))
            .map(|path| format!("--policy={}", path.display())),
    );
    Ok(vec![("GEMINI_CLI_HOME".into(), mirror.into())])
}

/// Brings home the files that Gemini has made or replaced meanwhile, such as a sign-in.
pub(crate) fn keep_new_files(home: &Path, directory: &Path) {
    let entries = directory.join("home/.gemini").read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name() != SETTINGS && !entry.path().is_symlink())
    {
        let real = super::config_directory(home).join(entry.file_name());
        let _ = std::fs::rename(entry.path(), &real)
            .or_else(|_| std::fs::copy(entry.path(), &real).map(drop));
    }
}
