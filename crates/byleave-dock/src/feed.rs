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

pub struct Feed {
    home: Home,
    requests_only: bool,
    watch: Option<Client>,
    retry_at: Instant,
    pub inbox: Inbox,
}

impl Feed {
    pub fn new(home: Home, requests_only: bool) -> Self {
        let mut feed = Self {
            home,
            requests_only,
            watch: None,
            retry_at: Instant::now(),
            inbox: Inbox::default(),
        };
        feed.update(false, feed.retry_at);
        feed
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.watch.as_ref().map(AsFd::as_fd)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watch.is_none().then_some(self.retry_at)
    }

    /// Says whether the inbox has changed.
    pub fn update(&mut self, is_readable: bool, now: Instant) -> bool {
        let watch = |client: Client, seen| {
            client.send(&Watch { seen, requests_only: self.requests_only }).ok().map(|()| client)
        };
        match self.watch.take_if(|_| is_readable) {
            Some(client) => {
                let inbox = client.receive::<Watch>().ok();
                self.watch = inbox.as_ref().and_then(|inbox| watch(client, Some(inbox.edition)));
                (self.inbox, self.retry_at) = (inbox.unwrap_or_default(), now + RETRY);
                return true;
            }
            None if self.watch.is_none() && now >= self.retry_at => {
                (self.watch, self.retry_at) = (
                    Client::connect(&self.home)
                        .ok()
                        .flatten()
                        .and_then(|client| watch(client, None)),
                    now + RETRY,
                );
            }
            None => {}
        }
        false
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
