//! Pseudo-terminals, and the raw mode that relaying to one needs.

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios, Winsize};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Whether a person is at this process's terminal, and no pipeline shares it.
pub fn is_interactive() -> bool {
    termios::isatty(stdout()) && termios::tcgetpgrp(stdin()) == Ok(rustix::process::getpgrp())
}

/// How a command is to get a terminal of its own, in the place of its asker's.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct TerminalUse {
    /// Which of the standard streams are the terminal.
    pub streams: [bool; 3],
    /// Otherwise others share the terminal, as in a pipeline, and the command gets the keyboard only when it wants it.
    pub is_interactive: bool,
}

pub struct Pty {
    pub master: OwnedFd,
    pub slave: OwnedFd,
    pub path: PathBuf,
}

impl Pty {
    pub fn open(size: Winsize) -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        let path =
            PathBuf::from(OsString::from_vec(pty::ptsname(&master, Vec::new())?.into_bytes()));
        let slave = rustix::fs::open(
            &path,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        termios::tcsetwinsize(&master, size)?;
        Ok(Self { master, slave, path })
    }

    /// A pseudo-terminal with the size and settings of this process's terminal.
    pub fn mirror() -> io::Result<Self> {
        let pty = Self::open(termios::tcgetwinsize(stdin())?)?;
        termios::tcsetattr(&pty.slave, OptionalActions::Now, &termios::tcgetattr(stdin())?)?;
        rustix::io::ioctl_fionbio(&pty.master, true)?;
        Ok(pty)
    }
}

/// Keeps standard input's terminal in raw mode until it is dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = termios::tcgetattr(stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Writes all of `bytes` to standard output, unbuffered, waiting if another program left it non-blocking.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    write_to(stdout(), bytes)
}

pub fn write_to(stream: std::os::fd::BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(rustix::io::Errno::INTR) => {}
            Err(rustix::io::Errno::AGAIN) => {
                let _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
