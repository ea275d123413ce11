//! The shells in which agents run their commands, and the processes around a hook.

use byleave_core::text::base_name;
use byleave_host::os::{process, program};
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

/// For an agent that prefers `/bin/bash`. The path matters, since bash repeats it in its error messages.
pub fn bin_bash() -> Option<PathBuf> {
    if_known("/bin/bash").or_else(|| system_program("bash"))
}

/// The program that a probe's hook runs, to leave a file behind.
pub fn touch() -> String {
    system_program("touch").map_or("touch".into(), |program| program.to_string_lossy().into())
}

pub fn in_variable(name: &str) -> Option<PathBuf> {
    if_known(byleave_host::caller::claimed_variable(name)?)
}

/// The caller's parent, its grandparent, and so on.
fn ancestors() -> impl Iterator<Item = u32> {
    process::lineage(byleave_host::caller::pid()).skip(1).map(|found| found.process.pid)
}

pub fn parents_command_line() -> Option<Vec<String>> {
    ancestors().next().map(program::command_line)
}

/// The agent that has started the caller, by itself or through a shell.
pub fn calling_agent() -> Option<Pid> {
    let is_shell = |pid: &u32| match &program::command_line(*pid)[..] {
        [program, option, ..] => {
            base_name(program).ends_with("sh") && ["-c", "-lc"].contains(&option.as_str())
        }
        _ => false,
    };
    let mut ancestors = ancestors();
    let parent = ancestors.next()?;
    let agent = if is_shell(&parent) { ancestors.next()? } else { parent };
    Pid::from_raw(agent.cast_signed())
}

/// Whether that agent's own command line mentions the launch.
pub fn calling_agent_was_given(launch: &str) -> bool {
    calling_agent().is_some_and(|agent| {
        let line = program::command_line(agent.as_raw_pid().cast_unsigned());
        line.iter().any(|word| word.contains(launch))
    })
}

/// As a shell reports it.
pub fn status_of(status: std::process::ExitStatus) -> u8 {
    let by_signal =
        || 128 + std::os::unix::process::ExitStatusExt::signal(&status).unwrap_or_default();
    u8::try_from(status.code().unwrap_or_else(by_signal)).unwrap_or(u8::MAX)
}
