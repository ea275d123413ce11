//! The shell in which Claude Code runs a command, and the script that it puts around one.

use crate::shell::{in_variable, parents_command_line, system_program};
use byleave_core::text::quote;
use byleave_host::caller;
use byleave_supervisor::adapters::ShellSetup;
use std::path::PathBuf;

/// In Claude Code's directory. In a sandbox it has the launch's, since one on the host would run what is in them.
pub const SNAPSHOTS: &str = "shell-snapshots";

/// Claude Code turns these off after it has loaded the user's options.
const PLAIN_GLOBS: &str = "{ shopt -u extglob failglob || setopt no_extended_glob no_bare_glob_qual \
    no_equals; } >/dev/null 2>&1";

/// The shell that Claude Code chooses.
pub fn program() -> PathBuf {
    in_variable("CLAUDE_CODE_SHELL")
        .or_else(|| in_variable("SHELL"))
        .or_else(|| system_program("zsh"))
        .or_else(|| system_program("bash"))
        .unwrap_or_else(|| "/bin/bash".into())
}

/// The command of a tool's script.
pub fn command_in(script: &str) -> Option<String> {
    let words = shlex::split(script)?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words.as_slice() {
        [.., "eval", command, "<", "/dev/null", "&&", "pwd", "-P", ">|", _]
        | [.., "eval", command, "&&", "pwd", "-P", ">|", _] => Some((*command).to_owned()),
        _ => None,
    }
}

/// The snapshot that the calling shell has loaded. It has the user's aliases, functions and options, and leads `grep`,
/// `find` and `rg` to the versions inside Claude Code's own program.
pub fn setup() -> Option<ShellSetup> {
    let script = parents_command_line()?.into_iter().find(|word| word.starts_with("source "))?;
    let mut snapshot = PathBuf::from(shlex::Shlex::new(&script).nth(1)?);
    let mut snapshots =
        super::settings::directory(&byleave_host::home::user_home().ok()?).join(SNAPSHOTS);
    if let Some(confined) = caller::confined() {
        snapshots = confined.launch_directory.join(SNAPSHOTS);
        snapshot = snapshots.join(snapshot.file_name()?);
    }
    let snapshot = snapshot.canonicalize().ok()?;
    if snapshot.parent()? != snapshots.canonicalize().ok()? {
        return None;
    }
    let script = format!("source {} 2>/dev/null; {PLAIN_GLOBS}", quote(snapshot.to_str()?));
    let program = caller::claimed_variable("CLAUDE_CODE_EXECPATH")
        .and_then(|program| PathBuf::from(program).canonicalize().ok())
        .filter(|program| program.is_file());
    Some(ShellSetup { script, files: [snapshot].into_iter().chain(program).collect() })
}
