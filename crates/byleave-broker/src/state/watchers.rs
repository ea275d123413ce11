//! Wakes whoever waits for what has changed.

use crate::lock::lock;
use byleave_core::Result;
use byleave_core::event::{Event, Topic};
use byleave_host::os::waker::Waker;
use std::sync::{Arc, Mutex, Weak};

/// The events that a connection waits for.
pub(crate) enum Subscription {
    Everything,
    /// Everything but output.
    Inbox,
    Requests,
    /// Those about one request or job.
    Only(String),
}

impl Subscription {
    fn covers(&self, event: &Event) -> bool {
        match self {
            Self::Everything => true,
            Self::Inbox => event.topic != Topic::Output,
            Self::Requests => event.topic == Topic::Request,
            Self::Only(id) => event.id == *id,
        }
    }
}

/// The numbers of the last event that the inbox shows, and of the last about a request.
#[derive(Clone, Copy)]
pub(crate) struct Editions {
    pub inbox: u64,
    pub requests: u64,
}

pub(crate) struct Watchers {
    editions: Mutex<Editions>,
    wakers: Mutex<Vec<(Weak<Waker>, Subscription)>>,
}

impl Watchers {
    pub fn new(last_event: u64) -> Self {
        let editions = Mutex::new(Editions { inbox: last_event, requests: last_event });
        Self { editions, wakers: Mutex::default() }
    }

    pub fn editions(&self) -> Editions {
        *lock(&self.editions)
    }

    /// The waker is woken until it is dropped.
    pub fn subscribe(&self, subscription: Subscription) -> Result<Arc<Waker>> {
        let waker = Waker::new()?;
        let mut wakers = lock(&self.wakers);
        wakers.retain(|(waker, _)| waker.strong_count() > 0);
        wakers.push((Arc::downgrade(&waker), subscription));
        Ok(waker)
    }

    /// Events can come out of order. All before the latest have been committed, so an edition never goes back.
    pub fn tell(&self, events: &[(u64, Event)]) {
        if events.is_empty() {
            return;
        }
        for (number, event) in events {
            let mut editions = lock(&self.editions);
            if Subscription::Inbox.covers(event) {
                editions.inbox = editions.inbox.max(*number);
            }
            if Subscription::Requests.covers(event) {
                editions.requests = editions.requests.max(*number);
            }
        }
        self.wake(|subscription| events.iter().any(|(_, event)| subscription.covers(event)));
    }

    pub fn wake_all(&self) {
        self.wake(|_| true);
    }

    fn wake(&self, is_concerned: impl Fn(&Subscription) -> bool) {
        for (waker, _) in lock(&self.wakers).iter().filter(|(_, wanted)| is_concerned(wanted)) {
            if let Some(waker) = waker.upgrade() {
                waker.wake();
            }
        }
    }
}
