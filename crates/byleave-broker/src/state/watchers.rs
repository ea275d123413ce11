//! Follows the event log, and wakes whoever waits for what has changed.

use crate::state::State;
use byleave_core::Result;
use byleave_core::event::{Event, Topic};
use byleave_core::job::JobState;
use byleave_core::page::Query;
use byleave_core::request::RequestState;
use byleave_host::os::waker::Waker;
use std::sync::{Arc, Weak};

const BATCH: u32 = 1000;

pub(crate) enum Interest {
    Everything,
    /// Everything but output.
    Inbox,
    Requests,
    /// One request or job.
    Only(String),
}

impl Interest {
    fn covers(&self, event: &Event) -> bool {
        match self {
            Self::Everything => true,
            Self::Inbox => event.topic != Topic::Output,
            Self::Requests => event.topic == Topic::Request,
            Self::Only(id) => event.id == *id,
        }
    }
}

pub(crate) struct Watchers {
    /// The last event that was seen, the last that the inbox shows, and the last about a request.
    seen: u64,
    pub edition: u64,
    pub requests_edition: u64,
    wakers: Vec<(Weak<Waker>, Interest)>,
}

impl Watchers {
    pub fn new(seen: u64) -> Self {
        Self { seen, edition: seen, requests_edition: seen, wakers: Vec::new() }
    }

    /// The waker is woken until it is dropped.
    pub fn subscribe(&mut self, interest: Interest) -> Result<Arc<Waker>> {
        let waker = Waker::new()?;
        self.wakers.retain(|(waker, _)| waker.strong_count() > 0);
        self.wakers.push((Arc::downgrade(&waker), interest));
        Ok(waker)
    }

    pub fn wake(&self, is_concerned: impl Fn(&Interest) -> bool) {
        let concerned = self.wakers.iter().filter(|(_, interest)| is_concerned(interest));
        concerned.filter_map(|(waker, _)| waker.upgrade()).for_each(|waker| waker.wake());
    }
}

impl State {
    /// Acts on what this broker or another has committed. What cannot be read now is read next time.
    pub fn catch_up(&mut self) {
        loop {
            let query = Query {
                oldest_first: true,
                after: Some(self.watchers.seen),
                ..Query::newest(BATCH)
            };
            let Ok(events) = self.store.page::<Event>(None, &query) else { return };
            if events.first().is_some_and(|(first, _)| *first > self.watchers.seen + 1) {
                // Those in between have been pruned.
                self.watchers.wake(|_| true);
                self.jobs
                    .keys()
                    .cloned()
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|job| self.tell_holder(job));
            }
            for (number, event) in &events {
                self.react(*number, event);
            }
            self.watchers.wake(|interest| events.iter().any(|(_, event)| interest.covers(event)));
            if events.len() < BATCH as usize {
                return;
            }
        }
    }

    fn react(&mut self, number: u64, event: &Event) {
        self.watchers.seen = number;
        if event.topic != Topic::Output {
            self.watchers.edition = number;
        }
        match event.topic {
            Topic::Request => {
                self.watchers.requests_edition = number;
                if event.state != RequestState::Waiting.name() {
                    self.askers.remove(&event.id);
                }
                // There may be a new deadline, or a job that is ready.
                self.reaper.wake();
            }
            Topic::Job if event.state == JobState::Queued.name() => self.reaper.wake(),
            Topic::Job if event.state != JobState::Running.name() => self.tell_holder(&event.id),
            _ => {}
        }
    }
}
