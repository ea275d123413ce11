//! Git LFS's transfer agent, which speaks one line of JSON at a time.

use super::{ask_git, await_outcome, hand_over};
use crate::address::Address;
use crate::messages::{LfsObject, Task};
use byleave_core::{Context, Failure, Result};
use serde::Deserialize;
use serde_json::json;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    event: String,
    operation: String,
    remote: String,
    oid: String,
    size: u64,
    path: PathBuf,
}

fn next_line() -> Result<String> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).doing("hear from git-lfs").map(|_| line)
}

fn parse(line: &str) -> Result<Event> {
    serde_json::from_str(line).doing("understand git-lfs")
}

fn say(answer: &serde_json::Value) -> Result<()> {
    writeln!(std::io::stdout(), "{answer}").doing("answer git-lfs")
}

pub fn agent() -> Result<u8> {
    let first = next_line()?;
    let Event { operation, remote: name, .. } = parse(&first)?;
    let for_push = (operation == "upload")
        .then(|| ask_git(&["remote", "get-url", "--push", "--", &name]))
        .flatten();
    let remote =
        for_push.or_else(|| ask_git(&["ls-remote", "--get-url", "--", &name])).unwrap_or_default();
    let top = ask_git(&["rev-parse", "--show-toplevel"]).unwrap_or_default();
    let server = ask_git(&["config", "lfs.url"])
        .or_else(|| ask_git(&["config", &format!("remote.{name}.lfsurl")]))
        .or_else(|| ask_git(&["config", "--file", &format!("{top}/.lfsconfig"), "lfs.url"]));
    if Address::parse(server.as_ref().unwrap_or(&remote)).is_none() {
        return serve_local_remote(&first);
    }
    say(&json!({}))?;
    loop {
        let Event { event, oid, size, path, .. } = parse(&next_line()?)?;
        let object =
            LfsObject { remote: remote.clone(), server: server.clone(), id: oid.clone(), size };
        let transferred = match event.as_str() {
            "download" => download(object).map(Some),
            "upload" => upload(object, &path).map(|()| None),
            _ => return Ok(0),
        };
        say(&match transferred {
            Ok(path) => json!({ "event": "complete", "oid": oid, "path": path }),
            Err(failure) => {
                json!({ "event": "complete", "oid": oid, "error": { "code": 1, "message": format!("byleave: {failure}") } })
            }
        })?;
    }
}

fn transfer(task: &Task, file: &File) -> Result<()> {
    match await_outcome(&hand_over(task, &[file.as_fd()])?)? {
        outcome if outcome.status == 0 => Ok(()),
        outcome => Err(Failure::new(outcome.errors)),
    }
}

fn download(object: LfsObject) -> Result<PathBuf> {
    // Git LFS renames the file into its store, so it has to be on the same mount.
    let git_directory = ask_git(&["rev-parse", "--git-common-dir"]).unwrap_or_default();
    let store = ask_git(&["config", "lfs.storage"]).unwrap_or_else(|| "lfs".into());
    let directory = std::path::absolute(Path::new(&git_directory).join(store).join("tmp"))
        .doing("find LFS's store")?;
    let file = std::fs::create_dir_all(&directory)
        .and_then(|()| tempfile::NamedTempFile::new_in(&directory));
    let file = file.doing(format_args!("make a file in {}", directory.display()))?;
    transfer(&Task::LfsDownload(object), file.as_file())?;
    file.keep().map(|(_, path)| path).doing("keep the download")
}

fn upload(object: LfsObject, path: &Path) -> Result<()> {
    transfer(
        &Task::LfsUpload(object),
        &File::open(path).doing(format_args!("open {}", path.display()))?,
    )
}

/// A remote that is a path needs no supervisor.
fn serve_local_remote(first_line: &str) -> Result<u8> {
    let serve = || {
        let mut own =
            Command::new("git").args(["lfs", "standalone-file"]).stdin(Stdio::piped()).spawn()?;
        if let Some(mut input) = own.stdin.take() {
            input.write_all(first_line.as_bytes())?;
            std::io::copy(&mut std::io::stdin(), &mut input)?;
        }
        own.wait()
    };
    Ok(u8::from(!serve().doing("run git-lfs")?.success()))
}
