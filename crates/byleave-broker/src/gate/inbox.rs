//! Waiting requests, and their answers.

use crate::caller::Caller;
use crate::sessions::endings::Ending;
use crate::state::{State, not_found};
use byleave_core::decide::Verdict;
use byleave_core::history::{Entry, Event};
use byleave_core::page::{Query, items};
use byleave_core::request::{
    Answer, AnswerError, ClaimState, Lifetime, Request, RequestState, Saving,
};
use byleave_core::seal::Terms;
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call::{Inbox, Outcome, Refusal};
use byleave_store::{Durability, Selector};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

const MAX_LISTED: u32 = 20_000;
const MAX_STOPPED: usize = 64;
const MAX_MESSAGE: usize = 64 * 1024;

/// The connection on which a request's asker waits. Submitted code has none.
pub(crate) struct WaitingClient(pub Option<Arc<UnixStream>>);

impl WaitingClient {
    /// The asker's own thread notices too, but an answer may get the lock first.
    fn has_left(&self) -> bool {
        let has_closed = |stream| {
            poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())) != Ok(0)
        };
        self.0.as_ref().is_some_and(has_closed)
    }
}

fn refusal(request: &Request) -> Refusal {
    let decided = matches!(request.state, RequestState::Denied | RequestState::Rejected);
    Refusal { reason: request.refusal(), stop: request.stop, decided }
}

impl State {
    pub fn inbox(&self, edition: u64, requests_only: bool) -> Result<Inbox> {
        let waiting = items(self.store.page(None, &Query::open(MAX_LISTED))?);
        let mut inbox = Inbox { edition, waiting, ..Inbox::default() };
        if !requests_only {
            inbox.settled =
                items(self.store.page(None, &Query { open: Some(false), ..Query::newest(30) })?);
            inbox.sessions =
                items(self.store.page(None, &Query { open: Some(true), ..Query::newest(1000) })?);
            inbox.sessions.reverse();
            inbox.jobs = self.store.open_jobs(None)?;
        }
        Ok(inbox)
    }

    pub fn show(&self, id: &str, caller: &Caller) -> Result<(Request, Option<Terms>)> {
        // In this order, so that a request that reads as waiting has its terms.
        let terms = self.store.ask(&id.to_ascii_lowercase())?.map(|ask| ask.terms);
        let request = self.seen_request(caller, id)?;
        let terms = terms.filter(|_| request.state == RequestState::Waiting);
        Ok((request, terms))
    }

    fn request(&self, id: &str) -> Result<Request> {
        self.store.request(id)?.ok_or_else(|| not_found("request", id, "pending"))
    }

    /// What its asker is told. `None` while it waits.
    pub fn outcome(&mut self, id: &str) -> Result<Option<Outcome>> {
        self.pay()?;
        let request = self.request(id)?;
        Ok(match request.state {
            RequestState::Waiting => None,
            RequestState::Allowed => {
                Some(Outcome::Granted { ticket: self.store.ticket(id)?.unwrap_or_default().into() })
            }
            _ => Some(Outcome::Refused(refusal(&request))),
        })
    }

    pub fn end_request(&mut self, request: Request, why: RequestState) -> Result<()> {
        self.settle(&Request { state: why, ..request }, "byleave")
    }

    pub fn answer(&mut self, id: &str, answer: &Answer, caller: &Caller) -> Result<Request> {
        let known = self.seen_request(caller, id)?;
        self.require_approver(caller, "answer a request")?;
        if matches!(answer, Answer::Reject { message: Some(message), .. } if message.len() > MAX_MESSAGE)
        {
            return Err(Failure::refusal("a message can have 64 KiB").code(Code::TooLarge));
        }
        if matches!(
            answer,
            Answer::Allow { save: Some(Saving { lifetime: Lifetime::Always, .. }), .. }
        ) {
            // Such a rule reaches into the owner's other sessions.
            self.own_session(caller, &known.session).map_err(|failure| {
                failure.hint("save the scope for this session or turn instead")
            })?;
        }
        let asker = self.askers.get(&*known.id).cloned();
        if asker.as_ref().is_some_and(|asker| asker.has_left()) {
            self.end(Ending::Request(known.id.to_string(), RequestState::Disconnected))?;
        }
        let answered = self.change_session(&known.session, Durability::Synced, |state, session| {
            state.write_answer(session, &known.id, answer, caller)
        });
        match (answered, answer) {
            // A rejection reaches an asker here even if it cannot be written yet.
            (Err(failure), Answer::Reject { .. })
                if failure.code == Code::Unavailable
                    && self.shared.is_none()
                    && asker.is_some_and(|asker| asker.0.is_some()) =>
            {
                let _ = self.end(Ending::Request(known.id.to_string(), RequestState::Rejected));
                Ok(Request { state: RequestState::Rejected, ..known })
            }
            (Ok(request), _) if request.state == RequestState::Denied => {
                Err(AnswerError::Settled(request.state).into())
            }
            (Ok(request), Answer::Allow { save: Some(_), .. }) => {
                // A request that cannot be judged now just goes on waiting.
                self.release_covered(&request).unwrap_or_else(crate::report);
                Ok(request)
            }
            (answered, _) => answered,
        }
    }

    fn write_answer(
        &mut self,
        session: Session,
        id: &str,
        answer: &Answer,
        caller: &Caller,
    ) -> Result<Request> {
        let by = &self.name_of(caller);
        let mut request = self.request(id)?;
        request.state = request.answered(answer, self.store.now()?)?;
        match answer {
            Answer::Reject { message, stop } => {
                (request.message, request.stop) = (message.clone(), *stop);
                request.answered_by = Some(by.into());
                self.settle(&request, by)?;
                if *stop {
                    self.stop_turn(session, &request.turn)?;
                }
            }
            Answer::Allow { save, .. } => {
                if let Some(denied) = self.reconsider(&request, &session, false)? {
                    return Ok(denied);
                }
                if let Some(saving) = save {
                    self.save_rules(&session, &request, saving, caller)?;
                }
                request.answered_by = Some(by.into());
                request.claim = Some(ClaimState::Pending);
                self.settle(&request, by)?;
            }
        }
        Ok(request)
    }

    /// Stopping a subagent's turn stops the conversation that started it too.
    fn stop_turn(&mut self, mut session: Session, turn: &str) -> Result<()> {
        let started = self.starts.stop(&session.id);
        self.void_tickets(&started)?;
        for turn in [turn.into()].into_iter().chain(session.turn.clone()) {
            self.close_turn(&session.id, &turn)?;
            session.stopped.push(turn);
        }
        session.stopped.drain(..session.stopped.len().saturating_sub(MAX_STOPPED));
        self.save_session(&session)
    }

    fn release_covered(&mut self, saver: &Request) -> Result<()> {
        let waiting: Vec<Request> = items(self.store.page(None, &Query::open(MAX_LISTED))?);
        let mut sessions: Vec<&str> = waiting
            .iter()
            .filter(|request| request.project == saver.project)
            .map(|request| request.session.as_str())
            .collect();
        sessions.sort_unstable();
        sessions.dedup();
        let owner = self.session(&saver.session)?.owner;
        for session in sessions {
            self.change_session(session, Durability::Lazy, |state, session| {
                let now = state.store.now()?;
                for request in state.store.waiting(Selector::Session(&session.id))? {
                    if session.owner == owner && now < request.expires_at {
                        state.reconsider(&request, &session, true)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Settles a request that the rules now deny, or if `may_allow` now allow.
    fn reconsider(
        &mut self,
        request: &Request,
        session: &Session,
        may_allow: bool,
    ) -> Result<Option<Request>> {
        let ruling = self.rule_on(session, &request.turn, &request.effects)?;
        let mut request = Request { answered_by: Some(ruling.by.clone()), ..request.clone() };
        match ruling.verdict {
            Verdict::Deny => {
                request.state = RequestState::Denied;
                request.message = Some(ruling.denial().reason);
            }
            Verdict::Allow if may_allow => {
                request.state = RequestState::Allowed;
                request.claim = Some(ClaimState::Pending);
            }
            _ => return Ok(None),
        }
        self.settle(&request, &ruling.by).map(|()| Some(request))
    }

    /// The answer and its grant are written together.
    fn settle(&mut self, request: &Request, by: &str) -> Result<()> {
        let granted = if request.state == RequestState::Allowed {
            self.store.ask(&request.id)?
        } else {
            None
        };
        self.store.settle_request(request)?;
        let entry = Entry::new(
            Timestamp::now(),
            Event::Answer,
            Some(&request.session),
            request.state,
            by,
            &request.summary,
        );
        self.store.log(&Entry {
            request: Some(request.id.clone()),
            job: request.job.clone(),
            ..entry
        })?;
        match granted {
            Some(ask) => self.issue(ask, Some(request.id.to_string())).map(drop),
            None => self.abandon(request.job.as_deref(), &request.refusal()),
        }
    }
}
