//! This program, and the command lines of others.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// This name works even if the program has been replaced on disk.
pub const OWN: &str = "/proc/self/exe";

/// Starts this program once more.
pub fn own_command() -> Command {
    let mut command = Command::new(OWN);
    command.arg0("byleave");
    command
}

pub fn command_line(pid: u32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split('\0').map(str::to_owned).collect()
}

/// A file that has no name, and goes with its last descriptor.
pub fn file_in_memory(content: &[u8]) -> std::io::Result<std::os::fd::OwnedFd> {
    let file = rustix::fs::memfd_create("source", rustix::fs::MemfdFlags::CLOEXEC)?;
    let file = std::fs::File::from(file);
    std::os::unix::fs::FileExt::write_all_at(&file, content, 0).map(|()| file.into())
}
