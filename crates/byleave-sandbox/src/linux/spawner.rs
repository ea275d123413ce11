//! The process that forks for a supervisor, which has too many threads to do so itself.

use super::messages::{self, SpawnerOrder};
use super::network::{Namespaces, Network};
use super::program::Program;
use super::sandbox::Sandbox;
use super::{init, monitor, sys};
use crate::error::{Error, Step};
use crate::spec::{Spec, Streams};
use crate::view::Layered;
use byleave_host::channel::Channel;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

/// Dropping it kills every sandbox that it has made.
pub struct Spawner {
    channel: Mutex<Channel>,
    pid: Pid,
}

impl Spawner {
    /// This process must still have one thread.
    pub fn start() -> Result<Self, Error> {
        let (ours, theirs) = Channel::pair().step("make a socket pair")?;
        let pid = sys::fork(0, || serve(&theirs).map_or(1, |()| 0)).step("start a process")?;
        Ok(Self { channel: Mutex::new(ours), pid })
    }

    pub fn is_alive(&self) -> bool {
        let channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        !byleave_host::wait::has_input(channel.as_fd())
    }

    fn order<const N: usize>(
        &self,
        order: &SpawnerOrder,
        fds: &[BorrowedFd<'_>],
    ) -> Result<[OwnedFd; N], Error> {
        let channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send_with(order, fds).step("reach the process that starts commands")?;
        messages::receive_reply(&channel)
    }

    /// Makes a sandbox on a network of its own. Its init goes on working after this has returned.
    pub fn sandbox(&self, layered: Vec<Layered>) -> Result<Sandbox, Error> {
        self.start_sandbox(None, layered)
    }

    pub fn sandbox_on(&self, network: &Arc<Network>) -> Result<Sandbox, Error> {
        self.start_sandbox(Some(network), Vec::new())
    }

    fn start_sandbox(
        &self,
        network: Option<&Arc<Network>>,
        layered: Vec<Layered>,
    ) -> Result<Sandbox, Error> {
        let (ours, theirs) = Channel::pair().step("make a socket pair")?;
        let mut fds = vec![theirs.as_fd()];
        fds.extend(network.into_iter().flat_map(|network| network.namespaces()));
        let [init] = self.order(&SpawnerOrder::Sandbox, &fds)?;
        Sandbox::begin(ours, init, network.cloned(), layered)
    }

    pub fn prepare_on_host(&self, spec: Spec, streams: Streams) -> Result<Program, Error> {
        let (monitor, theirs) = Channel::pair().step("make a socket pair")?;
        self.order::<0>(&SpawnerOrder::MonitorOnHost, &[theirs.as_fd()])?;
        drop(theirs);
        Program::prepare(monitor, spec, streams, None)
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn serve(channel: &Channel) -> std::io::Result<()> {
    sys::block_all_signals()?;
    sys::ignore_signal(Signal::CHILD);
    sys::close_others(&mut [channel.as_fd().as_raw_fd()])?;
    sys::close_standard_streams()?;
    loop {
        let (order, fds) = channel.receive_with()?;
        let reply = match order {
            SpawnerOrder::Sandbox => start_init(fds).map(|init| vec![init]),
            SpawnerOrder::MonitorOnHost => start_monitor(fds).map(|()| Vec::new()),
        };
        messages::send_reply(channel, reply);
    }
}

fn start_monitor(mut fds: Vec<OwnedFd>) -> Result<(), Error> {
    let channel = fds.pop().ok_or_else(messages::too_many_descriptors)?;
    monitor::fork_on_host(channel.into(), Vec::new())
}

/// Returns a descriptor for the process.
fn start_init(fds: Vec<OwnedFd>) -> Result<OwnedFd, Error> {
    let mut fds = fds.into_iter();
    let channel = Channel::from(fds.next().ok_or_else(messages::too_many_descriptors)?);
    let network = Vec::from_iter(fds).try_into().ok().map(Namespaces);
    let own = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
    let forked = match &network {
        Some(network) => fork_in(network, own, || init::run(&channel, init::NetworkUse::Joined)),
        None => sys::fork(own | libc::CLONE_NEWUSER, || init::run(&channel, init::NetworkUse::Own)),
    };
    let pid = forked.map_err(|error| match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSPC | libc::EINVAL | libc::ENOSYS) => {
            Error::Namespaces(format!("creating one is refused: {error}"))
        }
        _ => Error::Setup(format!("cannot start a process: {error}")),
    })?;
    if network.is_none() {
        map_ids(pid).map_err(|error| {
            Error::Namespaces(format!("mapping the user into one is refused: {error}"))
        })?;
    }
    rustix::process::pidfd_open(pid, PidfdFlags::empty()).step("watch the sandbox")
}

/// This process has to stay outside, so a go-between enters the network and starts the child as ours.
fn fork_in(
    network: &Namespaces,
    namespaces: libc::c_int,
    child: impl FnOnce() -> i32,
) -> std::io::Result<Pid> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    sys::fork(0, || {
        let started =
            network.enter().and_then(|()| sys::fork(namespaces | libc::CLONE_PARENT, child));
        let number = started
            .map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), Pid::as_raw_pid);
        i32::from(rustix::io::write(&writer, &number.to_ne_bytes()).is_err())
    })?;
    drop(writer);
    let mut number = (-libc::EIO).to_ne_bytes();
    rustix::io::retry_on_intr(|| rustix::io::read(&reader, &mut number))?;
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
