//! What a program inherits from the process that starts it, beside its environment and descriptors.

use rustix::process::{Resource, Rlimit, Signal};
use serde::{Deserialize, Serialize};

const RESOURCES: [Resource; 9] = [
    Resource::Cpu,
    Resource::Fsize,
    Resource::Data,
    Resource::Stack,
    Resource::Core,
    Resource::Nproc,
    Resource::Nofile,
    Resource::Memlock,
    Resource::As,
];

/// A supervisor starts a command with those of the process that asked for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attributes {
    umask: u32,
    niceness: i32,
    limits: [(Option<u64>, Option<u64>); RESOURCES.len()],
    /// One bit for each, from signal 1 on.
    pub ignored_signals: u64,
}

impl Attributes {
    pub fn of_this_process() -> std::io::Result<Self> {
        let status = std::fs::read("/proc/self/status")?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str, radix| {
            let text = status.lines().find_map(|line| line.strip_prefix(name));
            u64::from_str_radix(text.unwrap_or_default().trim(), radix)
                .map_err(std::io::Error::other)
        };
        Ok(Self {
            umask: field("Umask:", 8)? as u32,
            niceness: rustix::process::getpriority_process(None)?,
            limits: RESOURCES.map(rustix::process::getrlimit).map(|it| (it.current, it.maximum)),
            ignored_signals: field("SigIgn:", 16)?,
        })
    }

    /// Whether this is one of the signals that people end a program with, and it is not ignored.
    pub fn dies_of(&self, signal: i32) -> bool {
        let ending = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].map(Signal::as_raw);
        ending.contains(&signal) && self.ignored_signals & (1 << (signal - 1)) == 0
    }

    /// Whether a child of this process can have them. A hard limit or a priority cannot be raised again.
    pub fn can_be_passed_on(&self) -> bool {
        let unlimited = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        let has_room = RESOURCES.into_iter().zip(self.limits).all(|(resource, (current, _))| {
            unlimited(current) <= unlimited(rustix::process::getrlimit(resource).maximum)
        });
        let own_niceness = rustix::process::getpriority_process(None).unwrap_or(self.niceness);
        has_room && own_niceness <= self.niceness
    }

    /// Takes on all but the signals, as far as this process's own hard limits and niceness let it. This allocates
    /// nothing, so it can be called between `fork` and `exec`.
    pub fn adopt(&self) {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(self.umask));
        let _ = rustix::process::setpriority_process(None, self.niceness);
        for (resource, (current, maximum)) in RESOURCES.into_iter().zip(self.limits) {
            let ceiling = rustix::process::getrlimit(resource).maximum;
            let within = |limit: Option<u64>| [limit, ceiling].into_iter().flatten().min();
            let limit = Rlimit { current: within(current), maximum: within(maximum) };
            let _ = rustix::process::setrlimit(resource, limit);
        }
    }
}

/// Lets this process use as much as it may, in place of what its first asker happened to be allowed.
pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Cpu, Resource::As, Resource::Data, Resource::Fsize]
    {
        let most = rustix::process::getrlimit(resource).maximum;
        let _ = rustix::process::setrlimit(resource, Rlimit { current: most, maximum: most });
    }
}

/// From now on, this thread has a current directory and a umask of its own.
pub fn part_from_other_threads() -> std::io::Result<()> {
    Ok(nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS)?)
}

/// From now on, this thread alone reads relative paths as that process does.
pub fn share_directory_of(pid: u32) -> std::io::Result<()> {
    part_from_other_threads()?;
    std::env::set_current_dir(format!("/proc/{pid}/cwd"))
}
