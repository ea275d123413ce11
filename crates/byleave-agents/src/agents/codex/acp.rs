//! Stands between codex-acp and Codex, to give Codex the launch's flags.

use crate::launch::{Launch, find_program};
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The name of the link to byleave that codex-acp is given as Codex.
pub const STAND_IN: &str = "byleave-codex";
/// Beside the link: the real Codex and the flags for it, as JSON.
const SETUP: &str = "codex.json";

/// The Codex that codex-acp would run.
pub fn codex_of(adapter: &Path) -> Result<PathBuf> {
    let bundled = || {
        find_program(adapter)?
            .canonicalize()
            .ok()?
            .ancestors()
            .map(|above| above.join("node_modules/@openai/codex/bin/codex.js"))
            .find(|codex| codex.exists())
    };
    let chosen = byleave_host::caller::variable("CODEX_PATH")
        .map(PathBuf::from)
        .or_else(bundled)
        .unwrap_or_else(|| "codex".into());
    find_program(&chosen).ok_or_else(|| {
        Failure::new("cannot find the Codex that codex-acp runs").hint("set CODEX_PATH")
    })
}

pub fn prepare(launch: &mut Launch) -> Result<()> {
    let flags = super::launch::gate_flags(launch)?.into_iter().map(OsText::from);
    let words: Vec<OsText> =
        launch.program.iter().cloned().map(OsText::from).chain(flags).collect();
    launch.write(SETUP, json!(words).to_string())?;
    let link = launch.stand_in(STAND_IN)?;
    launch.env.push(("CODEX_PATH".into(), link.into()));
    Ok(())
}

/// Whether this launch is an editor's, in which Codex gets its flags from the stand-in.
pub fn is_prepared(launch: &Launch) -> bool {
    launch.directory.join(SETUP).exists()
}

pub fn add_flags(launch: &Launch, flags: &[String]) -> Result<()> {
    let mut words = read_setup(&launch.directory.join(SETUP))?;
    words.extend(flags.iter().cloned().map(OsText::from));
    launch.write(SETUP, json!(words).to_string()).map(drop)
}

fn read_setup(file: &Path) -> Result<Vec<OsText>> {
    let doing = "read the setup of Codex's stand-in";
    serde_json::from_slice(&std::fs::read(file).doing(doing)?).doing(doing)
}

/// Runs Codex with the hooks, and keeps its own protections on in each turn, whichever mode codex-acp is in.
pub fn run(link: &Path, arguments: &[OsString]) -> Result<u8> {
    let words = read_setup(&link.with_file_name(SETUP))?;
    let (codex, flags) = words
        .split_first()
        .ok_or_else(|| Failure::new("the setup of Codex's stand-in is empty"))?;
    let mut child = Command::new(codex.path())
        .args(arguments)
        .args(flags.iter().map(|flag| flag.as_os_str()))
        .stdin(Stdio::piped())
        .spawn()
        .doing("start Codex")?;
    let mut input = child.stdin.take().ok_or_else(|| Failure::new("Codex has no input"))?;
    let restrain = |line: String| match serde_json::from_str::<Value>(&line) {
        Ok(mut message) if message["method"] == "turn/start" && message["params"].is_object() => {
            let params = &mut message["params"];
            params["approvalPolicy"] = "on-request".into();
            params["approvalsReviewer"] = "user".into();
            params["sandboxPolicy"] = json!({ "type": "readOnly" });
            // Codex rejects a permission profile beside a sandbox policy.
            if let Some(params) = params.as_object_mut() {
                params.remove("permissions");
            }
            message.to_string()
        }
        _ => line,
    };
    std::thread::spawn(move || {
        for line in std::io::stdin().lock().lines().map_while(Result::ok) {
            if input.write_all(format!("{}\n", restrain(line)).as_bytes()).is_err() {
                break;
            }
        }
    });
    Ok(child
        .wait()
        .doing("wait for Codex")?
        .code()
        .and_then(|code| code.try_into().ok())
        .unwrap_or(125))
}
