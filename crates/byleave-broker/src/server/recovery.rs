//! What a dead broker, a dead holder or a passed deadline leaves behind.

use crate::jobs::leases::lose;
use crate::locked;
use crate::sessions::endings::end_session_without_waiting;
use crate::sessions::launches::end_launch;
use crate::state::Broker;
use crate::state::processes::{Watched, holder};
use crate::team::copies;
use byleave_core::Result;
use byleave_core::id::SessionId;
use byleave_core::job::JobEvent;
use byleave_core::ledger::Ending;
use byleave_core::request::RequestState;
use byleave_core::session::Process;
use byleave_host::os::process;
use byleave_host::wait;
use byleave_store::Store;
use std::os::fd::AsFd;
use std::time::Duration;

/// How long a killed process may take from closing its connections to its exit.
const DYING: Duration = Duration::from_secs(1);
const NOT_TAKEN: &str = "no worker took it before its approval expired";

/// Picks up from this home's last broker: its requests and grants are dead, and its jobs and launches carry on if
/// their processes do.
pub(super) fn recover(broker: &Broker) -> Result<()> {
    for job in broker.read(|store| store.open_jobs(None))? {
        let Some(lease) = job.lease.as_ref().filter(|lease| lease.broker == broker.id) else {
            continue;
        };
        match process::watch(lease.holder) {
            Some(exit) => {
                broker.processes.hold(job.clone(), exit.into());
                broker.tell_holder(&job.id);
            }
            None => lose(broker, &job, JobEvent::HolderGone { token: lease.token })?,
        }
    }
    for launch in broker.read(|store| store.launches(&broker.id))? {
        match process::watch(launch.process) {
            Some(exit) => broker.processes.add_launch(launch, exit.into()),
            None => end_launch(broker, &launch.id)?,
        }
    }
    expire_broker(broker, &broker.id)
}

pub(super) fn end_requests_of(broker: &Broker, gone: &str) -> Result<()> {
    for request in broker.read(|store| store.waiting_at(gone))? {
        locked::end(
            broker,
            &request.session,
            Ending::Request(request.id, RequestState::BrokerRestarted),
        )?;
    }
    Ok(())
}

/// Ends what depended on a broker that is gone.
pub(super) fn expire_broker(broker: &Broker, gone: &str) -> Result<()> {
    end_requests_of(broker, gone)?;
    for request in broker.read(|store| store.unclaimed_at(gone))? {
        locked::end(broker, &request.session, Ending::Broker(request.id))?;
    }
    for session in broker.read(Store::open_sessions)? {
        let was_its_own = session.ephemeral && !session.remote && session.broker == gone;
        if was_its_own && broker.read(|store| store.open_jobs(Some(&session.id)))?.is_empty() {
            end_session_without_waiting(broker, session.id)?;
        }
    }
    Ok(())
}

pub(super) fn holder_gone(broker: &Broker, gone: Process) -> Result<()> {
    for job in broker.processes.jobs().iter().filter(|job| holder(job) == Some(gone)) {
        lose(broker, job, JobEvent::HolderGone { token: job.token().unwrap_or_default() })?;
        broker.processes.release(&job.id);
        let session = broker.session(&job.session)?;
        if broker.is_call_over(&job.session, &job.call) {
            let call = job.call.clone();
            broker.workspaces.without_waiting(move |it| it.end_call(&session.id, &call));
        }
    }
    broker.processes.remove_holder(gone);
    Ok(())
}

/// A process that is killed closes its connections just before it exits. If it holds one of the session's jobs, this
/// waits for that moment, so that the job counts as lost, and not as cancelled by the end of its session.
pub(super) fn notice_exit(broker: &Broker, session: &SessionId, pid: u32) -> Result<()> {
    for (watched, exit) in broker.processes.watched() {
        if let Watched::Holder(process) = watched
            && process.pid == pid
            && broker.processes.holds(|job| job.session == *session && holder(job) == Some(process))
            && wait::for_input([Some(exit.as_fd())], Some(DYING))
                .is_ok_and(|[has_exited]| has_exited)
        {
            holder_gone(broker, process)?;
        }
    }
    Ok(())
}

/// Ends what has run out. Returns the time until something else will.
pub(super) fn end_overdue(broker: &Broker) -> Result<Option<Duration>> {
    let (now, mut next) = broker.read(|store| Ok((store.now()?, store.next_deadline()?)))?;
    if next.is_some_and(|deadline| deadline <= now) {
        for request in broker.read(|store| store.expired_requests(now))? {
            if request.machine.is_some() {
                copies::expire(broker, &request)?;
                continue;
            }
            locked::end(
                broker,
                &request.session,
                Ending::Request(request.id, RequestState::Expired),
            )?;
        }
        for job in broker.read(|store| store.overdue_jobs(now))? {
            lose(broker, &job, JobEvent::Expire)?;
        }
        for (session, ticket) in broker.read(|store| store.expired_grants(now))? {
            locked::end(broker, &session, Ending::Grant(ticket, NOT_TAKEN.into()))?;
        }
        next = broker.read(Store::next_deadline)?;
    }
    Ok(next.map(|next| next.duration_since(now).try_into().unwrap_or_default()))
}
