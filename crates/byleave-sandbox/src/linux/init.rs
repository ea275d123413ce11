//! PID 1 of a sandbox. It builds the root, and starts a monitor for each program.
//!
//! The sandbox's programs can kill or stop a monitor, but not this process. So it kills whatever has lost its monitor.

use super::covers::Covers;
use super::inside::Inside;
use super::messages::{self, InitOrder};
use super::{layers, monitor, network, processes, restrict, root, sys};
use crate::error::{Error, Step};
use crate::spec::Report;
use crate::view::View;
use byleave_host::channel::Channel;
use byleave_host::os::signals::Signals;
use rustix::net::AddressFamily;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NetworkUse {
    Own,
    Joined,
}

struct Job {
    /// Held so that the supervisor sees it close only when all of the job's processes are gone.
    _channel: Channel,
    /// Its own copy of the root.
    mounts: File,
    covers: Rc<Covers>,
}

struct Init {
    /// The mount namespace that follows the host's, from which each root is built.
    host_mounts: File,
    /// The mount namespace that this process is in, unless building it has failed.
    root: Option<(File, Rc<Covers>)>,
    /// By their monitors.
    jobs: HashMap<Pid, Job>,
}

pub fn run(channel: &Channel, network: NetworkUse) -> i32 {
    let order =
        sys::close_others(&mut [channel.as_fd().as_raw_fd()]).and_then(|()| channel.receive());
    let Ok(InitOrder::Begin(layered)) = order else { return 1 };
    match Init::begin(network) {
        Ok((init, own_network)) => {
            messages::send_reply(channel, Ok(own_network));
            let mounted = Vec::from_iter(layered.iter().map(layers::mount));
            let mounted = mounted.into_iter().collect::<Result<(), _>>().step("mount an overlay");
            messages::send_reply(channel, mounted.map(|()| Vec::new()));
            init.serve(channel).map_or(1, |()| 0)
        }
        Err(error) => {
            messages::send_reply(channel, Err(error));
            1
        }
    }
}

fn own_namespace(kind: &str) -> Result<File, Error> {
    File::open(format!("/proc/self/ns/{kind}")).step("hold the sandbox's namespaces")
}

impl Init {
    /// Also returns the descriptors of its network, if that is its own.
    fn begin(network: NetworkUse) -> Result<(Self, Vec<OwnedFd>), Error> {
        process::set_parent_process_death_signal(Some(Signal::KILL)).step("follow the spawner")?;
        process::setsid().step("start a session")?;
        sys::reset_signal(Signal::CHILD);
        root::follow_host()?;
        let mut own_network = Vec::new();
        if network == NetworkUse::Own {
            sys::unshare(libc::CLONE_NEWNET).map_err(|error| {
                Error::Namespaces(format!("making a network is refused: {error}"))
            })?;
            sys::raise_loopback().step("bring up the sandbox's loopback")?;
            for kind in ["user", "net", "mnt"] {
                own_network.push(own_namespace(kind)?.into());
            }
            own_network.push(network::open_name_server().step("open the name server's socket")?);
        }
        let host_mounts = own_namespace("mnt")?;
        // This process and the monitors lead to the host's files, and may remember the whole environment.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("hide from commands")?;
        restrict::apply()?;
        Ok((Self { host_mounts, root: None, jobs: HashMap::new() }, own_network))
    }

    fn serve(mut self, channel: &Channel) -> std::io::Result<()> {
        let children = Signals::catch(&[Signal::CHILD])?;
        loop {
            let sources = [Some(channel.as_fd()), Some(children.as_fd())];
            let [has_order, _] = byleave_host::wait::for_input(sources, None)?;
            while children.take().is_some() {}
            self.reap();
            if !has_order {
                continue;
            }
            match channel.receive_with()? {
                (InitOrder::BuildRoot(entries), _) => {
                    let view = entries.into_iter().map(|(path, it)| (path.to_path_buf(), it));
                    messages::send_reply(channel, self.build_root(&view.collect()));
                }
                (InitOrder::AddMonitor, fds) => self.add_monitor(fds),
                (InitOrder::BecomeMonitor, fds) => {
                    self.become_monitor(fds);
                    return Ok(());
                }
                (InitOrder::Socket { is_ipv6 }, _) => {
                    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                    messages::send_reply(channel, network::new_socket(family).map(|it| vec![it]));
                }
                (InitOrder::Begin(_), _) => return Ok(()),
            }
        }
    }

    fn build_root(&mut self, view: &View) -> Result<Vec<OwnedFd>, Error> {
        self.root = None;
        let covers = Rc::new(Covers::of(view));
        self.cover_running_jobs(&covers);
        root::enter_mounts(self.host_mounts.as_fd()).step("look at the host's files")?;
        sys::unshare(libc::CLONE_NEWNS).step("make a mount namespace")?;
        root::build(view)?;
        let mounts = File::open("/proc/self/mountinfo").step("watch the mounts")?;
        self.root = Some((own_namespace("mnt")?, covers));
        Ok(vec![mounts.into()])
    }

    /// A program can look through `/proc` at the root of another, so an older root must not show what the new one
    /// hides.
    fn cover_running_jobs(&self, covers: &Covers) {
        for (monitor, job) in &self.jobs {
            let entered = root::enter_mounts(job.mounts.as_fd());
            if entered.is_err() || covers.add_to(&job.covers).is_err() {
                let _ = process::kill_process(*monitor, Signal::KILL);
            }
        }
    }

    /// Without a root, or without its descriptor, the monitor's channel just closes.
    fn become_monitor(&self, mut fds: Vec<OwnedFd>) {
        if let (Some(channel), Some((mounts, covers))) = (fds.pop(), &self.root) {
            let (host_mounts, own_mounts) = (self.host_mounts.as_fd(), mounts.as_fd());
            let inside = Inside { host_mounts, own_mounts, covers, has_company: false };
            monitor::run(&channel.into(), Some(&inside));
        }
    }

    fn add_monitor(&mut self, mut fds: Vec<OwnedFd>) {
        let Some(channel) = fds.pop().map(Channel::from) else { return };
        match self.start_monitor(&channel) {
            Ok((monitor, mounts, covers)) => {
                self.jobs.insert(monitor, Job { _channel: channel, mounts, covers });
            }
            Err(error) => _ = channel.send(&Report::Failed(error)),
        }
    }

    /// Also returns the job's copy of the root, and what that covers.
    fn start_monitor(&self, channel: &Channel) -> Result<(Pid, File, Rc<Covers>), Error> {
        let (root, covers) =
            self.root.as_ref().ok_or("it has no root").step("enter the sandbox")?;
        sys::unshare(libc::CLONE_NEWNS).step("make a mount namespace")?;
        let started = own_namespace("mnt").and_then(|mounts| {
            let inside = Inside {
                host_mounts: self.host_mounts.as_fd(),
                own_mounts: mounts.as_fd(),
                covers,
                has_company: !self.jobs.is_empty(),
            };
            let kept = [channel.as_fd(), inside.host_mounts, inside.own_mounts];
            let mut kept = kept.map(|fd| fd.as_raw_fd());
            let monitor = sys::fork(0, || {
                if sys::close_others(&mut kept).is_ok() {
                    monitor::run(channel, Some(&inside));
                }
                0
            });
            Ok((monitor.step("start a process")?, mounts, Rc::clone(covers)))
        });
        if root::enter_mounts(root.as_fd()).is_err() {
            // The next job would get this one's mounts.
            std::process::exit(1);
        }
        started
    }

    fn reap(&mut self) {
        let (mut ended, mut may_have_strays) = (Vec::new(), false);
        loop {
            let mut has_seen_strays = false;
            let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
            while let Ok(Some((pid, status))) = process::wait(options) {
                if status.stopped() {
                    let _ = process::kill_process(pid, Signal::KILL);
                } else if let Some(job) = self.jobs.remove(&pid) {
                    ended.push(job);
                    may_have_strays |= status.exit_status() != Some(0);
                } else {
                    has_seen_strays = true;
                }
            }
            if !may_have_strays || !(self.kill_strays() || has_seen_strays) {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Kills the processes that no monitor is above, and says whether there were any.
    fn kill_strays(&self) -> bool {
        let tree = processes::Tree::read(Path::new("/proc"));
        if !tree.is_readable {
            // Only the end of the whole sandbox is sure to reach them.
            std::process::exit(1);
        }
        let orphans = tree.children(Pid::INIT).filter(|child| !self.jobs.contains_key(child));
        let strays: Vec<Pid> =
            orphans.flat_map(|orphan| [orphan].into_iter().chain(tree.below(orphan))).collect();
        for stray in &strays {
            let _ = process::kill_process(*stray, Signal::KILL);
        }
        !strays.is_empty()
    }
}
