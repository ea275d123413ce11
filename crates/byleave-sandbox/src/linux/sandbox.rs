//! A sandbox, seen from its supervisor.

use super::messages::{self, InitOrder};
use super::network::Network;
use super::program::{InitProcess, Program};
use crate::error::{Error, Step};
use crate::spec::{Spec, Streams};
use crate::view::{Layered, Mount, View};
use byleave_host::channel::Channel;
use byleave_host::path::rebase;
use byleave_host::wait;
use rustix::event::{PollFd, PollFlags};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Its programs can see and signal each other. It lasts while this value or one of them does.
pub struct Sandbox {
    channel: Channel,
    init: Arc<InitProcess>,
    /// A network of its own is known only once it has begun.
    network: Option<Arc<Network>>,
    has_begun: bool,
    root: Option<PreparedRoot>,
    /// A monitor on a copy of that root, for the next program.
    next_monitor: Option<Channel>,
}

/// The root from which each program gets a copy, and what it was built from.
struct PreparedRoot {
    view: View,
    files: Vec<Option<(u64, u64)>>,
    /// These signal a change to the host's mounts and to the root's, which loses the one on a file that the host
    /// replaces.
    mounts: [OwnedFd; 2],
}

/// Where the host has a path of the view, if that lies in a directory that is mounted from elsewhere.
fn point_on_host(view: &View, path: &Path) -> Option<PathBuf> {
    match path.ancestors().skip(1).find_map(|above| Some((above, view.get(above)?)))? {
        (above, Mount::Bind { source, .. }) if source != above => rebase(path, above, source),
        _ => None,
    }
}

/// Tells apart the files that the view's mounts show, hide or stand on. A mount stays on its file when that is renamed.
fn identify_files(view: &View) -> Vec<Option<(u64, u64)>> {
    let identify = |file: &Path| file.symlink_metadata().ok().map(|it| (it.dev(), it.ino()));
    let files = view.iter().filter_map(|(path, mount)| match mount {
        Mount::Bind { source, .. } => Some(source),
        Mount::Hide | Mount::Redacted(_) => Some(path),
        _ => None,
    });
    let points = view.keys().filter_map(|path| point_on_host(view, path));
    files.map(|file| identify(file)).chain(points.map(|point| identify(&point))).collect()
}

impl PreparedRoot {
    fn has_same_mounts(&self) -> bool {
        let mut fds = self.mounts.each_ref().map(|mounts| PollFd::new(mounts, PollFlags::PRI));
        let changes = wait::for_events(&mut fds, Some(Duration::ZERO));
        changes.is_ok_and(|changes| !changes.contains(&true))
    }
}

impl Sandbox {
    pub(super) fn begin(
        channel: Channel,
        init: OwnedFd,
        network: Option<Arc<Network>>,
        layered: Vec<Layered>,
    ) -> Result<Self, Error> {
        let init = Arc::new(InitProcess::new(init));
        let sandbox =
            Self { channel, init, network, has_begun: false, root: None, next_monitor: None };
        sandbox.order(&InitOrder::Begin(layered)).map(|()| sandbox)
    }

    fn order(&self, order: &InitOrder) -> Result<(), Error> {
        self.channel.send(order).step("reach the sandbox")
    }

    pub fn is_alive(&self) -> bool {
        self.init.is_alive()
    }

    pub fn network(&mut self) -> Result<Arc<Network>, Error> {
        let network = match self.network.clone() {
            Some(network) if self.has_begun => network,
            Some(network) => {
                messages::receive_reply::<0>(&self.channel)?;
                messages::receive_reply::<0>(&self.channel).map(|[]| network)?
            }
            None => {
                let descriptors = messages::receive_reply(&self.channel)?;
                Network::new(descriptors, messages::receive_reply::<0>(&self.channel).err()).into()
            }
        };
        self.has_begun = true;
        Ok(Arc::clone(self.network.insert(network)))
    }

    /// A TCP socket that connects to the sandbox's loopback, wherever it is used.
    pub fn socket(&mut self, address: std::net::IpAddr) -> Result<OwnedFd, Error> {
        self.network()?;
        self.order(&InitOrder::Socket { is_ipv6: address.is_ipv6() })?;
        messages::receive_reply(&self.channel).map(|[socket]| socket)
    }

    fn prepare_root(&mut self, view: View) -> Result<(), Error> {
        self.network()?;
        let files = identify_files(&view);
        self.root
            .take_if(|root| root.view != view || root.files != files || !root.has_same_mounts());
        if self.root.is_some() {
            return Ok(());
        }
        self.next_monitor = None;
        let hosts_mounts = File::open("/proc/self/mountinfo").step("watch the host's mounts")?;
        let entries = view.iter().map(|(path, mount)| (path.clone().into(), mount.clone()));
        self.order(&InitOrder::BuildRoot(entries.collect()))?;
        let [roots_mounts] = messages::receive_reply(&self.channel)?;
        self.root = Some(PreparedRoot { view, files, mounts: [hosts_mounts.into(), roots_mounts] });
        Ok(())
    }

    fn start_monitor(&self, order: &InitOrder) -> Result<Channel, Error> {
        let (ours, theirs) = Channel::pair().step("make a socket pair")?;
        self.channel.send_with(order, &[theirs.as_fd()]).step("reach the sandbox")?;
        Ok(ours)
    }

    /// Has the next program's monitor get ready on another core, while the supervisor works out what is to run.
    pub fn expect_program(&mut self) {
        if self.root.is_some() && self.next_monitor.is_none() {
            // `prepare` tries again, and reports a failure.
            self.next_monitor = self.start_monitor(&InitOrder::AddMonitor).ok();
        }
    }

    fn prepare_as(
        &mut self,
        order: &InitOrder,
        view: View,
        spec: Spec,
        streams: Streams,
    ) -> Result<Program, Error> {
        self.prepare_root(view)?;
        // One that waits says nothing. The sandbox's programs may have killed it.
        let waiting = self.next_monitor.take().filter(|it| !wait::has_input(it.as_fd()));
        let monitor = waiting.map_or_else(|| self.start_monitor(order), Ok)?;
        let mut program = Program::prepare(monitor, spec, streams, Some(Arc::clone(&self.init)))?;
        program.network = self.network.clone();
        Ok(program)
    }

    /// Sets a program up beside the sandbox's others. The root is built again only if it would differ.
    pub fn prepare(&mut self, view: View, spec: Spec, streams: Streams) -> Result<Program, Error> {
        self.prepare_as(&InitOrder::AddMonitor, view, spec, streams)
    }

    /// Sets up a program that has the sandbox to itself.
    pub fn prepare_alone(
        mut self,
        view: View,
        spec: Spec,
        streams: Streams,
    ) -> Result<Program, Error> {
        self.prepare_as(&InitOrder::BecomeMonitor, view, spec, streams)
    }
}
