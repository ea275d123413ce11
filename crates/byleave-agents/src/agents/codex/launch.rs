//! Starts Codex with byleave's hooks, for one launch.

use super::{listing, rules, settings};
use crate::arguments::OUT_OF_REACH;
use crate::launch::Launch;
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};

const PROTECTIONS: &[&str] = &[
    // Codex's own sandbox stays on and read-only underneath, in case a hook is lost.
    "sandbox_mode=\"read-only\"",
    "approval_policy=\"on-request\"",
    "approvals_reviewer=\"user\"",
    // Told of that sandbox, the model would ask to leave it for every write.
    "include_permissions_instructions=false",
    // Hosted search fires no hook.
    "web_search=\"disabled\"",
];

pub fn prepare_run(launch: &mut Launch) -> Result<()> {
    take_over_flags(launch)?;
    if !launch.arguments.has(&["exec", "e", "review", "app-server", "--no-daemon"]) {
        launch.arguments.prepend(["--no-daemon"]);
    }
    let flags = gate_flags(launch)?;
    launch.arguments.append(flags);
    Ok(())
}

fn take_over_flags(launch: &mut Launch) -> Result<()> {
    launch.arguments.refuse(&["--remote", "--cloud"], OUT_OF_REACH)?;
    launch.arguments.refuse_subcommands(&["agents", "cloud", "remote-control"], OUT_OF_REACH)?;
    launch.leave_out_flags(&[
        "--dangerously-bypass-approvals-and-sandbox",
        "--yolo",
        "--full-auto",
        "--approve-for-me",
        "--search",
        "--ignore-rules",
    ]);
    for names in [["--sandbox", "-s"], ["--ask-for-approval", "-a"]] {
        for value in launch.arguments.take_values(&names) {
            launch.leave_out(format_args!("{} {value}", names[0]));
        }
    }
    let arguments = &mut launch.arguments;
    launch.add_dirs.extend(arguments.take_values(&["--add-dir"]).into_iter().map(Into::into));
    let is_about_hooks = |setting: &String| {
        setting
            .split('=')
            .next()
            .is_some_and(|key| key.split('.').any(|part| part.trim().ends_with("hooks")))
    };
    match arguments.values(&["--config", "-c", "--disable"]).into_iter().find(is_about_hooks) {
        Some(setting) => {
            Err(Failure::new(format!("`{setting}` would replace or turn off byleave's hooks"))
                .hint("leave it out; hooks of your own can go in Codex's hooks.json"))
        }
        None => Ok(()),
    }
}

pub fn inline_toml(value: &Value) -> Result<String> {
    Ok(toml::Value::try_from(value).doing("write Codex's settings")?.to_string())
}

/// The flags that add the launch's hooks and trust them. It fails unless Codex lists each of them.
pub fn hook_flags(launch: &Launch) -> Result<Vec<String>> {
    let groups = settings::handlers(&launch.hook)?
        .into_iter()
        .map(|(event, handler)| (event.to_owned(), json!([{ "hooks": [handler] }])));
    let hooks = format!("hooks={}", inline_toml(&Value::Object(groups.collect()))?);
    let mut flags = vec!["--enable".into(), "hooks".into(), "-c".into(), hooks];
    let listed = listing::ours(
        &launch.program_to_try_bare,
        &flags,
        &launch.hook.words()?,
        &launch.project.started_in,
    )?;
    if listed.len() != settings::EVENTS.len() {
        return Err(Failure::new("Codex does not load hooks, so nothing would be gated").hint(
            "update Codex, or ask whoever manages its requirements.toml to allow your hooks",
        ));
    }
    let state = listed
        .into_iter()
        .map(|hook| (hook.key, json!({ "trusted_hash": hook.hash, "enabled": true })));
    flags.extend([
        "-c".into(),
        format!("hooks.state={}", inline_toml(&Value::Object(state.collect()))?),
    ]);
    Ok(flags)
}

/// All the flags that put Codex under the gate.
pub fn gate_flags(launch: &mut Launch) -> Result<Vec<String>> {
    let mut flags = hook_flags(launch)?;
    flags.extend(PROTECTIONS.iter().flat_map(|setting| ["-c".into(), (*setting).into()]));
    if let Some(file) = rules::allow_wrappers(&launch.hook.home, &launch.project.home)? {
        launch.notes.push(format!(
            "wrote {}, which lets Codex hand commands to byleave; `byleave uninstall codex` removes it",
            file.display()
        ));
    }
    Ok(flags)
}
