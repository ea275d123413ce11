//! Asks Codex which hooks it would load.

use byleave_core::text::quote_all;
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};

pub struct Listed {
    /// The key and the hash by which the hook is trusted.
    pub key: String,
    pub hash: String,
    /// Whether it is enabled and trusted.
    pub will_run: bool,
}

/// The app server's reply to `hooks/list`. `None` if it ends first.
fn ask_for_hooks(mut input: ChildStdin, output: ChildStdout, cwd: &Path) -> Option<Value> {
    let lines = BufReader::new(output).lines().map_while(Result::ok);
    let messages = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
    let mut replies = messages.filter(|message| message["method"].is_null());
    let params = json!({
        "clientInfo": { "name": "byleave", "version": env!("CARGO_PKG_VERSION") },
        "capabilities": { "experimentalApi": true },
    });
    writeln!(input, "{}", json!({ "id": 1, "method": "initialize", "params": params })).ok()?;
    replies.next()?;
    writeln!(input, "{}", json!({ "method": "initialized" })).ok()?;
    let params = json!({ "cwds": [cwd.to_string_lossy()] });
    writeln!(input, "{}", json!({ "id": 2, "method": "hooks/list", "params": params })).ok()?;
    replies.next()
}

/// The hooks that run these words, if Codex is started with these flags.
pub fn ours(
    program: &[OsString],
    flags: &[String],
    words: &[String],
    cwd: &Path,
) -> Result<Vec<Listed>> {
    let doing = "ask Codex about its hooks";
    let mut server = crate::launch::briefly(program)
        .arg("app-server")
        .args(flags)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .doing(doing)?;
    let streams = server.stdin.take().zip(server.stdout.take());
    let listing = streams.and_then(|(input, output)| ask_for_hooks(input, output, cwd));
    let errors = server.wait_with_output().doing(doing)?.stderr;
    let listing = listing.ok_or_else(|| {
        Failure::new(format!(
            "cannot {doing}: it gave no answer. {}",
            String::from_utf8_lossy(&errors).trim()
        ))
        .hint("check that `codex` starts by itself")
    })?;
    let command = quote_all(words);
    let hooks = listing["result"]["data"][0]["hooks"].as_array().into_iter().flatten();
    let read = |hook: &Value| {
        Some(Listed {
            key: hook["key"].as_str()?.to_owned(),
            hash: hook["currentHash"].as_str()?.to_owned(),
            will_run: hook["enabled"] == true && hook["trustStatus"] == "trusted",
        })
    };
    Ok(hooks.filter(|hook| hook["command"] == command).filter_map(read).collect())
}
