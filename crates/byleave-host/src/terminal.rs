//! Pseudo-terminals, and the raw mode that relaying to one needs.

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios, Winsize};
use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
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

impl TerminalUse {
    /// `None` if this process has no terminal at all.
    pub fn of_this_process() -> Option<Self> {
        let streams = [stdin(), stdout(), stderr()].map(termios::isatty);
        let is_interactive = streams[0] && streams[1] && is_in_foreground(stdin());
        let has_terminal = streams.contains(&true) || open_controlling().is_ok();
        has_terminal.then_some(Self { streams, is_interactive })
    }
}

/// A terminal that is not this process's controlling one has no background for it.
pub(crate) fn is_in_foreground(terminal: BorrowedFd<'_>) -> bool {
    !termios::tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp())
}

pub(crate) fn open_controlling() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open("/dev/tty", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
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
}

/// Keeps a terminal in raw mode until it is dropped.
pub struct RawMode {
    terminal: OwnedFd,
    saved: Termios,
}

impl RawMode {
    /// For standard input's terminal.
    pub fn enter() -> io::Result<Self> {
        Self::enter_with(stdin(), |_, _| {})
    }

    /// For a terminal that others write to as well.
    pub fn for_input_only(terminal: BorrowedFd<'_>) -> io::Result<Self> {
        Self::enter_with(terminal, |raw, saved| {
            raw.output_modes = saved.output_modes;
        })
    }

    fn enter_with(
        terminal: BorrowedFd<'_>,
        adjust: fn(&mut Termios, &Termios),
    ) -> io::Result<Self> {
        let (saved, terminal) = (termios::tcgetattr(terminal)?, terminal.try_clone_to_owned()?);
        let mut raw = saved.clone();
        raw.make_raw();
        adjust(&mut raw, &saved);
        termios::tcsetattr(&terminal, OptionalActions::Drain, &raw)?;
        Ok(Self { terminal, saved })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.terminal, OptionalActions::Drain, &self.saved);
    }
}

/// Writes all of `bytes` to standard output, unbuffered, waiting if another program left it non-blocking.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    write_to(stdout(), bytes)
}

pub fn write_to(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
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

/// What byleave itself has to say, as it is printed. Text from agents in it is escaped.
pub fn as_note(text: impl std::fmt::Display) -> String {
    format!("byleave: {}\n", byleave_core::text::escape_lines(&text.to_string()))
}

/// To standard error, which leaves standard output to the command or the script.
pub fn note(text: impl std::fmt::Display) {
    // While a command has the keyboard, the terminal does not go back to the start of the line by itself.
    let is_raw = rustix::termios::tcgetattr(stderr())
        .is_ok_and(|it| !it.output_modes.contains(rustix::termios::OutputModes::OPOST));
    let line_end = if is_raw { "\r\n" } else { "\n" };
    let _ = write_to(stderr(), as_note(text).replace('\n', line_end).as_bytes());
}
