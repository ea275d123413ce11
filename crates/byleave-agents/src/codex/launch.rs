//! Starts Codex with byleave's hooks, for one launch.

use crate::hook::Hook;
use crate::launch::{Arguments, Launcher, timeout_of};
use byleave_core::text::quote_all;
use byleave_core::{Doing, Failure, Result};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

pub(crate) const EVENTS: &[&str] = &[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "Interrupt",
    "SessionEnd",
];

/// Codex's own sandbox stays on and read-only underneath, in case a hook is lost. Hosted search fires no hook.
const PROTECTIONS: &[&str] = &[
    "sandbox_mode=\"read-only\"",
    "approval_policy=\"on-request\"",
    "approvals_reviewer=\"user\"",
    "web_search=\"disabled\"",
];

pub(crate) fn handler(hook: &Hook, event: &str) -> Result<Value> {
    let mut handler = json!({ "type": "command", "command": quote_all(hook.words()?), "timeout": timeout_of(event) });
    if event == "PreToolUse" {
        handler["onFailure"] = "block".into();
    }
    Ok(handler)
}

pub(crate) fn take_over(launcher: &mut Launcher) -> Result<()> {
    let arguments = &mut launcher.arguments;
    arguments.refuse(&["--remote", "--cloud"], "moves the session out of byleave's reach")?;
    launcher.dropped.extend(arguments.take_flags(&[
        "--dangerously-bypass-approvals-and-sandbox",
        "--yolo",
        "--full-auto",
        "--approve-for-me",
        "--search",
        "--ignore-rules",
    ]));
    launcher.dropped.extend(
        arguments.take_values(&["--sandbox", "-s"]).iter().map(|mode| format!("--sandbox {mode}")),
    );
    launcher.dropped.extend(
        arguments
            .take_values(&["--ask-for-approval", "-a"])
            .iter()
            .map(|policy| format!("--ask-for-approval {policy}")),
    );
    launcher.add_dirs.extend(arguments.take_values(&["--add-dir"]).into_iter().map(Into::into));
    let is_about_hooks = |setting: &String| {
        setting
            .split('=')
            .next()
            .is_some_and(|key| key.split('.').any(|part| part.trim().ends_with("hooks")))
    };
    match arguments
        .clone()
        .take_values(&["--config", "-c", "--disable"])
        .into_iter()
        .find(is_about_hooks)
    {
        Some(setting) => {
            Err(Failure::new(format!("`{setting}` would replace or turn off byleave's hooks"))
                .hint("leave it out; hooks of your own can go in Codex's hooks.json"))
        }
        None => Ok(()),
    }
}

fn inline_toml(value: &Value) -> Result<String> {
    Ok(toml::Value::try_from(value).doing("write Codex's settings")?.to_string())
}

pub(crate) fn add_hooks(arguments: &mut Arguments, program: &Path, hook: &Hook) -> Result<()> {
    let groups = EVENTS
        .iter()
        .map(|event| Ok(((*event).to_owned(), json!([{ "hooks": [handler(hook, event)?] }]))))
        .collect::<Result<_>>()?;
    let hooks = [
        "--enable".into(),
        "hooks".into(),
        "-c".into(),
        format!("hooks={}", inline_toml(&Value::Object(groups))?),
    ];
    let trust = trust_for(program, &hooks, hook)?;
    if trust.len() != EVENTS.len() {
        return Err(Failure::new("Codex does not load byleave's hooks")
            .hint("update Codex, or check whether its managed settings forbid other hooks"));
    }
    let state = trust
        .into_iter()
        .map(|(key, hash)| (key, json!({ "trusted_hash": hash, "enabled": true })))
        .collect();
    if !arguments.has(&["exec", "e", "review", "app-server", "--no-daemon"]) {
        arguments.prepend(["--no-daemon"]);
    }
    arguments.append(hooks);
    arguments.append(["-c".into(), format!("hooks.state={}", inline_toml(&Value::Object(state))?)]);
    arguments.append(PROTECTIONS.iter().flat_map(|setting| ["-c", setting]));
    Ok(())
}

/// Asks Codex which of the hooks that it would load are ours, and returns the key and hash by which each is trusted.
pub(crate) fn trust_for(
    program: &Path,
    flags: &[String],
    hook: &Hook,
) -> Result<Vec<(String, String)>> {
    let doing = "ask Codex about its hooks";
    let mut server = Command::new("timeout");
    server
        .arg("60")
        .arg(program)
        .arg("app-server")
        .args(flags)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut server = server.spawn().doing(doing)?;
    let cwd = std::env::current_dir().doing("find the current directory")?;
    let mut calls = [
        json!({ "id": 1, "method": "initialize", "params": { "clientInfo": { "name": "byleave", "version": env!("CARGO_PKG_VERSION") }, "capabilities": { "experimentalApi": true } } }).to_string(),
        format!("{}\n{}", json!({ "method": "initialized" }), json!({ "id": 2, "method": "hooks/list", "params": { "cwds": [cwd.to_string_lossy()] } })),
    ]
    .into_iter();
    let listing = server.stdin.take().zip(server.stdout.take()).and_then(|(mut input, output)| {
        let mut replies = BufReader::new(output)
            .lines()
            .map_while(Result::ok)
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        calls.try_fold(Value::Null, |_, call| {
            writeln!(input, "{call}")
                .ok()
                .and_then(|()| replies.find(|reply| reply["method"].is_null()))
        })
    });
    let errors = server.wait_with_output().doing(doing)?.stderr;
    let listing = listing.ok_or_else(|| {
        Failure::new(format!(
            "cannot {doing}: it gave no answer. {}",
            String::from_utf8_lossy(&errors).trim()
        ))
        .hint("check that `codex` starts by itself")
    })?;
    let command = quote_all(hook.words()?);
    let ours = listing["result"]["data"][0]["hooks"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|listed| listed["command"] == command);
    Ok(ours
        .filter_map(|listed| {
            Some((listed["key"].as_str()?.to_owned(), listed["currentHash"].as_str()?.to_owned()))
        })
        .collect())
}
