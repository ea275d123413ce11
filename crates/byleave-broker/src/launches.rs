//! The processes that host agents.

use crate::caller::Caller;
use crate::process;
use crate::state::State;
use byleave_assess::id::random_id;
use byleave_core::Result;
use byleave_core::mode::Mode;
use byleave_core::session::{Launch, Options, Process};
use byleave_store::Durability;
use std::os::fd::OwnedFd;
use std::sync::Arc;

impl State {
    pub fn register(&mut self, options: Options, caller: &Caller) -> Result<String> {
        if options.mode == Some(Mode::FullAccess) {
            self.require_approver(caller, "choose full-access")?;
        }
        let (process, pidfd) = process::identify(caller.peer)?;
        self.add_launch(process, pidfd, options)
    }

    fn add_launch(
        &mut self,
        process: Process,
        pidfd: Arc<OwnedFd>,
        options: Options,
    ) -> Result<String> {
        let launch = Launch { id: random_id(16)?, process, options };
        self.change(Durability::Lazy, |state| state.store.add_launch(&launch, &state.id))?;
        self.launches.insert(launch.id.clone(), (launch.clone(), pidfd));
        self.reaper.wake();
        Ok(launch.id)
    }

    pub fn is_hosted(&self, launch: &str, peer: u32) -> bool {
        self.launches.get(launch).is_some_and(|(launch, _)| {
            process::lineage(peer).any(|above| above.process == launch.process)
        })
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
            return Ok(Some(launch.id.clone()));
        }
        process::watch(found.process)
            .map(|pidfd| self.add_launch(found.process, pidfd.into(), Options::default()))
            .transpose()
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
