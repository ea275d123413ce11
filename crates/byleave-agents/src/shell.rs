//! The shells in which agents run their commands, and the processes around a hook.

use byleave_core::text::base_name;
use rustix::process::Pid;
use std::path::{Path, PathBuf};

/// The shell at this path, if it is one whose lines byleave can judge.
pub fn if_known(path: impl Into<PathBuf>) -> Option<PathBuf> {
    Some(path.into()).filter(|path| {
        (path.ends_with("bash") || path.ends_with("zsh")) && path.is_absolute() && path.is_file()
    })
}

/// Not from `PATH`, which may start with a directory that sandboxes write to.
pub fn system_program(name: &str) -> Option<PathBuf> {
    ["/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"]
        .iter()
        .map(|directory| Path::new(directory).join(name))
        .find(|program| program.is_file())
}

/// The program that a probe's hook runs, to leave a file behind.
pub fn touch() -> String {
    system_program("touch").map_or("touch".into(), |program| program.to_string_lossy().into())
}

pub fn in_variable(name: &str) -> Option<PathBuf> {
    if_known(std::env::var_os(name)?)
}

pub fn command_line(process: Pid) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{}/cmdline", process.as_raw_nonzero()));
    String::from_utf8_lossy(&line.unwrap_or_default()).split('\0').map(str::to_owned).collect()
}

fn parent_of(process: Pid) -> Option<Pid> {
    let status = std::fs::read(format!("/proc/{}/status", process.as_raw_nonzero())).ok()?;
    let status = String::from_utf8_lossy(&status);
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)
}

/// The agent that has started this process, by itself or through a shell.
pub fn calling_agent() -> Option<Pid> {
    let parent = rustix::process::getppid()?;
    match &command_line(parent)[..] {
        [program, option, ..]
            if base_name(program).ends_with("sh") && ["-c", "-lc"].contains(&option.as_str()) =>
        {
            parent_of(parent)
        }
        _ => Some(parent),
    }
}

/// Whether that agent's own command line mentions the launch.
pub fn calling_agent_was_given(launch: &str) -> bool {
    calling_agent()
        .is_some_and(|agent| command_line(agent).iter().any(|word| word.contains(launch)))
}
