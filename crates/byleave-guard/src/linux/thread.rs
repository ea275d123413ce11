//! A thread of the command that waits in a call, as the host's `/proc` shows it.

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::cell::Cell;
use std::os::fd::OwnedFd;

pub struct Thread {
    pub id: u32,
    /// Its own in `/proc`.
    pub directory: OwnedFd,
    pub known_umask: Cell<Option<Mode>>,
}

impl Thread {
    pub fn new(id: u32, directory: OwnedFd) -> Self {
        Self { id, directory, known_umask: Cell::new(None) }
    }

    /// Follows `root`, `cwd` or `fd/N` to what it stands for in the sandbox.
    pub fn follow(&self, link: &str) -> Result<OwnedFd> {
        rustix::fs::openat(&self.directory, link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    }

    /// Such a file is on a writable mount, or needs none.
    pub fn has_open_for_writing(&self, number: i32) -> bool {
        let link =
            rustix::fs::statat(&self.directory, format!("fd/{number}"), AtFlags::SYMLINK_NOFOLLOW);
        link.is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::WUSR))
    }

    /// Where a relative path starts.
    pub fn base(&self, descriptor: Option<i32>) -> Result<OwnedFd> {
        let Some(number) = descriptor else { return self.follow("cwd") };
        // The list of descriptors is closed to others if the process is not dumpable.
        self.follow(&format!("fd/{number}")).or_else(|_| self.descriptor(number))
    }

    /// The very descriptor, and not only its file.
    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        byleave_sandbox::copy_descriptor(self.process()?, number)
    }

    pub fn process(&self) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.status("Tgid:", 10)? as i32).ok_or(Errno::SRCH)?;
        rustix::process::pidfd_open(process, PidfdFlags::empty())
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.directory, file, flags, Mode::empty())?;
        let mut text = Vec::with_capacity(4096);
        std::io::Read::read_to_end(&mut std::fs::File::from(file), &mut text)
            .map_err(|_| Errno::IO)?;
        Ok(text)
    }

    fn status(&self, field: &str, radix: u32) -> Result<u64> {
        let status = self.read("status")?;
        let mut lines = status.split(|byte| *byte == b'\n');
        let value =
            lines.find_map(|line| line.strip_prefix(field.as_bytes())).ok_or(Errno::SRCH)?;
        u64::from_str_radix(String::from_utf8_lossy(value).trim(), radix).map_err(|_| Errno::SRCH)
    }

    pub fn umask(&self) -> Result<Mode> {
        Ok(Mode::from_raw_mode(self.status("Umask:", 8)? as u32))
    }

    /// The host's number for a user or a group, which a sandbox inside the sandbox may know by another.
    pub fn hosts_id(&self, map: &str, id: u32) -> Result<u32> {
        let translate = |line: &str| {
            let numbers: Vec<u32> = line.split_whitespace().flat_map(str::parse).collect();
            let [inside, outside, count] = numbers[..] else { return None };
            id.checked_sub(inside).filter(|offset| *offset < count).map(|offset| outside + offset)
        };
        Ok(String::from_utf8_lossy(&self.read(map)?).lines().find_map(translate).unwrap_or(id))
    }

    /// Whether it has yet to handle a signal that tells it to end, as Ctrl+C sends.
    pub fn is_told_to_end(&self) -> bool {
        let set = |field| self.status(field, 16).unwrap_or(0);
        let pending = (set("SigPnd:") | set("ShdPnd:")) & !set("SigBlk:");
        let ending = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
        ending.iter().any(|signal| pending & (1 << (signal.as_raw() - 1)) != 0)
    }
}
