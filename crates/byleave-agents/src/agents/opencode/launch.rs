//! Starts OpenCode with byleave's plugin.

use super::{permissions, plugin};
use crate::arguments::OUT_OF_REACH;
use crate::launch::{Launch, TRIAL, briefly};
use byleave_core::{Context, Failure, Result};
use serde_json::{Map, Value, json};

pub const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
const PERMISSION: &str = "OPENCODE_PERMISSION";
/// Without this, version 2 works in a shared background service, which has none of a launch's environment.
const STANDALONE: &str = "--standalone";
/// Version 2 says this if its plugins take five seconds to load, as they can on a busy machine. It is then tried again.
const TOO_SLOW: &str = "did not finish activating";
const MAX_TRIALS: usize = 4;

pub fn is_first_version(launch: &Launch) -> bool {
    launch.version().is_some_and(|version| version[0] < 2)
}

pub fn prepare_run(launch: &mut Launch) -> Result<()> {
    if !is_first_version(launch) {
        launch.arguments.take_flags(&[STANDALONE]);
        // What is left of it has a value, which could be "false".
        launch.arguments.refuse(&[STANDALONE, "--no-standalone"], OUT_OF_REACH)?;
        launch.arguments.append([STANDALONE]);
    }
    prepare(launch)
}

/// Enough for an editor, since `acp` always starts a server of its own.
pub fn prepare(launch: &mut Launch) -> Result<()> {
    launch.arguments.refuse(&["--pure"], "turns plugins off")?;
    launch.arguments.refuse(&["--attach", "--server"], OUT_OF_REACH)?;
    launch.arguments.refuse_subcommands(&["attach", "service"], OUT_OF_REACH)?;
    add_plugin(launch)
}

pub fn object_in(variable: &str) -> Result<Map<String, Value>> {
    match byleave_host::caller::text_variable(variable).filter(|text| !text.is_empty()) {
        Some(text) => jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .doing(format_args!("read {variable}")),
        None => Ok(Map::new()),
    }
}

/// Adds the plugin, and proves that it loads, since OpenCode skips one that does not.
pub fn add_plugin(launch: &mut Launch) -> Result<()> {
    let directory = launch.directory.join("plugin");
    std::fs::create_dir(&directory).doing("write OpenCode's plugin")?;
    let file = launch.write("plugin/index.js", plugin::source(&launch.hook.words()?))?;
    let (key, entry, trial): (_, _, &[&str]) = if is_first_version(launch) {
        let url = url::Url::from_file_path(file)
            .map_err(|()| Failure::new("byleave's state is not at an absolute path"))?;
        let users = json!({ "permission": object_in(PERMISSION)? });
        permissions::add_settings(&mut launch.rules, &users, PERMISSION, &launch.project.home);
        // Only the plugin lifts this.
        launch.env.push((PERMISSION.into(), r#"{"*":"deny"}"#.into()));
        ("plugin", url.to_string(), &["debug", "config"])
    } else {
        ("plugins", directory.to_string_lossy().into(), &["debug", "agents", STANDALONE])
    };
    let mut config = object_in(CONFIG)?;
    config
        .entry(key)
        .or_insert(json!([]))
        .as_array_mut()
        .ok_or_else(|| Failure::new(format!("`{key}` in {CONFIG} is not a list")))?
        .push(entry.into());
    launch.env.push((CONFIG.into(), json!(config).to_string().into()));
    prove_loaded(launch, trial)
}

fn prove_loaded(launch: &mut Launch, trial: &[&str]) -> Result<()> {
    let proof = launch.directory.join(TRIAL).join("proof.json");
    let mut command = briefly(&launch.program_to_try);
    command
        .args(trial)
        .envs(launch.env.clone())
        // With no rules of byleave's here, the plugin reports the user's own.
        .env(PERMISSION, "{}")
        .env("BYLEAVE_PROOF", &proof)
        .current_dir(&launch.project.started_in);
    if launch.is_confined() {
        // Nobody is asked about a trial's connections, and it would try a refused one for minutes.
        command.env("npm_config_offline", "true");
    }
    let mut said = String::new();
    for _ in 0..MAX_TRIALS {
        let output = command.output().doing("try OpenCode's plugins")?;
        said = String::from_utf8_lossy(&output.stderr).into_owned();
        if proof.exists() || !said.contains(TOO_SLOW) {
            break;
        }
    }
    let Some(reported) = crate::settings::read_json(&proof)? else {
        let cause = format!(
            "OpenCode does not load byleave's plugin, so nothing would be gated. {}",
            said.trim()
        );
        return Err(Failure::new(cause.trim_end()).hint(format!(
            "check that `opencode {}` works, that OPENCODE_PURE is not set, and that no setting turns plugins off",
            trial.join(" ")
        )));
    };
    permissions::add_reported(&mut launch.rules, &reported, &launch.project.home);
    Ok(())
}
