//! The processes that host agents.

use super::endings::end_session_without_waiting;
use crate::caller::Caller;
use crate::state::Broker;
use crate::state::processes::holder;
use byleave_core::id::LaunchId;
use byleave_core::mode::Mode;
use byleave_core::session::{Launch, Options};
use byleave_core::{Failure, Result};
use byleave_host::id::random_id;
use byleave_host::os::process;
use byleave_protocol::call;
use byleave_store::{Durability, Store};
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub(crate) fn register(
    caller: &Caller<'_>,
    call::Register { launch: id, options }: call::Register,
) -> Result<()> {
    if options.mode == Some(Mode::FullAccess) {
        caller.require_approver("choose full-access")?;
    }
    if caller.broker.processes.launch(&id).is_some() {
        return Err(Failure::new("another launch has this id"));
    }
    let (process, exit) = caller.identify()?;
    add(caller.broker, Launch { id, process, options }, exit)
}

fn add(broker: &Broker, launch: Launch, exit: Arc<OwnedFd>) -> Result<()> {
    broker.change(Durability::Lazy, |store| store.add_launch(&launch, &broker.id))?;
    broker.processes.add_launch(launch, exit);
    broker.chores.wake();
    Ok(())
}

pub(crate) fn is_hosted(caller: &Caller<'_>, call: call::IsHosted) -> Result<bool> {
    let broker = caller.broker;
    let Some(launch) = broker.processes.launch(&call.launch) else { return Ok(false) };
    // A command on the host descends from its supervisor, and not from the launch.
    let mut hosts = vec![launch.process];
    for job in broker.processes.jobs() {
        if broker.session(&job.session)?.launch.as_ref() == Some(&launch.id) {
            hosts.extend(holder(&job));
        }
    }
    Ok(process::lineage(call.process).any(|above| hosts.contains(&above.process)))
}

/// Registers the agent that ran an installed hook, directly or through a shell, so that its commands cannot answer.
pub(super) fn adopt_agent(broker: &Broker, agent: &str, hook: u32) -> Result<Option<LaunchId>> {
    let Some(found) = process::lineage(hook).skip(1).take(2).find(|above| above.name == agent)
    else {
        return Ok(None);
    };
    if let Some(known) = broker.processes.launch_of(found.process) {
        return Ok(Some(known));
    }
    let Some(exit) = process::watch(found.process) else { return Ok(None) };
    let id = LaunchId::from(random_id(16)?);
    let launch = Launch { id: id.clone(), process: found.process, options: Options::default() };
    add(broker, launch, exit.into())?;
    Ok(Some(id))
}

/// The launch stays known until its end is stored, so that a failure is tried again.
pub(crate) fn end_launch(broker: &Broker, id: &LaunchId) -> Result<()> {
    end_its_sessions(broker, id)?;
    broker.change(Durability::Lazy, |store| store.remove_launch(id))?;
    broker.processes.remove_launch(id);
    // A hook may have opened one meanwhile.
    end_its_sessions(broker, id)
}

fn end_its_sessions(broker: &Broker, id: &LaunchId) -> Result<()> {
    for session in broker.read(Store::open_sessions)? {
        if session.launch.as_ref() == Some(id) {
            end_session_without_waiting(broker, session.id)?;
        }
    }
    Ok(())
}
