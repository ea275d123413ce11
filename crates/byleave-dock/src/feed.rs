//! The dock's line to the broker, which it keeps up across restarts.

use crate::prompt::Prompt;
use byleave_core::request::{Answer, FullRequest, Request, RequestState};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Call, Decide, Inbox, Show, Watch};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// A dock never starts the broker again, or `broker stop` would not stop it.
const RETRY: Duration = Duration::from_millis(250);

/// How much of the inbox a feed gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    WaitingRequests,
    Everything,
}

pub struct Feed {
    home: Home,
    content: Content,
    /// A connection on which the broker will send the next inbox.
    watch: Option<Client>,
    retry_at: Instant,
    pub inbox: Inbox,
}

impl Feed {
    pub fn new(home: Home, content: Content) -> Self {
        let now = Instant::now();
        let mut feed = Self { home, content, watch: None, retry_at: now, inbox: Inbox::default() };
        feed.reconnect_if_due(now);
        feed
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.watch.as_ref().map(AsFd::as_fd)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watch.is_none().then_some(self.retry_at)
    }

    /// Takes the next inbox, once the source is readable. If the broker has gone, the inbox becomes empty.
    pub fn receive(&mut self, now: Instant) {
        self.retry_at = now + RETRY;
        self.inbox = Inbox::default();
        if let Some(client) = self.watch.take()
            && let Ok(inbox) = client.receive::<Watch>()
        {
            self.ask_for_next(client, Some(inbox.edition));
            self.inbox = inbox;
        }
    }

    pub fn reconnect_if_due(&mut self, now: Instant) {
        if self.watch.is_some() || now < self.retry_at {
            return;
        }
        self.retry_at = now + RETRY;
        if let Ok(Some(client)) = Client::connect(&self.home) {
            self.ask_for_next(client, None);
        }
    }

    fn ask_for_next(&mut self, client: Client, seen: Option<u64>) {
        let requests_only = self.content == Content::WaitingRequests;
        if client.send(&Watch { seen, requests_only }).is_ok() {
            self.watch = Some(client);
        }
    }
}

pub fn call<C: Call>(home: &Home, call: &C) -> Result<C::Reply> {
    Client::connect(home)?.ok_or_else(|| Failure::new("the broker has stopped"))?.call(call)
}

/// `None` if the request has stopped waiting.
pub fn open(home: &Home, request: &str, hints: &'static [&'static str]) -> Option<Prompt> {
    let (request, terms) = call(home, &Show { request: request.into() }).ok()?;
    Some(Prompt::new(FullRequest { request, terms: terms? }, hints))
}

pub fn show(home: &Home, request: &str) -> Result<Request> {
    call(home, &Show { request: request.into() }).map(|(request, _)| request)
}

/// Tells the prompt whether its request still waits. One with no waiting asker does so again after a restart.
pub fn refresh(home: &Home, prompt: &mut Prompt, now: Instant) {
    match show(home, &prompt.full.request.id) {
        Ok(request) if request.state == RequestState::Waiting => prompt.resume(),
        Ok(request) => prompt.end(request.ending_report(), now),
        Err(failure) => {
            prompt.end(format!("This request cannot be answered: {}.", failure.cause), now)
        }
    }
}

/// Returns the answered request if the answer counted. If not, the prompt shows why.
pub fn answer(home: &Home, prompt: &mut Prompt, answer: Answer) -> Option<Request> {
    let request = prompt.full.request.id.clone();
    match call(home, &Decide { request, answer: answer.clone() }) {
        Ok(answered) => Some(answered),
        Err(failure) => {
            prompt.show_failure(answer, failure);
            None
        }
    }
}
