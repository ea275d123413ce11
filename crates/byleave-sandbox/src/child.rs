//! A program that is ready to run, seen from the process that asked for it.

use crate::keeper;
use crate::link::{Order, Report};
use crate::{Breach, Door, Error, Limits, Network, Step, View, sys, view};
use byleave_host::terminal::{self, Pty};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

pub enum Confinement {
    Sandbox,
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
    /// Its standard output and error, where they are not this process's.
    pub streams: [Option<OwnedFd>; 2],
    pub limits: Option<Limits>,
    /// A sandbox joins this network instead of making one.
    pub network: Option<Network>,
}

impl Spec {
    pub fn new(argv: Vec<OsString>, cwd: PathBuf, confinement: Confinement) -> Self {
        Self {
            argv,
            env: Vec::new(),
            cwd,
            confinement,
            own_terminal: false,
            pass: None,
            streams: [None, None],
            limits: None,
            network: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// As a shell reports it: 128 plus the number for a signal.
    pub status: i32,
    /// The signal that this process received, passed on, and saw the program die of.
    pub interrupted_by: Option<i32>,
    /// Whether processes were still running in the sandbox, and were killed with it.
    pub left_processes: bool,
    pub breach: Option<Breach>,
}

/// Dropping it kills the program.
pub struct Child {
    keeper: Pid,
    pub(crate) link: OwnedFd,
    pub(crate) master: Option<OwnedFd>,
    /// Whether the program shares our process group, and so gets the terminal's signals by itself.
    pub(crate) shares_group: bool,
    /// A sandbox has these two.
    pub network: Option<Network>,
    pub door: Option<Door>,
}

/// A child whose keeper is at work on what needs no view.
pub struct Unfinished {
    child: Child,
    sandboxed: bool,
}

impl Unfinished {
    /// Completes the sandbox, but does not start the program. On the host the view is not used.
    pub fn finish(self, view: &View) -> Result<Child, Error> {
        let Self { mut child, sandboxed } = self;
        let unexpected = |report| match report {
            Some(Report::Failed(error)) => error,
            _ => Error::Setup("the sandbox's first process died while building it".into()),
        };
        if sandboxed {
            match Report::receive(&child.link) {
                Some(Report::Begun) => {}
                other => return Err(unexpected(other)),
            }
            // Once it has its view, the keeper closes its directory in `/proc` to us.
            if child.network.is_none() {
                child.network = Some(Network::of(child.keeper).step("hold the sandbox's network")?);
            }
            child.order(Order::Finish(view::pack(view).step("hand over the sandbox's view")?));
        }
        match Report::receive(&child.link) {
            Some(Report::Ready(door)) if door.is_some() == sandboxed => {
                child.door = door;
                Ok(child)
            }
            other => Err(unexpected(other)),
        }
    }
}

impl Child {
    /// For a program on the host: [`Self::begin`] and [`Unfinished::finish`] in one.
    pub fn prepare(spec: Spec) -> Result<Self, Error> {
        Self::begin(spec)?.finish(&View::new())
    }

    /// Forks the keeper, and returns without waiting for it. The process must have one thread.
    pub fn begin(spec: Spec) -> Result<Unfinished, Error> {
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
        let sandboxed = matches!(spec.confinement, Confinement::Sandbox);
        let own = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
        let keep = || keeper::run(&spec, &keepers_link, pty.as_ref());
        let forked = match &spec.network {
            _ if !sandboxed => sys::fork(0, keep),
            Some(network) => fork_in(network, own, keep),
            None => sys::fork(own | libc::CLONE_NEWUSER, keep),
        };
        let keeper = match forked {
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
            network: spec.network,
            door: None,
            shares_group: !sandboxed && pty.is_none(),
            master: pty.map(|pty| pty.master),
        };
        if sandboxed && child.network.is_none() {
            map_ids(keeper).map_err(|error| {
                Error::Namespaces(format!("mapping the user into one is refused: {error}"))
            })?;
        }
        child.order(Order::Begin);
        Ok(Unfinished { child, sandboxed })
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

/// This process has to stay outside, so a go-between enters the network and starts the child as ours.
fn fork_in(
    network: &Network,
    namespaces: libc::c_int,
    child: impl FnOnce() -> i32,
) -> std::io::Result<Pid> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    let go_between = sys::fork(0, || {
        let started =
            network.enter().and_then(|()| sys::fork(namespaces | libc::CLONE_PARENT, child));
        let number = started
            .map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), Pid::as_raw_pid);
        i32::from(rustix::io::write(&writer, &number.to_ne_bytes()).is_err())
    })?;
    drop(writer);
    let mut number = (-libc::EIO).to_ne_bytes();
    rustix::io::retry_on_intr(|| rustix::io::read(&reader, &mut number))?;
    let _ = rustix::process::waitpid(Some(go_between), WaitOptions::empty());
    let number = i32::from_ne_bytes(number);
    Pid::from_raw(number.max(0)).ok_or_else(|| std::io::Error::from_raw_os_error(-number))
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
