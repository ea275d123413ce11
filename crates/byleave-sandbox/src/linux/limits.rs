//! The limits on a sandboxed program's processes and memory.

use super::processes::total;
use crate::spec::{Breach, Limits};
use rustix::process::{Pid, Resource, Rlimit};

/// Processes are counted only now and then, which alone would not stop a fork bomb. This allocates nothing.
pub fn cap_processes(limits: Limits) {
    let most = limits.processes.saturating_mul(2).saturating_add(256);
    let own = rustix::process::getrlimit(Resource::Nproc);
    let within = |limit: Option<u64>| Some(limit.map_or(most, |limit| limit.min(most)));
    let capped = Rlimit { current: within(own.current), maximum: within(own.maximum) };
    let _ = rustix::process::setrlimit(Resource::Nproc, capped);
}

pub fn check(limits: Limits, processes: &[Pid]) -> Result<(), Breach> {
    let [threads, private_kib, shared_kib] =
        total(processes, "status", ["Threads:", "RssAnon:", "RssShmem:"]);
    if threads > limits.processes {
        return Err(Breach::Processes);
    }
    // Forked processes share pages, which only the slower measure takes into account.
    let exceeds = |kib: u64| kib.saturating_mul(1024) > limits.memory_bytes;
    if exceeds(private_kib + shared_kib)
        && exceeds(total(processes, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).iter().sum())
    {
        return Err(Breach::Memory);
    }
    Ok(())
}
