//! Ends a process with all that runs below it.
//!
//! An agent that only loses its parent winds down after its test, and its last hook starts a broker that nothing stops.

use rustix::process::{Pid, Signal, kill_process};
use std::process::Child;

/// Parents come first. The broker leaves its parent, so it is not among them.
pub fn members(pid: Pid) -> Vec<Pid> {
    let children: String = std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero()))
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|thread| std::fs::read_to_string(thread.path().join("children")))
        .collect();
    let below = children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
    std::iter::once(pid).chain(below.flat_map(members)).collect()
}

pub fn kill(child: &mut Child) {
    // The id of a process that has been waited for may be another's by now.
    if matches!(child.try_wait(), Ok(None)) {
        for pid in members(Pid::from_child(child)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}
