//! A thread of the command that waits in a call, as the host's `/proc` shows it.

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal};
use std::os::fd::{BorrowedFd, OwnedFd};

#[derive(Clone, Copy)]
pub struct Thread<'a> {
    pub proc: BorrowedFd<'a>,
    pub id: u32,
}

impl Thread<'_> {
    /// Follows `root`, `cwd` or `fd/N` to what it stands for in the sandbox.
    pub fn follow(self, link: impl std::fmt::Display) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        rustix::fs::openat(self.proc, format!("{}/{link}", self.id), flags, Mode::empty())
    }

    /// Where a relative path starts.
    pub fn base(self, descriptor: Option<i32>) -> Result<OwnedFd> {
        let Some(number) = descriptor else { return self.follow("cwd") };
        // The list of descriptors is closed to others if the process is not dumpable.
        self.follow(format_args!("fd/{number}")).or_else(|_| self.descriptor(number))
    }

    /// The very descriptor, and not only its file.
    pub fn descriptor(self, number: i32) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.status("Tgid:", 10)? as i32).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    pub fn read(self, file: &str) -> Result<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file =
            rustix::fs::openat(self.proc, format!("{}/{file}", self.id), flags, Mode::empty())?;
        let mut text = Vec::with_capacity(4096);
        std::io::Read::read_to_end(&mut std::fs::File::from(file), &mut text)
            .map_err(|_| Errno::IO)?;
        Ok(text)
    }

    fn status(self, field: &str, radix: u32) -> Result<u64> {
        let status = self.read("status")?;
        let mut lines = status.split(|byte| *byte == b'\n');
        let value =
            lines.find_map(|line| line.strip_prefix(field.as_bytes())).ok_or(Errno::SRCH)?;
        u64::from_str_radix(String::from_utf8_lossy(value).trim(), radix).map_err(|_| Errno::SRCH)
    }

    pub fn umask(self) -> Result<Mode> {
        Ok(Mode::from_raw_mode(self.status("Umask:", 8)? as u32))
    }

    /// The host's number for a user or a group, which a sandbox inside the sandbox may know by another.
    pub fn hosts_id(self, map: &str, id: u32) -> Result<u32> {
        let translate = |line: &str| {
            let numbers: Vec<u32> = line.split_whitespace().flat_map(str::parse).collect();
            let [inside, outside, count] = numbers[..] else { return None };
            id.checked_sub(inside).filter(|offset| *offset < count).map(|offset| outside + offset)
        };
        Ok(String::from_utf8_lossy(&self.read(map)?).lines().find_map(translate).unwrap_or(id))
    }

    /// Whether it has yet to handle a signal that tells it to end, as Ctrl+C sends.
    pub fn is_told_to_end(self) -> bool {
        let set = |field| self.status(field, 16).unwrap_or(0);
        let pending = (set("SigPnd:") | set("ShdPnd:")) & !set("SigBlk:");
        let ending = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
        ending.iter().any(|signal| pending & (1 << (signal.as_raw() - 1)) != 0)
    }
}
