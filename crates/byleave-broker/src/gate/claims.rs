//! Grants, from issue to claim.

use crate::caller::Caller;
use crate::state::State;
use byleave_core::action::{Action, Target};
use byleave_core::decide::Verdict;
use byleave_core::grant::{ClaimError, Grant, GrantState, PendingAction};
use byleave_core::history::{Entry, Event};
use byleave_core::job::Job;
use byleave_core::request::{ClaimState, Request};
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::random_id;
use byleave_protocol::call::{Claimed, GrantDetails};
use byleave_store::{Durability, Selector};

const NEEDS_NEW_ANSWER: &str =
    "the rules or the session's provenance have changed, so this needs a new answer";

/// How a claim went. Each of these is committed, since a refusal is logged too.
pub(crate) enum Spending {
    /// With the entry to log, once the job is known.
    Spent(Box<Entry>),
    /// The grant no longer suffices, and is void.
    AskAgain,
    Refused(Failure),
}

fn not_run(why: impl std::fmt::Display) -> Failure {
    Failure::refusal(why).hint("nothing ran; ask for the action again").code(Code::Settled)
}

fn unknown() -> Failure {
    not_run("this ticket is unknown, or died with an earlier broker").code(Code::NotFound)
}

impl State {
    pub fn issue(&mut self, ask: PendingAction, request: Option<String>) -> Result<String> {
        let grant =
            Grant::new(random_id(26)?.into(), ask, request.map(Into::into), self.store.now()?);
        self.store.add_grant(&grant)?;
        if grant.ask.terms.action.run.is_some() && grant.ask.job.is_none() {
            self.follow_ups.expect_by_call(grant.ask.asking, grant.ask.terms.action.effects);
        }
        Ok(grant.ticket.into())
    }

    pub fn grant(&self, ticket: &str) -> Result<Grant> {
        match self.store.unspent_grant(ticket)? {
            Some(grant) => Ok(grant),
            None => Err(match self.store.grant_state(ticket)? {
                Some((_, GrantState::Spent)) => not_run(ClaimError::Spent),
                Some(_) => not_run(ClaimError::Void),
                None => unknown(),
            }),
        }
    }

    pub fn peeked(&self, ask: PendingAction, session: Session) -> GrantDetails {
        let directories = (self.home.config.clone().into(), self.home.cache.clone().into());
        GrantDetails { directories, asking: ask.asking, action: ask.terms.action, session }
    }

    pub fn peek(&mut self, ticket: &str) -> Result<GrantDetails> {
        let grant = self.grant(ticket)?;
        let session = self.session(&grant.ask.asking.session)?;
        self.starts.begin(&grant);
        Ok(self.peeked(grant.ask, session))
    }

    /// Checks a grant against live state, and spends it. The session has to be locked.
    pub fn spend(
        &mut self,
        session: &mut Session,
        grant: &Grant,
        targets: &[Target],
    ) -> Result<Spending> {
        let action = &grant.ask.terms.action;
        let checked = grant.check(session, targets, self.store.now()?);
        let ruling = self.rule_on(session, &grant.ask.asking.turn, &action.effects)?;
        let request = self.request_of(grant)?;
        let by = request
            .as_ref()
            .and_then(|request| request.answered_by.clone())
            .unwrap_or_else(|| ruling.by.clone());
        let mut entry = Entry::new(
            Timestamp::now(),
            Event::Claim,
            Some(&session.id),
            "claimed",
            &by,
            action.summary(),
        );
        entry.request = grant.request.clone();
        let is_allowed = grant.request.is_some()
            || ruling.verdict == Verdict::Allow
            || self.starts.was_allowed(&grant.ticket);
        let refusal = match checked {
            Err(ClaimError::Exposed) | Ok(()) if ruling.verdict == Verdict::Deny => {
                Failure::refusal(ruling.denial().reason)
            }
            Ok(()) if is_allowed => {
                self.store.end_grant(&grant.ticket, GrantState::Spent)?;
                if let Some(request) = request {
                    self.store.set_claim(request, ClaimState::Claimed, None)?;
                }
                self.raise_provenance(session, &action.effects)?;
                return Ok(Spending::Spent(entry.into()));
            }
            Err(ClaimError::Exposed) | Ok(()) => {
                self.void_grant(grant, NEEDS_NEW_ANSWER)?;
                return Ok(Spending::AskAgain);
            }
            Err(error) => not_run(error),
        };
        self.store.log(&Entry { outcome: "refused".into(), by: refusal.cause.clone(), ..entry })?;
        if let Some(request) = request {
            self.store.set_claim(request, ClaimState::Refused, Some(&refusal.cause))?;
        }
        Ok(Spending::Refused(refusal))
    }

    /// `None` if the policy gave the grant, or the request has left the history.
    fn request_of(&self, grant: &Grant) -> Result<Option<Request>> {
        match &grant.request {
            Some(id) => self.store.request(id),
            None => Ok(None),
        }
    }

    /// Ends an unspent grant, and tells its request why nothing ran. The session has to be locked.
    pub fn void_grant(&mut self, grant: &Grant, why: &str) -> Result<()> {
        self.store.end_grant(&grant.ticket, GrantState::Void)?;
        self.note_unused(grant, why)
    }

    /// An earlier reason stands, since a refused claim is soon followed by the end of its turn, which says less.
    fn note_unused(&mut self, grant: &Grant, why: &str) -> Result<()> {
        match self.request_of(grant)? {
            Some(request) if request.claim == Some(ClaimState::Pending) => {
                self.store.set_claim(request, ClaimState::Refused, Some(why))
            }
            _ => Ok(()),
        }
    }

    /// For a claimant that has failed or left before it could spend its grant.
    pub fn fail_claim(&mut self, ticket: &str, why: &str) -> Result<()> {
        let grant = self.store.unspent_grant(ticket);
        let noted = grant.and_then(|grant| match grant {
            Some(grant) if grant.request.is_some() => {
                self.change_session(&grant.ask.asking.session, Durability::Lazy, |state, _| {
                    state.note_unused(&grant, why)
                })
            }
            _ => Ok(()),
        });
        // The grant must stop being spared even if the reason could not be written.
        self.give_up(ticket).and(noted)
    }

    pub fn claim(&mut self, ticket: &str, targets: &[Target], caller: &Caller) -> Result<Claimed> {
        let claimed = self.write_claim(ticket, targets, caller);
        match &claimed {
            Ok(_) => self.starts.forget(ticket),
            Err(failure) => self.fail_claim(ticket, &failure.cause).unwrap_or_else(crate::report),
        }
        claimed
    }

    fn write_claim(
        &mut self,
        ticket: &str,
        targets: &[Target],
        caller: &Caller,
    ) -> Result<Claimed> {
        let (session, _) = self.store.grant_state(ticket)?.ok_or_else(unknown)?;
        self.change_session(&session, Durability::Lazy, |state, session| {
            let mut session = state.enforce_role(session)?;
            // A durable grant has a way of its own, which is synced.
            let grant = match state.grant(ticket) {
                Ok(grant) if grant.ask.broker.is_none() => return Err(unknown()),
                Ok(grant) => grant,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let mut entry = match state.spend(&mut session, &grant, targets)? {
                Spending::Spent(entry) => entry,
                Spending::AskAgain => return Ok(Ok(Claimed::AskAgain)),
                Spending::Refused(refusal) => return Ok(Err(refusal)),
            };
            let PendingAction { asking, terms, .. } = grant.ask;
            let mut held = None;
            if terms.action.run.is_some() {
                let queued =
                    Job::queued(random_id(10)?.into(), &asking, &terms.action, state.store.now()?);
                let (job, lease) =
                    state.lease(&Job { request: grant.request, ..queued }, caller)?;
                state.store.add_job(&job, &session.owner, None)?;
                (entry.job, held) = (Some(job.id), Some(lease));
            } else {
                state.follow_ups.expect(asking, terms.action.effects);
            }
            state.store.log(&entry).map(|()| Ok(Claimed::Spent(held)))
        })?
    }

    pub fn claim_remote(&mut self, ticket: &str, caller: &Caller) -> Result<Action> {
        let (session, _) = self.store.grant_state(ticket)?.ok_or_else(unknown)?;
        self.remote_session(caller, &session).map_err(|failure| {
            if failure.code == Code::Unavailable { failure } else { unknown() }
        })?;
        self.change_session(&session, Durability::Synced, |state, session| {
            let mut session = state.enforce_role(session)?;
            let grant = match state.grant(ticket) {
                Ok(grant) if grant.ask.job.is_some() => return Err(unknown()),
                Ok(grant) => grant,
                Err(refusal) => return Ok(Err(refusal)),
            };
            Ok(match state.spend(&mut session, &grant, &[])? {
                Spending::Spent(entry) => {
                    state.store.log(&entry).map(|()| Ok(grant.ask.terms.action))?
                }
                Spending::AskAgain => Err(not_run(NEEDS_NEW_ANSWER)),
                Spending::Refused(refusal) => Err(refusal),
            })
        })?
    }

    pub fn awaits_claim(&self, launch: &str) -> Result<bool> {
        let now = self.store.now()?;
        for grant in self.store.unspent_grants(Selector::Broker(&self.id))? {
            if grant.ask.terms.action.run.is_some()
                && now < grant.expires_at
                && self.session(&grant.ask.asking.session)?.launch.as_deref() == Some(launch)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
