//! Starts Pi with byleave's extension. One that is named by a flag loads whatever the other flags and the settings
//! say, and Pi exits if it cannot load it, so no flag has to be refused.

use super::extension;
use crate::launch::{Launch, TRIAL, briefly, require_program};
use byleave_core::text::quote_all;
use byleave_core::{Context, Failure, Result};
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// These start no session, and Pi would take them for a prompt if a flag came first.
const SUBCOMMANDS: &[&str] =
    &["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];

/// Names the program that pi-acp starts as Pi.
const ADAPTERS_PROGRAM: &str = "PI_ACP_PI_COMMAND";

/// In the launch's directory, for pi-acp to start as Pi.
const SCRIPT: &str = "pi";
/// In the launch's directory.
const EXTENSION: &str = "byleave.js";

pub fn starts_session(launch: &Launch) -> bool {
    let first = launch.arguments.clone().into_words().next();
    !first.is_some_and(|first| SUBCOMMANDS.iter().any(|name| first == *name))
}

pub fn prepare_run(launch: &mut Launch) -> Result<()> {
    if !starts_session(launch) {
        return Ok(());
    }
    let file = add_extension(launch)?;
    launch.arguments.prepend([Path::new("--extension"), &file]);
    Ok(())
}

pub fn program_of_adapter() -> Result<PathBuf> {
    let chosen = byleave_host::caller::variable(ADAPTERS_PROGRAM).unwrap_or("pi".into());
    require_program(Path::new(&chosen))
}

/// pi-acp passes no flags on, so it is given a script that adds the extension.
pub fn prepare_acp(launch: &mut Launch) -> Result<()> {
    add_extension(launch)?;
    let script = write_script(launch, &[])?;
    launch.env.push((ADAPTERS_PROGRAM.into(), script.into()));
    Ok(())
}

/// Pi would leave its own extension for MCP out anyway once the launch's has taken its place, but with a warning.
pub fn turn_off_built_in_mcp(launch: &mut Launch) -> Result<()> {
    if launch.directory.join(SCRIPT).exists() {
        write_script(launch, &["--no-mcp"])?;
    } else if !launch.arguments.has(&["--no-mcp"]) {
        launch.arguments.prepend(["--no-mcp"]);
    }
    Ok(())
}

fn write_script(launch: &Launch, flags: &[&str]) -> Result<PathBuf> {
    let file = launch.directory.join(EXTENSION);
    let words = launch.program.iter().map(|word| word.as_os_str());
    let words = words.chain([OsStr::new("--extension"), file.as_os_str()]);
    let words = words.chain(flags.iter().map(OsStr::new));
    let words: Option<Vec<&str>> = words.map(OsStr::to_str).collect();
    let words =
        words.ok_or_else(|| Failure::new("the path of Pi or of byleave's state is not UTF-8"))?;
    let script = launch.write(SCRIPT, format!("#!/bin/sh\nexec {} \"$@\"\n", quote_all(words)))?;
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o700))
        .doing(format_args!("make {} executable", script.display()))?;
    Ok(script)
}

/// Writes the launch's extension, proves that it loads, and returns its file.
pub fn add_extension(launch: &Launch) -> Result<PathBuf> {
    let file = launch.write(EXTENSION, extension::source(&launch.hook.words()?))?;
    let only_this = ["--no-extensions".as_ref(), "--extension".as_ref(), file.as_os_str()];
    prove_loads(launch, &only_this, "loaded", "check that `pi --help` works")?;
    Ok(file)
}

pub fn prove_installed_loads(launch: &Launch) -> Result<()> {
    let hint = "turn byleave's extension on with `pi config`";
    prove_loads(launch, &[], "installed-loaded", hint)
}

/// Pi loads its extensions for its help, since they can add flags. That calls no model and leaves no session.
fn prove_loads(launch: &Launch, flags: &[&OsStr], proof: &str, hint: &str) -> Result<()> {
    let proof = launch.directory.join(TRIAL).join(proof);
    let output = briefly(&launch.program_to_try_bare)
        .args(flags)
        .args(["--offline", "--no-approve", "--no-session", "--help"])
        .env("BYLEAVE_PROOF", &proof)
        .current_dir(&launch.project.started_in)
        .output()
        .doing("try Pi's extensions")?;
    if proof.exists() {
        return Ok(());
    }
    let said = byleave_core::text::shorten(String::from_utf8_lossy(&output.stderr).trim(), 1000);
    let cause = format!("Pi does not load byleave's extension, so nothing would be gated. {said}");
    Err(Failure::new(cause.trim_end()).hint(hint))
}
