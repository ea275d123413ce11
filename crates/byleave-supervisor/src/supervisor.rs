//! What a supervisor keeps for its session.

use crate::adapters::{Adapters, STACK_SIZE};
use crate::brokers::BrokerConnections;
use crate::ports::Ports;
use crate::sandboxes::Sandboxes;
use crate::service_notes::ServiceNotes;
use crate::trust::SessionAuthority;
use crate::view::{Caches, MountPoints};
use crate::wakers::JobWakers;
use byleave_core::{Context, Result};
use byleave_guard::MadeDirectories;
use byleave_host::os::{attributes, signals};
use byleave_host::relay;
use byleave_proxy::Names;
use byleave_sandbox::HolderSignals;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// In a process of its own.
    Session,
    /// In its asker's process.
    OneJob,
}

pub struct Supervisor {
    pub lifetime: Lifetime,
    pub adapters: &'static dyn Adapters,
    pub brokers: BrokerConnections,
    pub sandboxes: Arc<Sandboxes>,
    pub made: Arc<MadeDirectories>,
    pub ports: Arc<Ports>,
    pub names: Arc<Names>,
    pub authority: SessionAuthority,
    /// Taken for the first job, and mounted once.
    pub caches: OnceLock<Result<Caches>>,
    /// Those of the last job that had only the session's profile, which the next is likely to need again.
    pub mount_points: Mutex<Option<Arc<MountPoints>>>,
    pub service_notes: Arc<ServiceNotes>,
    pub wakers: Arc<JobWakers>,
}

impl Supervisor {
    /// This process must still have one thread.
    pub fn start(lifetime: Lifetime, adapters: &'static dyn Adapters) -> Result<Arc<Self>> {
        // Each repository and each connection takes descriptors. A command gets its asker's own limits.
        attributes::raise_limits();
        let signals = HolderSignals::catch().doing("catch signals")?;
        let (sandboxes, wakers) = (Arc::new(Sandboxes::new()?), Arc::new(JobWakers::default()));
        let ports = Ports::new(Arc::clone(&sandboxes), Arc::clone(&wakers));
        let brokers = BrokerConnections::default();
        let supervisor = Arc::new(Self {
            lifetime,
            adapters,
            brokers,
            sandboxes,
            made: Arc::default(),
            ports: ports.into(),
            names: Arc::default(),
            authority: SessionAuthority::default(),
            caches: OnceLock::new(),
            mount_points: Mutex::default(),
            service_notes: Arc::default(),
            wakers,
        });
        supervisor.spawn(move |supervisor| supervisor.wakers.follow(&signals))?;
        Ok(supervisor)
    }

    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let supervisor = Arc::clone(self);
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
            if supervisor.lifetime == Lifetime::OneJob {
                signals::leave_to_other_threads(relay::FORWARDED);
            }
            work(&supervisor)
        });
        thread.doing("start a thread")
    }
}
