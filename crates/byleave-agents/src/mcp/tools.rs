//! The tools of byleave's own MCP server.

use super::ToolCall;
use crate::payload::Payload;
use crate::tool::{self, Change};
use byleave_assess::assessor::{Assessor, ExtraAccess};
use byleave_core::action::Program;
use byleave_core::{Context, Failure, Result};
use byleave_host::os;
use rustix::fs::OFlags;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

const MAX_FILE: u64 = 16 << 20;
/// How much of a command's output the model gets from each end.
const KEPT_OUTPUT: usize = 100_000;

fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}

fn paths(description: &str) -> Value {
    json!({ "type": "array", "items": { "type": "string" }, "description": description })
}

fn tool(name: &str, description: &str, required: &[&str], properties: Value) -> Value {
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    json!({ "name": name, "description": description, "inputSchema": schema })
}

pub(super) fn list() -> Value {
    let path = text("Absolute, or relative to the project");
    json!([
        tool(
            "run_command",
            "Runs a bash line in a sandbox that can change only the project. Ask for \
             more with read, write or host; the user is asked then.",
            &["command"],
            json!({
                "command": text("The line"),
                "intent": text("Why, for the user"),
                "read": paths("Paths outside the project to read"),
                "write": paths("Paths outside the project to change"),
                "secrets": paths("Secret files, such as .env, that the command needs; their values are struck from its output"),
                "host": { "type": "boolean", "description": "Run outside the sandbox" },
            })
        ),
        tool("read_file", "Reads a text file.", &["path"], json!({ "path": path })),
        tool(
            "write_file",
            "Creates or replaces a file.",
            &["path", "content"],
            json!({ "path": path, "content": text("The whole content") })
        ),
        tool(
            "edit_file",
            "Replaces text that occurs once in a file.",
            &["path", "old_text", "new_text"],
            json!({
                "path": path,
                "old_text": text("The text to replace"),
                "new_text": text("What to put there"),
                "replace_all": { "type": "boolean", "description": "Replace every occurrence" },
            })
        ),
    ])
}

fn change(payload: &Payload) -> Result<Change<'_>> {
    if payload.tool_name == "write_file" {
        payload.field("content").map(Change::Content)
    } else {
        Change::replacing(payload, ["old_text", "new_text", "replace_all"])
    }
}

/// Returns the real path of a file tool's file.
pub(super) fn assess(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<PathBuf>> {
    match payload.tool_name.as_str() {
        "run_command" => {
            let paths = |field| {
                serde_json::from_value::<Option<Vec<PathBuf>>>(payload.input[field].clone())
                    .map(Option::unwrap_or_default)
                    .doing(format_args!("read `{field}`"))
            };
            assessor.action.intent = payload.optional("intent").map(str::to_owned);
            let extra_access = ExtraAccess {
                host: payload.input["host"] == true,
                read: paths("read")?,
                write: paths("write")?,
                secrets: paths("secrets")?,
            };
            assessor
                .run(Program::Line(payload.field("command")?.to_owned()), &extra_access)
                .map(|()| None)
        }
        "read_file" => assessor.add_read(Path::new(payload.field("path")?)).map(Some),
        "write_file" | "edit_file" => {
            tool::add_change(assessor, payload.field("path")?, change(payload)?).map(Some)
        }
        other => Err(Failure::new(format!("there is no tool {other}"))),
    }
}

/// The path was judged with its links resolved, so a link on it now was put there since.
fn open(file: &Path, flags: OFlags) -> std::io::Result<File> {
    let opened = os::paths::open_without_following_links(file, flags | OFlags::NONBLOCK)?;
    if opened.metadata()?.is_file() {
        Ok(opened)
    } else {
        Err(std::io::Error::other("it is not a regular file"))
    }
}

pub(super) fn use_file(payload: &Payload, file: &Path) -> Result<String> {
    let read = || {
        let opened = open(file, OFlags::RDONLY)?;
        if opened.metadata()?.len() > MAX_FILE {
            Err(std::io::Error::other("it is larger than 16 MiB"))
        } else {
            std::io::read_to_string(opened)
        }
    };
    let read = || read().doing(format_args!("read {}", file.display()));
    if payload.tool_name == "read_file" {
        return read();
    }
    let content = match change(payload)? {
        Change::Content(content) => content.to_owned(),
        Change::Replace { old, new, all } => match read()? {
            present
                if !old.is_empty()
                    && (present.matches(old).count() == 1 || (all && present.contains(old))) =>
            {
                present.replace(old, new)
            }
            present => {
                return Err(Failure::new(format!(
                    "old_text occurs {} times in the file",
                    present.matches(old).count()
                ))
                .hint("give text that occurs once, or set replace_all"));
            }
        },
    };
    let written = file.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| {
        open(file, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?.write_all(content.as_bytes())
    });
    written
        .doing(format_args!("write {}", file.display()))
        .map(|()| format!("Wrote {}.", file.display()))
}

/// A job needs a process of its own, which has one thread.
pub(super) fn run_command(call: &mut ToolCall<'_>, ticket: &str) -> Result<String> {
    let words = crate::wrapper::claim_prefix(&call.mcp.home)?;
    let mut output = tempfile::tempfile().doing("keep the output")?;
    let mut claim = os::program::own_command();
    let started = output.try_clone().and_then(|out| {
        claim
            .args(&words[1..])
            .arg(ticket)
            .stdin(Stdio::null())
            .stderr(out.try_clone()?)
            .stdout(out)
            .spawn()
    });
    let mut child = started.doing("start the command")?;
    let exit = os::child::watch_exit(&child).doing("watch the command");
    let waited = exit.and_then(|exit| call.wait(exit.as_fd(), "Running"));
    let _ = child.kill();
    let status = child.wait().doing("wait for the command")?;
    waited?;

    let mut head = Vec::new();
    let mut tail = Vec::new();
    let kept = KEPT_OUTPUT as u64;
    let length = output.metadata().doing("read the output")?.len();
    let left_out = length.saturating_sub(2 * kept);
    let mut read = || {
        output.rewind()?;
        (&output).take(kept).read_to_end(&mut head)?;
        output.seek_relative(left_out.cast_signed())?;
        (&output).take(kept).read_to_end(&mut tail)
    };
    read().doing("read the output")?;
    let cut = if left_out > 0 { format!("\n[{left_out} bytes left out]\n") } else { String::new() };
    let text = String::from_utf8_lossy(&[head, cut.into(), tail].concat()).into_owned();
    if status.success() { Ok(text) } else { Err(Failure::new(format!("{text}[{status}]"))) }
}
