//! A program that is ready to run, seen from the process that asked for it.

use crate::keeper::{self, Order, Report};
use crate::root::View;
use crate::terminal::{self, Pty};
use crate::{Error, Step, sys};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

pub enum Confinement {
    Sandbox(View),
    /// On the host. If it is interrupted or killed, so is everything that it started.
    Host,
    /// On the host, with its own children left to it.
    Agent,
}

pub struct Spec {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub confinement: Confinement,
    /// Whether it gets a pseudo-terminal of its own when a person is at this one.
    pub own_terminal: bool,
    /// One more descriptor for the program, and the number that it has there.
    pub pass: Option<(OwnedFd, RawFd)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// As a shell reports it: 128 plus the number for a signal.
    pub status: i32,
    /// The signal that this process received, passed on, and saw the program die of.
    pub interrupted_by: Option<i32>,
    /// Whether processes were still running in the sandbox, and were killed with it.
    pub left_processes: bool,
}

/// Dropping it kills the program.
pub struct Child {
    keeper: Pid,
    pub(crate) link: OwnedFd,
    pub(crate) master: Option<OwnedFd>,
    /// Whether the program shares our process group, and so gets the terminal's signals by itself.
    pub(crate) shares_group: bool,
}

impl Child {
    /// Builds the sandbox, but does not start the program. The process must have one thread.
    pub fn prepare(spec: Spec) -> Result<Self, Error> {
        let (link, keepers_link) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )
        .step("make a socket pair")?;
        let pty = (spec.own_terminal && terminal::is_interactive())
            .then(Pty::mirror)
            .transpose()
            .step("open a pseudo-terminal")?;
        let sandboxed = matches!(spec.confinement, Confinement::Sandbox(_));
        let namespaces = libc::CLONE_NEWUSER
            | libc::CLONE_NEWNS
            | libc::CLONE_NEWPID
            | libc::CLONE_NEWNET
            | libc::CLONE_NEWIPC
            | libc::CLONE_NEWUTS;
        let keeper = match sys::fork(if sandboxed { namespaces } else { 0 }, || {
            keeper::run(&spec, &keepers_link, pty.as_ref())
        }) {
            Err(error)
                if sandboxed
                    && matches!(
                        error.raw_os_error(),
                        Some(
                            libc::EPERM | libc::EACCES | libc::ENOSPC | libc::EINVAL | libc::ENOSYS
                        )
                    ) =>
            {
                return Err(Error::Namespaces(format!("creating one is refused: {error}")));
            }
            forked => forked.step("start a process")?,
        };
        drop(keepers_link);
        let child = Self {
            keeper,
            link,
            shares_group: !sandboxed && pty.is_none(),
            master: pty.map(|pty| pty.master),
        };
        if sandboxed {
            map_ids(keeper).map_err(|error| {
                Error::Namespaces(format!("mapping the user into one is refused: {error}"))
            })?;
        }
        child.order(Order::Build);
        match Report::receive(&child.link) {
            Some(Report::Ready) => Ok(child),
            Some(Report::Failed(error)) => Err(error),
            _ => Err(Error::Setup("the sandbox's first process died while building it".into())),
        }
    }

    /// A keeper that is gone is noticed when its report is read.
    pub(crate) fn order(&self, order: Order) {
        order.send(&self.link);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.link, rustix::net::Shutdown::Both);
        let _ = rustix::process::kill_process(self.keeper, Signal::CONT);
        let _ = rustix::process::waitpid(Some(self.keeper), WaitOptions::empty());
    }
}

/// An ordinary user is mapped to itself alone. Root maps every id, so that files keep their owners.
fn map_ids(pid: Pid) -> std::io::Result<()> {
    let maps_all = rustix::thread::capabilities(None)?
        .effective
        .contains(CapabilitySet::SETUID | CapabilitySet::SETGID);
    let proc = PathBuf::from(format!("/proc/{}", pid.as_raw_nonzero()));
    std::fs::write(proc.join("setgroups"), "deny")?;
    for (file, own) in [
        ("uid_map", rustix::process::geteuid().as_raw()),
        ("gid_map", rustix::process::getegid().as_raw()),
    ] {
        let identity = |line: &str| {
            let mut fields = line.split_whitespace();
            fields
                .next()
                .zip(fields.nth(1))
                .map(|(first, count)| format!("{first} {first} {count}\n"))
        };
        let map = if maps_all {
            std::fs::read_to_string(format!("/proc/self/{file}"))?
                .lines()
                .filter_map(identity)
                .collect()
        } else {
            format!("{own} {own} 1")
        };
        std::fs::write(proc.join(file), map)?;
    }
    Ok(())
}
