//! Other processes, as /proc shows them.

use byleave_core::session::Process;
use rustix::process::{Pid, PidfdFlags};
use std::os::fd::OwnedFd;

pub(crate) struct Found {
    pub process: Process,
    pub name: String,
    parent: u32,
}

fn find(pid: u32) -> Option<Found> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = fields.split_whitespace();
    let parent = fields.nth(1)?.parse().ok()?;
    Some(Found {
        process: Process { pid, started: fields.nth(17)?.parse().ok()? },
        name: name.to_owned(),
        parent,
    })
}

/// The process, its parent, and so on.
pub(crate) fn lineage(pid: u32) -> impl Iterator<Item = Found> {
    let mut next = pid;
    std::iter::from_fn(move || find(next).inspect(|found| next = found.parent)).take(4096)
}

/// A descriptor that becomes readable when the process exits. `None` if it is gone already.
pub(crate) fn watch(process: Process) -> Option<OwnedFd> {
    let pidfd = rustix::process::pidfd_open(
        Pid::from_raw(process.pid.try_into().ok()?)?,
        PidfdFlags::empty(),
    )
    .ok()?;
    (find(process.pid)?.process == process).then_some(pidfd)
}
