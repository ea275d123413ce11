//! Starts Gemini CLI with byleave's hooks. It takes them only from a settings file, so it gets a home of links to the
//! real one, with a copy of that file.

use super::settings::MIRROR;
use super::{needs, policy, settings, trust};
use crate::arguments::OUT_OF_REACH;
use crate::launch::{Launch, TRIAL, briefly};
use crate::settings::add_handlers;
use byleave_core::text::quote_all;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller;
use byleave_host::path::resolve;
use byleave_host::terminal::note;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The launch's record of the settings that Gemini was given, by which its own changes are known.
const SETTINGS_AT_START: &str = "settings-at-start.json";

pub fn prepare_run(launch: &mut Launch) -> Result<()> {
    take_over_flags(launch)?;
    let is_told_to_trust = launch.arguments.has(&["--skip-trust"]);
    if !trust::is_trusted(&launch.project.started_in, is_told_to_trust, &launch.project.home)? {
        return Err(Failure::new("Gemini runs no hooks in a folder that it does not trust")
            .hint("pass it --skip-trust, or start it once by itself and trust the folder"));
    }
    // These two files outrank the copy of the user's settings, in which that sandbox is turned off.
    for file in [settings::system_file(), project_file(launch)] {
        if settings::read(&file)?["security"]["toolSandboxing"] == true {
            let cause =
                "has Gemini run commands in its own sandbox, from which byleave cannot be reached";
            return Err(Failure::new(format!("{} {cause}", file.display())).hint(
                "remove `security.toolSandboxing` from it; byleave's sandbox takes its place",
            ));
        }
    }
    prove_hooks_load(launch, is_told_to_trust)?;

    let real = settings::directory(&launch.project.home);
    let users = settings::read(&real.join(settings::FILE))?;
    if settings::has_sandbox(&users)
        || settings::has_sandbox(&settings::read(&project_file(launch))?)
    {
        launch.notes.push("commands run in byleave's sandbox instead of Gemini's own".into());
    }
    let with_hooks = with_handlers(users, settings::handlers(&launch.hook)?)?;
    move_into_mirror(launch, &with_hooks)?;
    launch.env.push(("GEMINI_SANDBOX".into(), "false".into()));

    // Naming any policy replaces the user's, so theirs is named too.
    let own = launch.write("policy.toml", policy::for_launch(&launch.hook.home)?)?;
    let policies =
        [own].into_iter().chain(Some(real.join("policies")).filter(|users| users.is_dir()));
    launch.arguments.append(policies.map(|path| format!("--policy={}", path.display())));
    Ok(())
}

/// The launch's copy of the user's settings. An editor's launch has no hooks, and so gets one only now.
pub fn settings_copy(launch: &mut Launch) -> Result<PathBuf> {
    let copy = launch.directory.join(MIRROR).join(".gemini").join(settings::FILE);
    if !copy.exists() {
        let users =
            settings::read(&settings::directory(&launch.project.home).join(settings::FILE))?;
        move_into_mirror(launch, &users)?;
    }
    Ok(copy)
}

/// Has Gemini take these settings for the user's.
fn move_into_mirror(launch: &mut Launch, copy: &Value) -> Result<()> {
    let real = settings::directory(&launch.project.home);
    for name in ["tmp", "history"] {
        std::fs::create_dir_all(real.join(name)).doing("create Gemini's directory")?;
    }
    let mut copy = copy.clone();
    if launch.is_confined() {
        // It cannot replace its own program there.
        let general = json!({ "enableAutoUpdate": false, "enableAutoUpdateNotification": false });
        crate::mcp_server::merge(&mut copy, &json!({ "general": general }));
    }
    let mirror = make_mirror(launch, MIRROR, &copy, &[])?;
    launch.write(SETTINGS_AT_START, copy.to_string())?;
    launch.env.push((settings::HOME_VARIABLE.into(), mirror.into()));
    launch.on_end = Some(keep_new_files);
    Ok(())
}

pub fn project_file(launch: &Launch) -> PathBuf {
    launch.project.started_in.join(".gemini").join(settings::FILE)
}

fn take_over_flags(launch: &mut Launch) -> Result<()> {
    launch
        .arguments
        .refuse(&["--acp", "--experimental-acp"], "fires no hooks; `byleave acp` is for that")?;
    launch.arguments.refuse(&["--sandbox", "-s"], OUT_OF_REACH)?;
    launch.leave_out_flags(&["--yolo", "-y"]);
    for mode in launch.arguments.take_values(&["--approval-mode"]) {
        if mode == "plan" {
            launch.arguments.append(["--approval-mode=plan"])
        } else {
            launch.leave_out(format_args!("--approval-mode {mode}"))
        }
    }
    let lists = launch.arguments.lists(&["--include-directories"]);
    launch.add_dirs.extend(lists.iter().flat_map(|list| list.split(',')).map(Into::into));
    Ok(())
}

fn with_handlers(mut users: Value, handlers: Vec<(&'static str, Value)>) -> Result<Value> {
    add_handlers(&mut users, handlers)?;
    let disabled = users["hooksConfig"].get("disabled").cloned().unwrap_or(json!([]));
    users["hooksConfig"] = json!({ "enabled": true, "notifications": false, "disabled": disabled });
    if let Some(sandboxing) = users.pointer_mut("/security/toolSandboxing") {
        *sandboxing = false.into();
    }
    Ok(users)
}

/// Starts Gemini with no prompt, so that it ends once it has run the hooks for a session's start.
pub fn prove_hooks_load(launch: &Launch, is_told_to_trust: bool) -> Result<()> {
    // These two files outrank the user's settings, and can name byleave's hook alone.
    settings::check_allows_hooks(&settings::system_file())?;
    settings::check_allows_hooks(&project_file(launch))?;
    let users = settings::read(&settings::directory(&launch.project.home).join(settings::FILE))?;
    let mut trial = json!({
        "security": { "folderTrust": users["security"].get("folderTrust").unwrap_or(&json!({})) },
        "privacy": { "usageStatisticsEnabled": false },
    });
    // The user may not have signed in yet, and no model is called, so any key will do unless one is forbidden.
    let is_enforced =
        !settings::read(&settings::system_file())?["security"]["auth"]["enforcedType"].is_null();
    let sign_in = users["security"].get("auth").filter(|_| is_enforced);
    trial["security"]["auth"] =
        sign_in.cloned().unwrap_or(json!({ "selectedType": "gemini-api-key" }));

    let marker = launch.directory.join(TRIAL).join("loaded");
    let command = quote_all([crate::shell::touch(), marker.to_string_lossy().into()]);
    let trial = with_handlers(
        trial,
        vec![("SessionStart", json!({ "type": "command", "command": command }))],
    )?;
    // Without these links the trial leaves no session in the user's history.
    let mirror = make_mirror(
        launch,
        &format!("{TRIAL}/home"),
        &trial,
        &["tmp", "history", "projects.json"],
    )?;
    let output = briefly(&launch.program_to_try)
        .args(["--extensions=none", "--allowed-mcp-server-names=byleave-none"])
        .args(is_told_to_trust.then_some("--skip-trust"))
        .env(settings::HOME_VARIABLE, mirror)
        .envs([("GEMINI_SANDBOX", "false"), ("GEMINI_CLI_NO_RELAUNCH", "true")])
        .envs((!is_enforced).then_some(("GEMINI_API_KEY", "none")))
        .current_dir(&launch.project.started_in)
        .output()
        .doing("try Gemini's hooks")?;
    if marker.exists() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let said: Vec<&str> =
        said.lines().filter(|line| !line.starts_with("No input provided")).collect();
    Err(Failure::new(
        format!(
            "Gemini does not load hooks, so file tools would not be gated. {}",
            said.join("\n")
        )
        .trim_end(),
    )
    .hint("check that `gemini` starts by itself here, and that it trusts this folder"))
}

fn link_all(from: &Path, into: &Path, except: &[&str]) -> std::io::Result<()> {
    std::fs::create_dir_all(into)?;
    for entry in from.read_dir().into_iter().flatten().flatten() {
        if !except.iter().any(|name| entry.file_name() == *name) {
            std::os::unix::fs::symlink(entry.path(), into.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Makes a home with these settings, and with links to all else but the entries of `.gemini` in `except`.
fn make_mirror(launch: &Launch, name: &str, copy: &Value, except: &[&str]) -> Result<PathBuf> {
    let real = settings::directory(&launch.project.home);
    let mirror = launch.directory.join(name);
    let make = || {
        link_all(real.parent().unwrap_or(&launch.project.home), &mirror, &[".gemini"])?;
        link_all(&real, &mirror.join(".gemini"), &[except, &[settings::FILE]].concat())?;
        std::fs::write(mirror.join(".gemini").join(settings::FILE), copy.to_string())
    };
    make().doing("prepare Gemini's settings")?;
    Ok(mirror)
}

/// Gemini names its memory by a path in the mirror, which lies among byleave's own files. Returns the path that such a
/// one stands for. The copy of the settings stands for nothing, since it holds the hooks.
pub fn behind_mirror(path: &Path, state: &Path) -> Option<PathBuf> {
    let mirror = PathBuf::from(caller::claimed_variable(settings::HOME_VARIABLE)?).join(".gemini");
    let launch_directory = caller::confined().map(|process| process.launch_directory);
    let is_mirror = launch_directory
        .as_ref()
        .map_or(mirror.starts_with(state), |it| mirror == it.join(MIRROR).join(".gemini"));
    let inside = path.strip_prefix(&mirror).ok().filter(|_| is_mirror)?;
    if inside.starts_with(settings::FILE) || inside.iter().any(|part| part == "..") {
        return None;
    }
    if launch_directory.is_some() {
        // From its sandbox it can change the links.
        return Some(settings::directory(&byleave_host::home::user_home().ok()?).join(inside));
    }
    Some(mirror.join("tmp").read_link().ok()?.parent()?.join(inside))
}

/// Links a file that Gemini is about to create in the mirror to its real path. The write was allowed for that path, and
/// later edits look for the file there.
pub fn link_new_file(path: &Path, state: &Path) -> Result<()> {
    let Some(real) = behind_mirror(path, state) else { return Ok(()) };
    // The mirror's directories are links already.
    let is_at_top = path.parent().is_some_and(|parent| {
        parent.ends_with(Path::new(MIRROR).join(".gemini")) && resolve(parent) == parent
    });
    if is_at_top && path.symlink_metadata().is_err() {
        std::os::unix::fs::symlink(real, path).doing(format_args!("create {}", path.display()))?;
    }
    Ok(())
}

/// Brings home what Gemini has made or replaced meanwhile, but nothing that would run on the host unapproved.
fn keep_new_files(launch: &Launch) {
    let (mirror, real) =
        (launch.directory.join(MIRROR).join(".gemini"), settings::directory(&launch.project.home));
    let (state, workspaces) =
        (needs::state(&launch.project.home), [launch.project.workspace.clone()]);
    let mut waiting = vec![PathBuf::new()];
    while let Some(directory) = waiting.pop() {
        for entry in mirror.join(&directory).read_dir().into_iter().flatten().flatten() {
            let (name, Ok(kind)) = (directory.join(entry.file_name()), entry.file_type()) else {
                continue;
            };
            let place = real.join(&name);
            let is_harmless = || match state.settings_at(&place) {
                Some(file) => {
                    let [old, new] =
                        [&place, &entry.path()].map(|it| std::fs::read(it).unwrap_or_default());
                    file.is_harmless_change(&old, &new, &workspaces)
                }
                None => state.protector_of(&place).is_none(),
            };
            if kind.is_dir() {
                waiting.push(name);
            } else if !kind.is_file() || name == Path::new(settings::FILE) {
                continue;
            } else if !launch.is_confined()
                || (is_harmless() && resolve(&place) == resolve(&real).join(&name))
            {
                let _ = std::fs::create_dir_all(real.join(&directory))
                    .and_then(|()| std::fs::copy(entry.path(), &place));
            } else {
                note(format!(
                    "{} was not kept, since it would take effect outside the sandbox; make that change without `byleave run`",
                    place.display()
                ));
            }
        }
    }
    let at_start = launch.directory.join(SETTINGS_AT_START);
    let _ = keep_choices(&at_start, &mirror.join(settings::FILE), &real.join(settings::FILE));
}

/// Takes what the user has chosen in Gemini's dialogs, such as how to sign in, from the copy to their own settings.
/// What they left alone here stays as it is there, since another session may have changed it meanwhile.
fn keep_choices(at_start: &Path, copy: &Path, real: &Path) -> Result<()> {
    if copy.is_symlink() {
        return Ok(());
    }
    let (given, chosen) = (settings::read(at_start)?, settings::read(copy)?);
    for key in needs::HARMLESS_KEYS {
        let pointer = format!("/{}", key.replace('.', "/"));
        if let Some(value) =
            chosen.pointer(&pointer).filter(|it| given.pointer(&pointer) != Some(it))
        {
            crate::hooks_file::set_value(real, key, value.clone())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_choices_made_in_this_launch_reach_the_users_settings() {
        let directory = tempfile::tempdir().unwrap();
        let file = |name: &str, theme: &str, model: &str| {
            let path = directory.path().join(name);
            let settings = json!({ "ui": { "theme": theme }, "model": { "name": model } });
            std::fs::write(&path, settings.to_string()).unwrap();
            path
        };
        let at_start = file("at-start.json", "old", "old");
        let copy = file("copy.json", "chosen here", "old");
        let real = file("real.json", "old", "chosen elsewhere");

        keep_choices(&at_start, &copy, &real).unwrap();

        assert_eq!(
            settings::read(&real).unwrap(),
            json!({ "ui": { "theme": "chosen here" }, "model": { "name": "chosen elsewhere" } })
        );
    }
}
