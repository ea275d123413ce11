//! byleave's plugin, and the shell that it gives to OpenCode 2.

use crate::hook_script;
use byleave_core::{Context, Result};
use std::os::unix::process::CommandExt;

/// Holds the wrapper, where byleave has been started in place of a shell.
const WRAPPER_VARIABLE: &str = "BYLEAVE_WRAPPER";

/// The plugin's text, given the words of its hook.
pub fn source(words: &[String]) -> String {
    hook_script::with_words(include_str!("plugin.js"), words)
}

/// Runs the wrapper, and not the command that OpenCode has passed after `-c`.
pub fn run_as_shell(arguments: &[std::ffi::OsString]) -> Option<Result<u8>> {
    if arguments.get(1)? != "-c" {
        return None;
    }
    let wrapper = byleave_host::caller::variable(WRAPPER_VARIABLE)?;
    let mut shell = std::process::Command::new("/bin/sh");
    Some(
        Err(shell.arg("-c").arg(wrapper).env_remove(WRAPPER_VARIABLE).exec())
            .doing("start the shell"),
    )
}
