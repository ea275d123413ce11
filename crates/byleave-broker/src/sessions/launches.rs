//! The processes that host agents.

use crate::caller::Caller;
use crate::state::State;
use byleave_core::mode::Mode;
use byleave_core::session::{Launch, Options};
use byleave_core::{Failure, Result};
use byleave_host::id::random_id;
use byleave_host::os::process;
use byleave_store::Durability;
use std::os::fd::OwnedFd;
use std::sync::Arc;

impl State {
    pub fn register(&mut self, id: String, options: Options, caller: &Caller) -> Result<()> {
        if options.mode == Some(Mode::FullAccess) {
            self.require_approver(caller, "choose full-access")?;
        }
        if self.launches.contains_key(&id) {
            return Err(Failure::new("another launch has this id"));
        }
        let (process, pidfd) = process::identify(caller.peer)?;
        self.add_launch(Launch { id: id.into(), process, options }, pidfd)
    }

    fn add_launch(&mut self, launch: Launch, pidfd: Arc<OwnedFd>) -> Result<()> {
        self.change(Durability::Lazy, |state| state.store.add_launch(&launch, &state.id))?;
        self.launches.insert(launch.id.to_string(), (launch, pidfd));
        self.reaper.wake();
        Ok(())
    }

    pub fn is_hosted(&self, id: &str, pid: u32) -> Result<bool> {
        let Some((launch, _)) = self.launches.get(id) else { return Ok(false) };
        // A command on the host descends from its supervisor, and not from the launch.
        let mut hosts = vec![launch.process];
        for (job, _) in self.jobs.values() {
            if self.session(&job.session)?.launch.as_deref() == Some(id) {
                hosts.extend(job.lease.as_ref().map(|lease| lease.holder));
            }
        }
        Ok(process::lineage(pid).any(|above| hosts.contains(&above.process)))
    }

    /// Registers the agent that ran an installed hook, directly or through a shell, so that its commands cannot answer.
    pub fn adopt_agent(&mut self, agent: &str, peer: u32) -> Result<Option<String>> {
        let Some(found) = process::lineage(peer).skip(1).take(2).find(|above| above.name == agent)
        else {
            return Ok(None);
        };
        if let Some((launch, _)) =
            self.launches.values().find(|(launch, _)| launch.process == found.process)
        {
            return Ok(Some(launch.id.to_string()));
        }
        let Some(pidfd) = process::watch(found.process) else { return Ok(None) };
        let id = random_id(16)?;
        let launch =
            Launch { id: id.clone().into(), process: found.process, options: Options::default() };
        self.add_launch(launch, pidfd.into())?;
        Ok(Some(id))
    }

    pub fn end_launch(&mut self, id: &str) -> Result<()> {
        for session in self
            .store
            .open_sessions()?
            .iter()
            .filter(|session| session.launch.as_deref() == Some(id))
        {
            self.end_session(&session.id)?;
        }
        self.change(Durability::Lazy, |state| state.store.remove_launch(id))?;
        self.launches.remove(id);
        Ok(())
    }
}
