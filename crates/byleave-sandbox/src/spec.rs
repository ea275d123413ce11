//! A program that is to run, and what is heard of it.

use crate::error::Error;
use byleave_core::text::OsText;
use byleave_host::caller::Variables;
use byleave_host::os::attributes::Attributes;
use byleave_host::terminal::TerminalUse;
use byleave_proxy::ProxyUse;
use serde::{Deserialize, Serialize};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Confinement {
    Sandbox,
    /// On the host. If it is interrupted or killed, so is everything that it started.
    Host,
    /// On the host, with its own children left to it.
    Agent,
}

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<OsText>,
    pub env: Variables,
    pub cwd: OsText,
    pub confinement: Confinement,
    pub attributes: Attributes,
    /// Gives it a pseudo-terminal of its own.
    pub terminal: Option<TerminalUse>,
    /// Whether it stays in this process's group, and so gets the signals of this process's terminal by itself. Only for
    /// the host, and only without a terminal of its own.
    pub shares_group: bool,
    pub limits: Option<Limits>,
    /// Which of its calls go to a guard. Only in a sandbox.
    pub traps: Option<Traps>,
    pub proxy_use: ProxyUse,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Traps {
    All,
    /// For a program that may change no file of the host's.
    AllButChanges,
}

impl Spec {
    /// The number of [`Streams::extra`] in the program. Far above the descriptors that scripts pick for themselves.
    pub const EXTRA_FD: i32 = 97;

    pub fn new(
        argv: Vec<OsText>,
        cwd: OsText,
        confinement: Confinement,
        attributes: Attributes,
    ) -> Self {
        Self {
            argv,
            env: Vec::new(),
            cwd,
            confinement,
            attributes,
            terminal: None,
            shares_group: false,
            limits: None,
            traps: None,
            proxy_use: ProxyUse::Always,
        }
    }
}

pub struct Streams {
    /// Standard input, output and error.
    pub standard: [OwnedFd; 3],
    pub extra: Option<OwnedFd>,
}

impl Streams {
    /// Undoes [`Self::borrowed`].
    pub(crate) fn from_received(fds: Vec<OwnedFd>) -> Option<Self> {
        let mut fds = fds.into_iter();
        Some(Self { standard: [fds.next()?, fds.next()?, fds.next()?], extra: fds.next() })
    }

    pub(crate) fn borrowed(&self) -> Vec<BorrowedFd<'_>> {
        self.standard.iter().chain(&self.extra).map(AsFd::as_fd).collect()
    }

    pub fn of_this_process() -> std::io::Result<Self> {
        use rustix::stdio::{stderr, stdin, stdout};
        let [input, output, errors] =
            [stdin(), stdout(), stderr()].map(|stream| stream.try_clone_to_owned());
        Ok(Self { standard: [input?, output?, errors?], extra: None })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub time: Duration,
    /// Threads count too. This and memory are measured only in a sandbox.
    pub processes: u64,
    pub memory_bytes: u64,
}

/// Why a program's monitor killed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Breach {
    Time,
    Processes,
    Memory,
    /// It opened a hidden or protected file in the moment after the host replaced that.
    Uncovered,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The program can start. The number is its monitor's, as the program would see it.
    Ready {
        monitor: u32,
    },
    Failed(Error),
    Stopped,
    /// It has tried to use a terminal that it was to get only then.
    WantsTerminal,
    /// The TCP ports on which its processes listen in the sandbox have changed.
    Listening(Vec<u16>),
    /// It has read the notice that stands in for this hidden file.
    ReadHidden(OsText),
    /// `status` is as a shell reports it. Unless it has left processes, nothing follows.
    Exited {
        status: u8,
        was_signalled: bool,
        left_processes: bool,
    },
    /// The last process that it left has ended, with this status.
    Finished {
        status: u8,
    },
    /// All of its processes have been killed.
    Breached(Breach),
}
