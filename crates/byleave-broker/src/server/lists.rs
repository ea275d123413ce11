//! The calls that only list things.

use crate::caller::Caller;
use crate::state::watchers::Subscription;
use byleave_core::Result;
use byleave_core::job::Job;
use byleave_core::page::{Page, Query};
use byleave_core::session::Session;
use byleave_protocol::VERSION;
use byleave_protocol::call::{self, BrokerStatus, Counts, EventBatch};
use byleave_store::{Listed, Store};

const EVENT_BATCH: u32 = 500;

pub(super) fn status(_: &Caller<'_>, _: call::Status) -> Result<BrokerStatus> {
    let version = env!("CARGO_PKG_VERSION").into();
    Ok(BrokerStatus { pid: std::process::id(), version, protocol: VERSION })
}

pub(super) fn page<T: Listed>(caller: &Caller<'_>, query: &Query) -> Result<Page<T>> {
    caller.broker.read(|store| store.page(caller.viewer(), query))
}

pub(super) fn sessions(caller: &Caller<'_>, _: call::Sessions) -> Result<Vec<Session>> {
    caller.broker.read(|store| store.recent_sessions(1000))
}

pub(super) fn jobs(caller: &Caller<'_>, _: call::Jobs) -> Result<Vec<Job>> {
    caller.broker.read(|store| store.recent_jobs(200))
}

pub(super) fn census(caller: &Caller<'_>, _: call::Census) -> Result<Counts> {
    let [waiting_requests, queued_jobs, running_jobs] = caller.broker.read(Store::census)?;
    Ok(Counts { waiting_requests, queued_jobs, running_jobs })
}

pub(super) fn events(
    caller: &Caller<'_>,
    call::Events { after }: call::Events,
) -> Result<EventBatch> {
    // Read first: whatever is numbered up to it has been committed.
    let end = caller.broker.read(Store::last_event)?;
    let Some(after) = after.filter(|after| Store::keeps_events_after(*after, end)) else {
        return Ok(EventBatch { events: Vec::new(), last: end, has_gap: true });
    };
    let query = Query { oldest_first: true, after: Some(after), ..Query::newest(EVENT_BATCH) };
    let events = page(caller, &query)?;
    let last = events.last().map_or(end.max(after), |(number, _)| *number);
    Ok(EventBatch { events, last, has_gap: false })
}

pub(super) fn follow(
    caller: &Caller<'_>,
    call::Follow { after }: call::Follow,
) -> Result<(EventBatch, Vec<String>)> {
    let batch = caller.wait_for(Subscription::Everything, None, |_| {
        let batch = events(caller, call::Events { after: Some(after) })?;
        Ok((batch.has_gap || !batch.events.is_empty()).then_some(batch))
    })?;
    let concerned = caller.broker.read(|store| store.concerned_by_events(after, batch.last))?;
    Ok((batch, concerned))
}
