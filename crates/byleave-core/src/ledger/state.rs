//! The working copy of a session, and the few steps from which every transition is built.

use super::record::{Approval, KnownBy, Memory, Record, Rows, Selector, StoredRequest};
use super::ruling::Ruling;
use crate::effect::Effect;
use crate::grant::{CallContext, Grant, GrantState, PendingAction, Start};
use crate::history::{Entry, Event};
use crate::id::{JobId, RequestId, Ticket, TurnId};
use crate::job::{Job, JobEvent, JobState};
use crate::request::{ClaimReport, Request, RequestState};
use crate::rule::{Rule, RuleSpec, Verdict};
use crate::session::Session;
use crate::text::shorten;
use crate::{Failure, Result, Timestamp};
use std::sync::Arc;

/// In one session. Beyond this the oldest is forgotten, which can only ask.
const MAX_FOLLOW_UPS: usize = 1024;

const STOPPED: &str = "it was stopped before it could start";

/// What a transition cannot work out for itself.
pub trait Inputs {
    /// The rules in force. Fails if the policy is broken.
    fn rules(&self, session: &Session, turn: &TurnId) -> Result<Vec<&Rule>>;
    /// Whether the organisation lets a person save these rules.
    fn may_save(&self, session: &Session, scope: &[RuleSpec]) -> Result<bool>;
    /// Fails if too many requests are waiting.
    fn new_request_id(&self, session: &Session) -> Result<RequestId>;
    fn new_ticket(&self) -> Result<Ticket>;
}

pub trait Transition {
    type Outcome;

    /// The rows that have to be loaded into the ledger first.
    fn reads(&self) -> Selector {
        Selector::Nothing
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Self::Outcome>;
}

pub struct Ledger<'i> {
    pub(super) session: Session,
    /// While the ledger is in use, its grants include the durable ones that were loaded.
    pub(super) memory: Memory,
    pub(super) requests: Vec<StoredRequest>,
    pub(super) jobs: Vec<Job>,
    pub(super) records: Vec<Record>,
    pub(super) inputs: &'i dyn Inputs,
    pub(super) now: Timestamp,
}

impl<'i> Ledger<'i> {
    pub fn new(session: Session, memory: Memory, inputs: &'i dyn Inputs, now: Timestamp) -> Self {
        let (requests, jobs, records) = Default::default();
        Self { session, memory, requests, jobs, records, inputs, now }
    }

    /// Adds rows. The store does not have this ledger's changes yet, so what the ledger knows already stands.
    pub fn load(&mut self, rows: Rows) {
        for stored in rows.requests {
            if self.stored_request(&stored.request.id).is_err() {
                self.requests.push(stored);
            }
        }
        for grant in rows.grants {
            let is_its_end = |record: &Record| match record {
                Record::GrantEnded(ended, _) => ended.ticket == grant.ticket,
                _ => false,
            };
            if self.grant(&grant.ticket).is_none() && !self.records.iter().any(is_its_end) {
                self.memory.grants.push(grant.into());
            }
        }
        for job in rows.jobs {
            if self.job(&job.id).is_err() {
                self.jobs.push(job);
            }
        }
    }

    /// The records to store, and the session and the memory to keep once they are stored.
    pub fn finish(mut self) -> (Vec<Record>, Session, Memory) {
        self.memory.grants.retain(|grant| grant.ask.is_local());
        (self.records, self.session, self.memory)
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn grants(&self) -> &[Arc<Grant>] {
        &self.memory.grants
    }

    /// `None` unless it is unspent.
    pub fn grant(&self, ticket: &Ticket) -> Option<Arc<Grant>> {
        self.memory.grants.iter().find(|grant| grant.ticket == *ticket).cloned()
    }

    pub fn job(&self, id: &JobId) -> Result<&Job> {
        let found = self.jobs.iter().find(|job| job.id == *id);
        found.ok_or_else(|| Failure::not_found("job", id, "jobs"))
    }

    pub(super) fn stored_request(&self, id: &RequestId) -> Result<&StoredRequest> {
        let found = self.requests.iter().find(|stored| stored.request.id == *id);
        found.ok_or_else(|| Failure::not_found("request", id, "pending"))
    }

    pub(super) fn grant_mut(&mut self, ticket: &Ticket) -> Option<&mut Grant> {
        self.memory.grants.iter_mut().find(|grant| grant.ticket == *ticket).map(Arc::make_mut)
    }

    pub fn rules(&self, turn: &TurnId) -> Result<Vec<&'i Rule>> {
        self.inputs.rules(&self.session, turn)
    }

    pub(super) fn rule_on(&self, turn: &TurnId, effects: &[Effect]) -> Result<Ruling> {
        Ok(Ruling::new(effects, &self.session, &self.rules(turn)?))
    }

    pub fn entry(
        &self,
        event: Event,
        outcome: impl ToString,
        by: &str,
        summary: impl ToString,
    ) -> Entry {
        Entry::new(self.now, event, Some(&self.session), outcome, by, summary)
    }

    pub fn log(&mut self, entry: Entry) {
        self.records.push(Record::Logged(entry.into()));
    }

    /// A change of mode or an ending has to go through its transition, which also ends what depends on it.
    pub fn change_session(&mut self, change: impl FnOnce(&mut Session)) {
        let before = self.session.clone();
        change(&mut self.session);
        if self.session != before {
            self.records.retain(|record| !matches!(record, Record::Session(_)));
            self.records.push(Record::Session(self.session.clone().into()));
        }
    }

    /// Tells the other brokers that what they remember of this session no longer holds.
    pub(super) fn raise_epoch(&mut self) {
        self.change_session(|session| session.epoch += 1);
        self.memory.epoch = self.session.epoch;
    }

    /// Notes that an action with these effects goes ahead.
    pub(super) fn go_ahead(&mut self, effects: &[Effect]) {
        let provenance = self.session.provenance.after(effects);
        if provenance != self.session.provenance {
            self.change_session(|session| session.provenance = provenance);
        }
    }

    /// The one place where a grant is made. `allowed` is its request, or `None` if the policy allows the action.
    pub(super) fn issue(
        &mut self,
        action: PendingAction,
        allowed: Option<&Request>,
    ) -> Result<Ticket> {
        let ticket = self.inputs.new_ticket()?;
        if action.terms.action.run.is_some() && action.is_local() {
            let effects = action.terms.action.effects.clone();
            self.remember(&[KnownBy::Call], Approval { asking: action.asking.clone(), effects });
        }
        let request = allowed.map(|request| request.id.clone());
        let grant = Arc::new(Grant {
            answered_by: allowed.and_then(|request| request.answered_by.clone()),
            second_person: allowed.map(|request| request.second_person.clone()).unwrap_or_default(),
            ..Grant::new(ticket.clone(), action, request, self.now)
        });
        self.records.push(Record::Granted(Arc::clone(&grant)));
        self.memory.grants.push(grant);
        Ok(ticket)
    }

    pub(super) fn end_grant(&mut self, grant: &Arc<Grant>, state: GrantState) {
        self.memory.grants.retain(|other| other.ticket != grant.ticket);
        self.records.push(Record::GrantEnded(Arc::clone(grant), state));
    }

    /// Ends an unspent grant and the job that waits for it, and tells its request why nothing ran.
    pub(super) fn void(&mut self, grant: &Arc<Grant>, why: &str) -> Result<()> {
        self.end_grant(grant, GrantState::Void);
        self.forget_follow_ups(|asking| asking.call == grant.ask.asking.call);
        self.report_claim(grant, ClaimReport::Unused(why.into()));
        // Otherwise the history would show a person's yes, and not that nothing came of it.
        if grant.request.is_some() && grant.ask.job.is_none() {
            let action = &grant.ask.terms.action;
            let entry = self.entry(Event::Claim, "unused", why, action.summary());
            self.log(Entry {
                request: grant.request.clone(),
                confinement: action.confinement(),
                ..entry
            });
        }
        self.cancel_if_queued(grant.ask.job.as_ref(), why)
    }

    pub(super) fn report_claim(&mut self, grant: &Grant, report: ClaimReport) {
        if let Some(request) = &grant.request {
            self.records.push(Record::ClaimReported(request.clone(), report));
        }
    }

    /// Records that a request has stopped waiting. An allowed request gets its grant in the same change.
    pub(super) fn settle(&mut self, request: &Request, by: &str) -> Result<()> {
        let request = &Request { settled_at: Some(self.now), ..request.clone() };
        let stored = self.requests.iter_mut().find(|stored| stored.request.id == request.id);
        let action = stored.and_then(|stored| {
            stored.request = request.clone();
            stored.action.take()
        });
        self.records.push(Record::Settled(request.clone().into()));
        let entry = self.entry(Event::Answer, request.state, by, &request.summary);
        self.log(Entry {
            request: Some(request.id.clone()),
            job: request.job.clone(),
            confinement: request.confinement,
            seal: Some(request.seal.clone()),
            message: request.message.as_ref().map(|message| shorten(message, 2000)),
            ..entry
        });
        let asked = self.take_asked(&request.id);
        if request.state != RequestState::Allowed {
            return self.cancel_if_queued(request.job.as_ref(), &request.refusal());
        }
        // If the asker waits at another broker, that one issues the grant when it catches up.
        match asked.or(action.filter(|action| !action.is_local())) {
            Some(action) => self.issue(action, Some(request)).map(drop),
            None => Ok(()),
        }
    }

    pub(super) fn take_asked(&mut self, request: &RequestId) -> Option<PendingAction> {
        let index = self.memory.asked.iter().position(|asked| asked.request == *request)?;
        Some(self.memory.asked.remove(index).action.clone())
    }

    /// Ends the selected requests that wait, and the selected grants.
    pub(super) fn withdraw(&mut self, selector: &Selector, why: RequestState) -> Result<()> {
        self.end_requests(selector, why)?;
        self.void_where(|grant| grant.is_in(selector), &why.reason_for_grant())
    }

    pub(super) fn end_requests(&mut self, selector: &Selector, why: RequestState) -> Result<()> {
        let is_ending = |stored: &&StoredRequest| {
            stored.request.state == RequestState::Waiting
                && selector.covers(&stored.request.call, stored.turn.as_ref())
        };
        let ending: Vec<Request> =
            self.requests.iter().filter(is_ending).map(|stored| stored.request.clone()).collect();
        for request in ending {
            self.settle(&Request { state: why, ..request }, "byleave")?;
        }
        Ok(())
    }

    pub(super) fn grants_where(&self, is_meant: impl Fn(&Grant) -> bool) -> Vec<Arc<Grant>> {
        self.memory.grants.iter().filter(|grant| is_meant(grant)).cloned().collect()
    }

    pub(super) fn void_where(&mut self, is_over: impl Fn(&Grant) -> bool, why: &str) -> Result<()> {
        for grant in self.grants_where(is_over) {
            self.void(&grant, why)?;
        }
        Ok(())
    }

    /// Lets the agent ask again about a call that it carries out itself.
    pub(super) fn expect_follow_up(&mut self, asking: CallContext, effects: Vec<Effect>) {
        // An answer to the agent's own question is the last word on that call.
        let is_last = |effect: &Effect| {
            matches!(effect, Effect::Question | Effect::Command(_) | Effect::Opaque { .. })
        };
        if asking.key.is_some() && !effects.iter().any(is_last) {
            self.remember(&[KnownBy::Call, KnownBy::Key], Approval { asking, effects });
        }
    }

    fn remember(&mut self, ways: &[KnownBy], approval: Approval) {
        let (follow_ups, approval) = (&mut self.memory.follow_ups, Arc::new(approval));
        follow_ups.extend(ways.iter().map(|way| (*way, Arc::clone(&approval))));
        follow_ups.drain(..follow_ups.len().saturating_sub(MAX_FOLLOW_UPS));
    }

    pub(super) fn forget_follow_ups(&mut self, is_over: impl Fn(&CallContext) -> bool) {
        self.memory.follow_ups.retain(|(_, approval)| !is_over(&approval.asking));
    }

    /// `by` is who or what caused the event.
    pub(super) fn advance(&mut self, id: &JobId, event: &JobEvent, by: &str) -> Result<Job> {
        let job = self.job(id)?.clone();
        let mut next = job.after(event, self.now)?;
        if next.state == JobState::Lost || (*event == JobEvent::Cancel && job.reason.is_none()) {
            next.reason = Some(by.to_owned());
        }
        // The start of a job is logged as its claim.
        if next.state != job.state && next.state != JobState::Running {
            let outcome = match next.status {
                Some(status) if status != 0 => format!("{} ({status})", next.state),
                _ => next.state.to_string(),
            };
            let entry = self.entry(Event::Exit, outcome, by, &job.summary);
            self.log(Entry {
                job: Some(job.id.clone()),
                confinement: Some(job.confinement),
                ..entry
            });
        }
        self.jobs.retain(|other| other.id != job.id);
        self.jobs.push(next.clone());
        self.records.push(Record::JobChanged { from: job.into(), to: next.clone().into() });
        Ok(next)
    }

    pub(super) fn add_job(&mut self, job: Job, pool: Option<String>) {
        self.jobs.push(job.clone());
        self.records.push(Record::JobAdded { job: job.into(), pool });
    }

    fn cancel_if_queued(&mut self, job: Option<&JobId>, why: &str) -> Result<()> {
        if let Some(id) = job
            && self.job(id).is_ok_and(|job| job.state == JobState::Queued)
        {
            self.advance(id, &JobEvent::Cancel, why)?;
        }
        Ok(())
    }

    /// Ends a turn's requests, grants, follow-ups and scopes. A command that has started keeps its grant.
    pub(super) fn end_turn(&mut self, turn: &TurnId) -> Result<()> {
        let selector = Selector::Turn(turn.clone());
        self.end_requests(&selector, RequestState::TurnEnded)?;
        for grant in self.grants_where(|grant| grant.is_in(&selector)) {
            match grant.start {
                Start::NotStarted | Start::Failed => {
                    self.void(&grant, &RequestState::TurnEnded.reason_for_grant())?
                }
                Start::Started => self.keep_after_turn(&grant),
                Start::Late { .. } => {}
            }
        }
        self.forget_follow_ups(|asking| asking.ends_with() == Some(turn));
        if self.session.is_in_turn && self.session.turn.as_ref() == Some(turn) {
            self.change_session(|session| session.is_in_turn = false);
        }
        self.records.push(Record::TurnEnded(turn.clone()));
        Ok(())
    }

    fn keep_after_turn(&mut self, grant: &Grant) {
        let ruling = self.rule_on(&grant.ask.asking.turn, &grant.ask.terms.action.effects);
        // A broken policy must not keep the turn from ending. The claim will report it.
        let was_allowed = ruling.is_ok_and(|ruling| ruling.verdict == Verdict::Allow);
        if let Some(grant) = self.grant_mut(&grant.ticket) {
            grant.start = Start::Late { was_allowed };
        }
    }

    /// Ends the grants that would outlive their turn.
    pub(super) fn stop_started(&mut self) -> Result<()> {
        let has_started =
            |grant: &Grant| matches!(grant.start, Start::Started | Start::Late { .. });
        self.void_where(has_started, STOPPED)
    }

    /// The grant's claimant has failed or left, so the grant no longer outlives its turn.
    pub(super) fn give_up(&mut self, ticket: &Ticket, why: &str) -> Result<()> {
        let Some(grant) = self.grant(ticket) else { return Ok(()) };
        if matches!(grant.start, Start::Late { .. }) {
            return self.void(&grant, why);
        }
        self.report_claim(&grant, ClaimReport::Unused(why.into()));
        if let Some(grant) = self.grant_mut(ticket) {
            grant.start = Start::Failed;
        }
        Ok(())
    }
}

impl Grant {
    fn is_in(&self, selector: &Selector) -> bool {
        selector.covers(&self.ask.asking.call, self.ask.asking.ends_with())
    }
}
