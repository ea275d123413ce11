//! The other brokers of a shared database: hears what they commit, shows them that this one is alive, and ends what
//! depended on one that has fallen silent.

use super::recovery::expire_broker;
use crate::lock::lock;
use crate::locked::release_session;
use crate::log::report;
use crate::state::Broker;
use byleave_core::event::{Event, Topic};
use byleave_core::page::Query;
use byleave_core::{Context, Result};
use byleave_store::{Durability, Store};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const BATCH: u32 = 1000;
const RETRY: Duration = Duration::from_millis(500);

/// Does nothing if this broker has its database to itself. `last_event` is the last that it has seen.
pub(super) fn join(broker: &Arc<Broker>, last_event: u64) -> Result<()> {
    let Some(server) = broker.database.shared().cloned() else { return Ok(()) };
    let log = Arc::new(EventLog { broker: Arc::clone(broker), seen: Mutex::new(last_event) });
    let mut heartbeat = Heartbeat {
        log: Arc::clone(&log),
        steady_since: Instant::now(),
        last: Instant::now(),
        judging: None,
    };
    heartbeat.renew()?;
    let beat = move || loop {
        let pause = heartbeat.beat().unwrap_or_else(|failure| {
            report(failure);
            RETRY
        });
        thread::sleep(pause);
    };
    thread::Builder::new().spawn(beat).doing("start a thread")?;
    thread::Builder::new()
        .spawn(move || server.listen(|| log.catch_up()))
        .doing("start a thread")?;
    Ok(())
}

struct EventLog {
    broker: Arc<Broker>,
    seen: Mutex<u64>,
}

impl EventLog {
    /// What cannot be read now is read next time.
    fn catch_up(&self) {
        let mut seen = lock(&self.seen);
        loop {
            let query = Query { oldest_first: true, after: Some(*seen), ..Query::newest(BATCH) };
            let Ok(events) = self.broker.read(|store| store.page::<Event>(None, &query)) else {
                return;
            };
            if events.first().is_some_and(|(first, _)| *first > *seen + 1) {
                self.bridge_gap();
            }
            self.broker.publish(&events);
            for (number, event) in &events {
                if self.follow(event).is_err() {
                    return;
                }
                *seen = *number;
            }
            if events.len() < BATCH as usize {
                return;
            }
        }
    }

    fn follow(&self, event: &Event) -> Result<()> {
        let broker = &self.broker;
        if matches!(event.topic, Topic::Session | Topic::Request)
            && broker.slots.may_remember(&event.session)
        {
            broker.chores.catch_up_later(event.session.as_str().into());
        }
        if event.topic == Topic::Session && event.state == "ended" {
            self.release_if_ended(&event.session)?;
        }
        Ok(())
    }

    fn release_if_ended(&self, id: &str) -> Result<()> {
        let session = self.broker.read(|store| store.session(id))?;
        if let Some(session) = session.filter(|session| session.ended && !session.remote) {
            release_session(&self.broker.home, &session);
        }
        Ok(())
    }

    /// Some events have been pruned unseen, so anything may have changed.
    fn bridge_gap(&self) {
        self.broker.watchers.wake_all();
        for job in self.broker.processes.jobs() {
            self.broker.tell_holder(&job.id);
        }
        for session in self.broker.slots.sessions() {
            self.release_if_ended(&session).unwrap_or_else(report);
            self.broker.chores.catch_up_later(session);
        }
    }
}

struct Heartbeat {
    log: Arc<EventLog>,
    /// When this broker's unbroken run of renewals began.
    steady_since: Instant,
    last: Instant,
    /// Ending a silent broker's requests waits for their sessions, which must not hold up this broker's renewals.
    judging: Option<thread::JoinHandle<()>>,
}

impl Heartbeat {
    /// Returns the lease's length.
    fn renew(&mut self) -> Result<Duration> {
        let broker = &self.log.broker;
        let lease = broker.policies.own_settings().jobs.lease();
        broker.change(Durability::Lazy, |store| {
            store.renew_broker(&broker.id, store.now()? + lease)
        })?;
        let now = Instant::now();
        if now - self.last > lease / 2 {
            self.steady_since = now;
        }
        self.last = now;
        Ok(lease)
    }

    /// Returns the time until the next beat.
    fn beat(&mut self) -> Result<Duration> {
        let lease = self.renew()?;
        let broker = Arc::clone(&self.log.broker);
        self.log.catch_up();
        // The leases of other brokers' jobs run out without an event.
        broker.chores.wake();
        // After an outage of the database every broker looks dead, so the others get a lease's time to speak.
        let can_judge = self.last - self.steady_since >= lease && self.last.elapsed() <= lease / 2;
        if can_judge && self.judging.as_ref().is_none_or(thread::JoinHandle::is_finished) {
            let now = broker.read(Store::now)?;
            let silent = broker.read(|store| store.silent_brokers(now))?;
            if !silent.is_empty() {
                let expire = move |gone: &String| {
                    expire_broker(&broker, gone)?;
                    broker.change(Durability::Lazy, |store| store.forget_broker(gone, now))
                };
                let judge = move || silent.iter().try_for_each(expire).unwrap_or_else(report);
                self.judging = Some(thread::Builder::new().spawn(judge).doing("start a thread")?);
            }
        }
        Ok(lease / 5)
    }
}
