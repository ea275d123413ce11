//! Stops a command that has not passed the gate.
//!
//! When two hooks rewrite a command the slower one wins, and its command would run on the host under byleave's
//! "allow". With no hooks at all, every command would. Claude Code hands each script to the program in
//! `CLAUDE_CODE_SHELL_PREFIX`, which is a link to byleave.

use super::{probe, refusal, servers, settings, shell, wrapper};
use crate::hook_command::Hook;
use crate::launch::{Launch, stop_agent};
use crate::payload::Payload;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::os::confinement::is_beside_agent;
use byleave_protocol::Client;
use byleave_protocol::agent_socket::{self, Wish};
use byleave_protocol::call::AwaitsClaim;
use serde_json::Value;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

/// In the launch's directory.
const SETUP: &str = "guard.json";
/// The file that appears in the launch's directory once a hook has run.
const HOOK_HAS_RUN: &str = "hook-has-run";

#[derive(serde::Serialize, serde::Deserialize)]
struct Setup {
    hook: Vec<String>,
    /// What the probe is run with.
    program: Vec<OsText>,
    settings: Value,
}

impl Setup {
    fn read(directory: &Path) -> Result<Self> {
        let doing = "read the shell guard's setup";
        serde_json::from_slice(&std::fs::read(directory.join(SETUP)).doing(doing)?).doing(doing)
    }

    fn hook(&self) -> Result<Hook> {
        Hook::from_arguments(settings::NAME, &Vec::from_iter(self.hook.iter().map(OsString::from)))
    }

    /// Stops the agent unless Claude Code would still load the hooks.
    fn probe_again(&self, directory: &Path) -> Result<()> {
        let program: Vec<OsString> =
            self.program.iter().map(|word| word.as_os_str().into()).collect();
        let proof = probe::run(&program, &self.settings, directory);
        proof.map(drop).inspect_err(|why| stop_agent(directory, why))
    }
}

pub fn prepare(launch: &Launch, users: &Value) -> Result<()> {
    let setup = Setup {
        hook: launch.hook.words()?,
        program: launch.program_to_try_bare.iter().cloned().map(OsText::from).collect(),
        settings: users.clone(),
    };
    launch.write(SETUP, serde_json::to_vec(&setup).doing("write the shell guard's setup")?)?;
    launch.stand_in(settings::GUARD).map(drop)
}

/// Claude Code applies a change to its managed settings at once, and tells the hooks first.
pub fn observe(payload: &Payload, hook: &Hook) -> Result<()> {
    let Some(directory) = hook.launch_directory() else { return Ok(()) };
    match (payload.hook_event_name.as_str(), payload.source.as_deref()) {
        ("SessionStart" | "UserPromptSubmit", _) => {
            std::fs::write(directory.join(HOOK_HAS_RUN), "").doing("note that the hook has run")
        }
        ("ConfigChange", Some("policy_settings")) => {
            Setup::read(&directory)?.probe_again(&directory)
        }
        _ => Ok(()),
    }
}

/// `None` for the scripts of hooks and MCP servers, which come this way too and do not report their directory.
fn command_of(script: &str) -> Option<String> {
    script.contains("&& pwd -P >| ").then(|| shell::command_in(script).unwrap_or_default())
}

/// What [`run`] would start, if these are the guard's arguments for a wrapper.
pub fn shell_for_wrapper(arguments: &[OsString], hook: &Hook) -> Option<PathBuf> {
    let [link, script] = arguments else { return None };
    if *link != hook.launch_directory()?.join(settings::GUARD) {
        return None;
    }
    wrapper::ticket_in(&command_of(script.to_str()?)?, &hook.home).map(|_| shell::program())
}

/// Runs the script, or refuses it. `link` is the name by which this program was started.
pub fn run(link: &Path, arguments: &[OsString]) -> Result<u8> {
    let [script] = arguments else { return Err(Failure::new("the shell guard takes one script")) };
    let text = script.to_string_lossy();
    let directory = link.parent().unwrap_or(link);
    if let Some(command) = command_of(&text) {
        let is_wrapper =
            wrapper::ticket_in(&command, &Setup::read(directory)?.hook()?.home).is_some();
        if !is_wrapper && is_beside_agent() {
            agent_socket::ask(Wish::CheckCommand(command), &[])?;
            return run_typed(script);
        } else if !is_wrapper {
            check(&command, directory)?;
        }
    } else if let Some([program, arguments @ ..]) =
        servers::replacement_for(&text, directory)?.as_deref()
    {
        return Err(std::process::Command::new(program).args(arguments).exec())
            .doing("start the MCP server");
    }
    Err(std::process::Command::new(shell::program()).arg("-c").arg(script).exec())
        .doing("start the shell")
}

/// Runs what the user has typed after `!` in the agent's sandbox, and says so if it fails.
fn run_typed(script: &OsString) -> Result<u8> {
    let status = std::process::Command::new(shell::program()).arg("-c").arg(script).status();
    let status = status.doing("start the shell")?;
    if !status.success() {
        byleave_host::terminal::note(crate::briefing::TYPED_COMMANDS);
    }
    Ok(crate::shell::status_of(status))
}

/// Lets through a command that the user has typed after `!`.
pub fn check(command: &str, directory: &Path) -> Result<()> {
    let setup = Setup::read(directory)?;
    let hook = setup.hook()?;
    if let Some(reason) = refusal::take_reason(command, directory) {
        return Err(Failure::refusal(reason));
    }
    let launch = hook.launch.unwrap_or_default();
    if !crate::shell::calling_agent_was_given(&launch) {
        return Err(Failure::refusal(
            "this Claude Code was started below `byleave run`, and no hook has gated its command",
        )
        .hint("nothing ran; `byleave install claude` gates such agents too"));
    }
    let awaits_claim = match Client::connect(&hook.home)? {
        Some(client) => client.call(&AwaitsClaim { launch: launch.into() })?,
        None => true,
    };
    if awaits_claim || refusal::is_undelivered(directory) {
        return Err(Failure::refusal(
            "another hook rewrote this command, which would take it out of the sandbox",
        )
        .hint("nothing ran; the user has to turn off the PreToolUse hook that rewrites commands"));
    }
    if !directory.join(HOOK_HAS_RUN).exists() {
        let why = Failure::new("Claude Code has not loaded byleave's hooks")
            .hint("look for a flag or a setting that turns hooks off");
        stop_agent(directory, &why);
        return Err(why);
    }
    // The model's commands would look the same if the hooks had been lost since.
    setup.probe_again(directory)
}
