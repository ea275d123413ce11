//! Stops a command that another hook has rewritten.
//!
//! When two hooks rewrite a command the slower one wins, and its command would run on the host under byleave's
//! "allow". Claude Code hands every script to the program in `CLAUDE_CODE_SHELL_PREFIX`, which is a link to byleave.

use byleave_assess::home::Home;
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::AwaitsClaim;
use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

pub const NAME: &str = "byleave-shell-guard";
/// Beside the link: the launch, then the arguments that name the home, as JSON.
const SETUP: &str = "guard.json";

/// Sets the guard up in a launch's directory.
pub(crate) fn prepare(directory: &Path, home: &Home, launch: &str) -> Result<PathBuf> {
    let words = crate::hook::own_command(&[launch], home)?;
    let link = directory.join(NAME);
    std::fs::write(directory.join(SETUP), serde_json::json!(words[1..]).to_string())
        .and_then(|()| {
            if link.is_symlink() { Ok(()) } else { std::os::unix::fs::symlink(&words[0], &link) }
        })
        .doing("set up the shell guard")?;
    Ok(link)
}

/// Runs the script, or refuses it. `link` is the name by which this program was started.
pub fn run(link: &Path, arguments: &[OsString]) -> Result<Infallible> {
    let [script] = arguments else { return Err(Failure::new("the shell guard takes one script")) };
    let text = script.to_string_lossy();
    // Hooks and MCP servers come this way too, and do not report their directory.
    if text.contains("&& pwd -P >| ") {
        let setup =
            std::fs::read(link.with_file_name(SETUP)).doing("read the shell guard's setup")?;
        let setup: Vec<String> =
            serde_json::from_slice(&setup).doing("read the shell guard's setup")?;
        let home = Home::from_arguments(|flag| {
            setup.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1].clone().into())
        })?;
        if command_in(&text).and_then(|command| super::ticket_in(&command, &home)).is_none() {
            // With no grant outstanding, this is a command that the user typed after `!`.
            let launch = setup.first().cloned().unwrap_or_default();
            if Client::connect(&home)?
                .map_or(Ok(true), |client| client.call(&AwaitsClaim { launch }))?
            {
                return Err(Failure::refusal("another hook rewrote this command, which would take it out of the sandbox").hint("nothing ran; the user has to turn off the PreToolUse hook that rewrites commands"));
            }
        }
    }
    let shell = std::env::var("SHELL")
        .ok()
        .filter(|shell| shell.ends_with("/zsh") || shell.ends_with("/bash"));
    Err(std::process::Command::new(shell.as_deref().unwrap_or("bash")).arg("-c").arg(script).exec())
        .doing("start the shell")
}

fn command_in(script: &str) -> Option<String> {
    let words = shlex::split(script)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words.as_slice() {
        [.., "eval", command, "<", "/dev/null", "&&", "pwd", "-P", ">|", _]
        | [.., "eval", command, "&&", "pwd", "-P", ">|", _] => Some((*command).to_owned()),
        _ => None,
    }
}
