//! What a program inherits from the process that starts it, beside its environment and descriptors.

use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde::{Deserialize, Serialize};
use std::io::Read;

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

/// The soft one and the hard one. `None` is unlimited.
type Limit = (Option<u64>, Option<u64>);

fn read_about(process: &str, file: &str) -> std::io::Result<String> {
    // Such a file has no size, so it would otherwise be read in many small pieces.
    let mut bytes = Vec::with_capacity(4096);
    std::fs::File::open(format!("/proc/{process}/{file}"))?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The table has a heading, and then a line for each resource by its number.
fn limit_in(table: &str, resource: Resource) -> Option<Limit> {
    let words = table.lines().nth(resource as usize + 1)?.split_whitespace();
    let mut values = words.filter_map(|word| match word {
        "unlimited" => Some(None),
        _ => word.parse().ok().map(Some),
    });
    values.next().zip(values.next())
}

/// A supervisor starts a command with those of the process that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    umask: u32,
    niceness: i32,
    limits: [Limit; RESOURCES.len()],
    /// One bit for each, from signal 1 on.
    pub ignored_signals: u64,
}

impl Attributes {
    pub fn of_this_process() -> std::io::Result<Self> {
        let limits = RESOURCES.map(rustix::process::getrlimit).map(|it| (it.current, it.maximum));
        Self::with_limits("self", None, limits)
    }

    pub fn of_process(pid: u32) -> std::io::Result<Self> {
        let table = read_about(&pid.to_string(), "limits")?;
        let mut limits = [(None, None); RESOURCES.len()];
        for (limit, resource) in limits.iter_mut().zip(RESOURCES) {
            *limit = limit_in(&table, resource).ok_or(std::io::ErrorKind::InvalidData)?;
        }
        Self::with_limits(&pid.to_string(), Pid::from_raw(pid.cast_signed()), limits)
    }

    /// `name` is the process's in `/proc`.
    fn with_limits(
        name: &str,
        pid: Option<Pid>,
        limits: [Limit; RESOURCES.len()],
    ) -> std::io::Result<Self> {
        let status = read_about(name, "status")?;
        let field = |name: &str, radix| {
            let text = status.lines().find_map(|line| line.strip_prefix(name));
            u64::from_str_radix(text.unwrap_or_default().trim(), radix)
                .map_err(std::io::Error::other)
        };
        Ok(Self {
            umask: field("Umask:", 8)? as u32,
            niceness: rustix::process::getpriority_process(pid)?,
            limits,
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

#[cfg(test)]
mod tests {
    use super::Attributes;

    #[test]
    fn a_process_looks_the_same_from_outside() {
        let from_outside = Attributes::of_process(std::process::id()).unwrap();
        assert_eq!(from_outside, Attributes::of_this_process().unwrap());
    }
}
