//! The numbered log of changes, and who is concerned by them.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::Result;
use byleave_core::event::{Event, Topic};
use byleave_core::page::Page;
use byleave_core::request::Request;

/// A listener that is further behind is told to start afresh.
pub(crate) const KEPT_EVENTS: u64 = 100_000;

const ADD_EVENT: &str = "INSERT INTO events (number, owner, session, body, second_person)
    VALUES (?1, coalesce(?4, (SELECT owner FROM sessions WHERE session = ?2), ''), ?2, ?3, ?5)";
const CONCERNED: &str = "WITH seen AS (SELECT owner, session, second_person FROM events WHERE number > ?1 AND number <= ?2)
    SELECT owner FROM seen
    UNION SELECT member FROM shares WHERE session IN (SELECT session FROM seen)
    UNION SELECT member FROM members WHERE name IN (SELECT second_person FROM seen)";

/// An event of the open transaction.
pub(crate) struct Noted {
    event: Event,
    /// Where that is not its session's owner.
    owner: Option<String>,
    /// The group whose members hear of it too.
    second_person: Option<String>,
}

impl Store {
    /// Adds an event to the open transaction.
    pub fn note(&self, topic: Topic, id: &str, session: &str, state: &str) {
        let event = Event { topic, id: id.into(), session: session.into(), state: state.into() };
        let owner = (topic == Topic::User).then(|| id.to_owned());
        self.events.borrow_mut().push(Noted { event, owner, second_person: None });
    }

    /// `state` is that of the request, or of its claim.
    pub(crate) fn note_request(&self, request: &Request, state: &str) {
        let (id, session) = (request.id.to_string(), request.session.to_string());
        self.events.borrow_mut().push(Noted {
            event: Event { topic: Topic::Request, id, session, state: state.into() },
            owner: request.machine.as_ref().map(|machine| machine.person.clone()),
            second_person: request.second_person.first().cloned(),
        });
    }

    pub(crate) fn number(&self, events: Vec<Noted>) -> Result<Page<Event>> {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.raise("events", events.len() as u64)? + 1 - events.len() as u64;
        let add = |(number, Noted { event, owner, second_person }): (u64, Noted)| {
            // A user has to hear of a session that is taken from them, which they can no longer see.
            let session = if event.topic == Topic::User { "" } else { &event.session };
            self.guarded(
                ADD_EVENT,
                values![number, session, &json(&event)?, &owner, &second_person],
            )?;
            Ok((number, event))
        };
        (first..).zip(events).map(add).collect()
    }

    pub fn last_event(&self) -> Result<u64> {
        self.counter("events")
    }

    /// Whether every event after this one is still there.
    pub fn keeps_events_after(number: u64, last: u64) -> bool {
        number <= last && last - number <= KEPT_EVENTS
    }

    /// The users who can see any of the events after the first number, up to the second.
    pub fn concerned_by_events(&self, after: u64, last: u64) -> Result<Vec<String>> {
        self.engine.rows(CONCERNED, values![after, last])
    }
}
