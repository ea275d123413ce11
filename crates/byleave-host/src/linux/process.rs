//! Other processes, as /proc shows them.

use byleave_core::session::Process;
use byleave_core::{Failure, Result};
use rustix::process::{Pid, PidfdFlags};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Found {
    pub process: Process,
    pub name: String,
    parent: u32,
    is_stopped: bool,
    has_terminal: bool,
}

fn find(pid: u32) -> Option<Found> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = fields.split_whitespace();
    let is_stopped = matches!(fields.next()?, "T" | "t");
    let parent = fields.next()?.parse().ok()?;
    let has_terminal = fields.nth(2)? != "0";
    Some(Found {
        process: Process { pid, started: fields.nth(14)?.parse().ok()? },
        name: name.to_owned(),
        parent,
        is_stopped,
        has_terminal,
    })
}

/// Whether a signal or a debugger has stopped it.
pub fn is_stopped(pid: u32) -> bool {
    find(pid).is_some_and(|found| found.is_stopped)
}

/// Whether it has a controlling terminal.
pub fn has_terminal(pid: u32) -> bool {
    find(pid).is_some_and(|found| found.has_terminal)
}

/// The process, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = Found> {
    let mut next = pid;
    std::iter::from_fn(move || find(next).inspect(|found| next = found.parent)).take(4096)
}

/// One of the user's processes, as it was started.
pub struct Started {
    pub pid: u32,
    pub words: Vec<String>,
    pub directory: PathBuf,
    /// The names of its variables.
    pub variables: Vec<String>,
}

/// The processes that this user may look into.
pub fn all_of_user() -> Vec<Started> {
    let started = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let owner = entry.metadata().ok()?.uid();
        (owner == rustix::process::geteuid().as_raw()).then_some(())?;
        let list = |file: &str| {
            let bytes = std::fs::read(entry.path().join(file)).ok()?;
            Some(Vec::from_iter(String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned)))
        };
        let name = |variable: String| Some(variable.split_once('=')?.0.to_owned());
        Some(Started {
            pid,
            words: list("cmdline")?,
            directory: entry.path().join("cwd").read_link().ok()?,
            variables: list("environ")?.into_iter().filter_map(name).collect(),
        })
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(started).collect()
}

/// A descriptor that becomes readable when the process exits. `None` if it is gone already.
pub fn watch(process: Process) -> Option<OwnedFd> {
    let pidfd = rustix::process::pidfd_open(
        Pid::from_raw(process.pid.try_into().ok()?)?,
        PidfdFlags::empty(),
    )
    .ok()?;
    (find(process.pid)?.process == process).then_some(pidfd)
}

pub fn identify(peer: u32) -> Result<(Process, Arc<OwnedFd>)> {
    let watched = find(peer).and_then(|found| Some((found.process, watch(found.process)?.into())));
    watched.ok_or_else(|| {
        Failure::new("the broker cannot see the calling process")
            .hint("run `byleave broker stop`, so that it restarts beside its callers")
    })
}
