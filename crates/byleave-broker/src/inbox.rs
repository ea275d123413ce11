//! Waiting requests, and the ways in which they stop waiting.

use crate::rules::context;
use crate::state::{State, random_id};
use byleave_core::decide::Verdict;
use byleave_core::history::{Entry, Event};
use byleave_core::request::{Answer, AnswerError, FullRequest, Lifetime, Request, RequestState};
use byleave_core::rule::{RuleSpec, SavedRule};
use byleave_core::seal::Terms;
use byleave_core::session::Session;
use byleave_core::{Doing, Failure, Result, Timestamp, scope};
use byleave_protocol::call::{Asking, Inbox, Outcome, Refusal};
use byleave_store::{Durability, Records};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

/// Where a request's outcome is put for its asker, once.
pub(crate) type Slot = Arc<OnceLock<Outcome>>;

pub(crate) struct Waiting {
    pub full: FullRequest,
    pub asking: Asking,
    pub asker: Arc<UnixStream>,
    pub outcome: Slot,
}

impl Waiting {
    /// The asker's own thread notices too, but an answer may get the lock first.
    fn is_abandoned(&self) -> bool {
        poll(&mut [PollFd::new(&self.asker, PollFlags::RDHUP)], Some(&Timespec::default())) != Ok(0)
    }
}

pub(crate) fn record(records: &Records<'_>, request: &Request, by: &str) -> Result<()> {
    records.settle_request(request)?;
    let entry = Entry::new(
        Timestamp::now(),
        Event::Answer,
        Some(&request.session),
        request.state,
        by,
        &request.summary,
    );
    records.log(&Entry { request: Some(request.id.clone()), ..entry })
}

fn refusal(request: &Request) -> Refusal {
    let message = request.message.as_deref().unwrap_or_default();
    let reason = match request.state {
        RequestState::Denied => message.to_owned(),
        RequestState::Rejected => {
            let what = if request.stop {
                "The user rejected this and stopped the turn."
            } else {
                "The user rejected this."
            };
            if message.is_empty() {
                what.to_owned()
            } else {
                format!("{what} Their message: {message}")
            }
        }
        state => format!("Not approved: the request {}.", state.description()),
    };
    Refusal {
        reason,
        stop: request.stop,
        decided: matches!(request.state, RequestState::Denied | RequestState::Rejected),
    }
}

impl State {
    pub fn inbox(&self, edition: u64, requests_only: bool) -> Result<Inbox> {
        let mut inbox = Inbox {
            edition,
            waiting: self.waiting.iter().map(|waiting| waiting.full.request.clone()).collect(),
            ..Inbox::default()
        };
        if !requests_only {
            inbox.settled = self.store.read().settled_requests(30)?;
            inbox.sessions = self.store.read().open_sessions()?;
            inbox.jobs = self.jobs.values().map(|(job, _)| job.clone()).collect();
            inbox.jobs.sort_by_key(|job| job.started_at);
        }
        Ok(inbox)
    }

    pub fn show(&mut self, id: &str) -> Result<(Request, Option<Terms>)> {
        self.end_dead_requests();
        match self.position(id) {
            Some(index) => Ok((
                self.waiting[index].full.request.clone(),
                Some(self.waiting[index].full.terms.clone()),
            )),
            None => Ok((self.settled(id)?, None)),
        }
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.waiting.iter().position(|waiting| waiting.full.request.id.eq_ignore_ascii_case(id))
    }

    fn settled(&self, id: &str) -> Result<Request> {
        let mut request =
            self.store.read().request(&id.to_ascii_lowercase())?.ok_or_else(|| {
                Failure::new(format!("there is no request {id}"))
                    .hint("`byleave pending` lists those that wait")
            })?;
        // Its end could not be written.
        if request.state == RequestState::Waiting {
            request.state = RequestState::Disconnected;
        }
        Ok(request)
    }

    /// The requests die even if that cannot be recorded.
    pub fn end_requests(&mut self, state: RequestState, is_over: impl Fn(&Waiting) -> bool) {
        for mut waiting in
            self.waiting.extract_if(.., |waiting| is_over(waiting)).collect::<Vec<_>>()
        {
            let request = &mut waiting.full.request;
            request.state = state;
            let _ = waiting.outcome.set(Outcome::Refused(refusal(request)));
            self.store
                .change(Durability::Lazy, |records| record(records, request, "byleave"))
                .unwrap_or_else(|failure| eprintln!("{failure}"));
            self.changed(true);
        }
    }

    pub fn end_dead_requests(&mut self) {
        let now = Timestamp::now();
        self.end_requests(RequestState::Expired, |waiting| now >= waiting.full.request.expires_at);
    }

    pub fn answer(&mut self, id: &str, answer: &Answer, peer: u32) -> Result<Request> {
        self.require_approver(peer, "answer a request")?;
        self.end_dead_requests();
        self.end_requests(RequestState::Disconnected, Waiting::is_abandoned);
        let Some(index) = self.position(id) else {
            return Err(Failure::refusal(AnswerError::Settled(self.settled(id)?.state)));
        };
        let mut request = self.waiting[index].full.request.clone();
        request.state = request.answered(answer, Timestamp::now()).map_err(Failure::refusal)?;
        let owner = self.owner.clone();
        match answer {
            Answer::Reject { message, stop } => {
                (request.message, request.stop) = (message.clone(), *stop);
                self.settle(index, &request, &owner, &[])?;
                if *stop {
                    self.stop_turn(&request)?;
                }
            }
            Answer::Allow { save, .. } => {
                let session = self.session(&request.session)?;
                if self.reconsider(index, &session, false)? {
                    return Err(Failure::refusal(AnswerError::Settled(RequestState::Denied)));
                }
                let saved = save
                    .as_ref()
                    .map(|(lifetime, scope)| {
                        self.rules_to_save(&session, &request, *lifetime, scope)
                    })
                    .transpose()?
                    .unwrap_or_default();
                self.settle(index, &request, &owner, &saved)?;
                if !saved.is_empty() {
                    self.release_covered(&session);
                }
            }
        }
        Ok(request)
    }

    /// Stopping a subagent's turn stops the conversation that started it too.
    fn stop_turn(&mut self, request: &Request) -> Result<()> {
        for turn in [request.turn.clone()].into_iter().chain(self.session(&request.session)?.turn) {
            self.end_turn(&request.session, &turn)?;
            let stopped = self.stopped.entry(request.session.clone()).or_default();
            stopped.push(turn);
            stopped.drain(..stopped.len().saturating_sub(64));
        }
        Ok(())
    }

    fn rules_to_save(
        &mut self,
        session: &Session,
        request: &Request,
        lifetime: Lifetime,
        scope: &[RuleSpec],
    ) -> Result<Vec<SavedRule>> {
        if !self.with_rules(session, &request.turn, |rules| {
            scope::covers(scope, &request.effects, context(session), rules)
        })? {
            return Err(Failure::refusal(
                "that scope would not have allowed this request, so it was not saved",
            )
            .hint("the request still waits; allow it once"));
        }
        let rule = |spec: &RuleSpec| {
            Ok(SavedRule {
                id: random_id(6)?,
                spec: spec.clone(),
                project: session.project.clone(),
                lifetime,
                session: session.id.clone(),
                turn: request.turn.clone(),
                created_at: Timestamp::now(),
            })
        };
        scope.iter().map(rule).collect()
    }

    fn release_covered(&mut self, saver: &Session) {
        for index in (0..self.waiting.len()).rev() {
            if self.waiting[index].full.request.project == saver.project {
                // A request that cannot be judged now just goes on waiting.
                let _ = self
                    .session(&self.waiting[index].asking.session)
                    .and_then(|session| self.reconsider(index, &session, true));
            }
        }
    }

    /// Settles a request that the rules now deny, or if `may_allow` now allow. Says whether it did.
    fn reconsider(&mut self, index: usize, session: &Session, may_allow: bool) -> Result<bool> {
        let mut request = self.waiting[index].full.request.clone();
        let ruling = self.rule_on(session, &request.turn, &request.effects)?;
        (request.state, request.message) = match ruling.verdict {
            Verdict::Deny => (RequestState::Denied, Some(ruling.denial().reason)),
            Verdict::Allow if may_allow => (RequestState::Allowed, None),
            _ => return Ok(false),
        };
        self.settle(index, &request, &ruling.by, &[]).map(|()| true)
    }

    /// Nothing is granted unless the answer has been written.
    fn settle(
        &mut self,
        index: usize,
        request: &Request,
        by: &str,
        saved: &[SavedRule],
    ) -> Result<()> {
        let compiled = saved
            .iter()
            .map(|rule| rule.compile().map(|compiled| (rule.clone(), compiled)))
            .collect::<Result<Vec<_>, _>>()
            .doing("save the rule")?;
        let written = self.store.change(Durability::Synced, |records| {
            for rule in saved {
                records.add_rule(rule)?;
                records.log(&Entry::new(
                    rule.created_at,
                    Event::Rule,
                    Some(&rule.session),
                    format!("saved for {}", rule.lifetime),
                    by,
                    rule.spec.shown(),
                ))?;
            }
            record(records, request, by)
        });
        if request.state == RequestState::Allowed {
            written?;
        }
        self.rulebook.saved.extend(compiled);
        let waiting = self.waiting.remove(index);
        let outcome = match request.state {
            RequestState::Allowed => match self.grants.issue(
                waiting.asking,
                waiting.full.terms,
                Some(request.id.clone()),
            ) {
                Ok(ticket) => Outcome::Granted { ticket },
                Err(failure) => Outcome::Refused(Refusal {
                    reason: failure.to_string(),
                    stop: false,
                    decided: false,
                }),
            },
            _ => Outcome::Refused(refusal(request)),
        };
        let _ = waiting.outcome.set(outcome);
        self.changed(true);
        Ok(())
    }
}
