//! The tools of byleave's own MCP server.

use super::Call;
use crate::payload::Payload;
use crate::tool::{self, Change};
use byleave_assess::assessor::{Assessor, ExtraAccess};
use byleave_core::action::Program;
use byleave_core::{Context, Failure, Result};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const MAX_FILE: u64 = 16 << 20;
/// How much of a command's output the model gets from each end.
const KEPT_OUTPUT: usize = 100_000;

pub(super) fn list() -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let paths = |description: &str| json!({ "type": "array", "items": { "type": "string" }, "description": description });
    let tool = |name: &str, description: &str, required: &[&str], properties: Value| json!({ "name": name, "description": description, "inputSchema": { "type": "object", "properties": properties, "required": required } });
    let path = text("Absolute, or relative to the project");
    json!([
        tool(
            "run_command",
            "Runs a bash line in a sandbox that can change only the project. Ask for more with read, write or host; the user is asked then.",
            &["command"],
            json!({
                "command": text("The line"),
                "intent": text("Why, for the user"),
                "read": paths("Paths outside the project to read"),
                "write": paths("Paths outside the project to change"),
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
pub(super) fn assess(
    payload: &Payload,
    assessor: &mut Assessor<'_>,
    shown: bool,
) -> Result<Option<PathBuf>> {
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
            };
            assessor
                .run(Program::Line(payload.field("command")?.to_owned()), &extra_access)
                .map(|()| None)
        }
        "read_file" => assessor.add_read(Path::new(payload.field("path")?)).map(Some),
        "write_file" | "edit_file" => {
            tool::add_change(assessor, payload.field("path")?, change(payload)?, shown).map(Some)
        }
        other => Err(Failure::new(format!("there is no tool {other}"))),
    }
}

/// The path was judged with its links resolved, so a link on it now was put there since.
fn open(file: &Path, flags: OFlags) -> std::io::Result<File> {
    let mode =
        if flags.contains(OFlags::CREATE) { Mode::from_raw_mode(0o666) } else { Mode::empty() };
    let opened = File::from(rustix::fs::openat2(
        CWD,
        file,
        flags | OFlags::CLOEXEC | OFlags::NONBLOCK,
        mode,
        ResolveFlags::NO_SYMLINKS,
    )?);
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
pub(super) fn run_command(call: &mut Call<'_>, ticket: &str) -> Result<String> {
    let words = crate::wrapper::claim_prefix(&call.mcp.home)?;
    let mut output = tempfile::tempfile().doing("keep the output")?;
    let mut claim = Command::new("/proc/self/exe");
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
    let exit = rustix::process::pidfd_open(
        rustix::process::Pid::from_child(&child),
        rustix::process::PidfdFlags::empty(),
    )
    .doing("watch the command");
    let waited = exit.and_then(|exit| call.wait(exit.as_fd(), "Running"));
    let _ = child.kill();
    let status = child.wait().doing("wait for the command")?;
    waited?;

    let (mut head, mut tail, kept) = (Vec::new(), Vec::new(), KEPT_OUTPUT as u64);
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
