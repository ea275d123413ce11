//! Starts Copilot with byleave's hooks, as a plugin that lasts for one launch.

use super::{rules, settings};
use crate::arguments::OUT_OF_REACH;
use crate::launch::{Launch, TRIAL, briefly};
use byleave_core::text::{quote, quote_all};
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};

const ALLOW_ALL: &str = "COPILOT_ALLOW_ALL";

pub fn prepare(launch: &mut Launch) -> Result<()> {
    take_over_flags(launch)?;
    // The trial does not see these files, since it trusts no project. Copilot reads Claude Code's too. The same
    // setting in the user's own file leaves a plugin's hooks on.
    for directory in [".github/copilot", ".claude"] {
        for file in settings::projects_files(&launch.project, directory) {
            settings::check_allows_hooks(&file)?;
        }
    }
    prove_hooks_load(launch)?;
    if launch.is_confined() && !super::needs::has_sign_in(launch) {
        launch.notes.push(super::needs::NO_SIGN_IN.into());
    }
    let plugin = write_plugin(launch, "plugin", &settings::hooks(&launch.hook)?)?;
    // Each hook sees what the earlier ones have made of a call, and the last plugin in a flag comes last of all.
    let users = launch.arguments.take_values(&["--plugin-dir"]);
    let mut flags: Vec<String> = users.iter().map(|path| format!("--plugin-dir={path}")).collect();
    // No hook can answer Copilot's question about reading outside the project, so it would ask a second time. It goes
    // on asking about any change or connection that the hook has not allowed.
    flags.extend([plugin, "--allow-all-paths".into(), "--no-sandbox".into()]);
    add_flags(launch, &flags);
    Ok(())
}

pub fn add_flags(launch: &mut Launch, flags: &[String]) {
    if launch.arguments.has(&["--acp"]) {
        // In an editor's command, the first words may be for a program such as `npx`.
        launch.arguments.append(flags);
    } else {
        // These flags are not taken after a subcommand.
        launch.arguments.prepend(flags);
    }
}

fn take_over_flags(launch: &mut Launch) -> Result<()> {
    let elsewhere = [
        "--cloud",
        "--connect",
        "--server",
        "--headless",
        "--ui-server",
        "--ahp-host",
        "--environment-host",
        "--sandbox",
    ];
    launch.arguments.refuse(&elsewhere, OUT_OF_REACH)?;
    launch.arguments.refuse_subcommands(&["app"], OUT_OF_REACH)?;
    if !launch.arguments.take_values(&["-C", "--config-dir"]).is_empty() {
        return Err(Failure::new(
            "-C and --config-dir bring in settings that could turn the hooks off",
        )
        .hint(format!("start byleave in that directory, or set {}", settings::HOME_VARIABLE)));
    }
    launch.arguments.take_flags(&["--allow-all-paths", "--no-sandbox"]);
    launch.leave_out_flags(&[
        "--yolo",
        "--allow-all",
        "--allow-all-tools",
        "--allow-all-urls",
        "--assisted-approval",
    ]);
    if byleave_host::caller::variable(ALLOW_ALL).is_some() {
        launch.env.push((ALLOW_ALL.into(), "false".into()));
        launch.leave_out(ALLOW_ALL);
    }
    launch.add_dirs.extend(launch.arguments.lists(&["--add-dir"]).into_iter().map(Into::into));
    rules::add_flags(&mut launch.rules, &launch.arguments);
    Ok(())
}

/// Returns the flag that loads the plugin.
fn write_plugin(launch: &Launch, name: &str, hooks: &Value) -> Result<String> {
    let directory = launch.directory.join(name);
    std::fs::create_dir(&directory).doing("write Copilot's plugin")?;
    let manifest = json!({ "name": "byleave", "hooks": "hooks.json" });
    launch.write(&format!("{name}/plugin.json"), manifest.to_string())?;
    launch.write(&format!("{name}/hooks.json"), hooks.to_string())?;
    Ok(format!("--plugin-dir={}", directory.display()))
}

/// Gives Copilot a prompt that a hook answers in place of a model.
pub fn prove_hooks_load(launch: &Launch) -> Result<()> {
    let marker = launch.directory.join(TRIAL).join("loaded");
    let touch = quote_all([crate::shell::touch(), marker.to_string_lossy().into()]);
    let answer = json!({ "handled": true, "responseContent": "loaded" });
    let line = format!("{touch}; echo {}", quote(&answer.to_string()));
    let hooks = settings::hooks_running(&[("UserPromptSubmit", line)]);
    // In a home of its own, the trial leaves no session in the user's history and starts none of their servers.
    let home = launch.directory.join(TRIAL).join("home");
    std::fs::create_dir(&home).doing("make a home for the trial of Copilot's hooks")?;
    let output = briefly(&launch.program_to_try_bare)
        .arg(write_plugin(launch, "trial-plugin", &hooks)?)
        .args(["--silent", "--no-custom-instructions", "--prompt=trial"])
        .env(settings::HOME_VARIABLE, home)
        .env_remove(ALLOW_ALL)
        // Offline it needs a provider instead of a sign-in. Without the hook, it fails on the key and calls nothing.
        .envs([
            ("COPILOT_OFFLINE", "true"),
            ("COPILOT_MODEL", "none"),
            ("COPILOT_PROVIDER_TYPE", "openai"),
            ("COPILOT_PROVIDER_BASE_URL", "http://127.0.0.1:0"),
            ("COPILOT_PROVIDER_API_KEY_COMMAND", "false"),
        ])
        .current_dir(&launch.project.started_in)
        .output()
        .doing("try Copilot's hooks")?;
    if marker.exists() {
        return Ok(());
    }
    let said = byleave_core::text::shorten(String::from_utf8_lossy(&output.stderr).trim(), 1000);
    let cause = format!("Copilot does not load hooks, so nothing would be gated. {said}");
    Err(Failure::new(cause.trim_end()).hint(format!(
        "check that `copilot` starts by itself, and that {} does not set `allowManagedHooksOnly`",
        settings::MANAGED_FILE
    )))
}
