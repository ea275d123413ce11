//! A store and two brokers' memories, changed as a broker changes them: fill a ledger, apply a transition, store its
//! records, keep its memory.

use byleave_core::grant::Grant;
use byleave_core::id::{RequestId, Ticket, TurnId};
use byleave_core::job::Job;
use byleave_core::ledger::{
    CatchUp, Inputs, Ledger, Memory, Record, Rows, Selector, StoredRequest, Transition,
};
use byleave_core::mode::Mode;
use byleave_core::request::{Request, RequestState};
use byleave_core::rule::{Rule, RuleSpec, Subject, Verdict};
use byleave_core::session::Session;
use byleave_core::{Result, Timestamp};
use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

pub const TOOL: &str = "tool";
/// The broker to which the agent is connected, and another on the same database.
pub const HERE: usize = 0;
pub const THERE: usize = 1;
/// Two of them pass the ten minutes that a request waits and a grant lasts.
const TICK_SECONDS: i64 = 360;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A local command that asks.
    Command,
    /// A local command that a scope allows until its turn ends.
    CommandInScope,
    /// What a local agent carries out itself.
    Tool,
    Remote,
    Submitted,
}

impl Kind {
    pub fn is_local(self) -> bool {
        !matches!(self, Self::Remote | Self::Submitted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Seal,
    StillWaiting,
    AnswerDeadline,
    GrantDeadline,
    SameFiles,
    DenyRule,
    Superseding,
    EndOfTurn,
    Interrupt,
    LateClaimant,
    Epoch,
    Restart,
    /// Without the session's lock, a second claim would see the grant as the first did.
    SpentInMemory,
    SpentInStore,
    FollowUpUsed,
    FollowUpEnded,
    StillOpen,
    Cancelling,
    Token,
    LeaseDeadline,
}

pub struct Gate {
    pub kind: Kind,
    removed: Option<Guard>,
    allow: Rule,
    deny: Rule,
}

impl Gate {
    pub fn new(kind: Kind, removed: Option<Guard>) -> Self {
        let rule = |verdict| Rule::new(RuleSpec::new(verdict, Subject::Tool, TOOL)).unwrap();
        Self { kind, removed, allow: rule(Verdict::Allow), deny: rule(Verdict::Deny) }
    }

    pub fn lacks(&self, guard: Guard) -> bool {
        self.removed == Some(guard)
    }
}

pub fn at(tick: u8) -> Timestamp {
    Timestamp::from_second(i64::from(tick) * TICK_SECONDS).unwrap()
}

/// What a transition is shown. Removing a guard falsifies it.
pub struct View {
    pub memory: Memory,
    pub rows: Rows,
    pub now: Timestamp,
    pub has_deny_rule: bool,
}

struct Given<'g> {
    rules: Vec<&'g Rule>,
    requests: usize,
    tickets: Cell<usize>,
}

impl Inputs for Given<'_> {
    fn may_save(&self, _: &Session, _: &[byleave_core::rule::RuleSpec]) -> Result<bool> {
        Ok(true)
    }

    fn rules(&self, _: &Session, _: &TurnId) -> Result<Vec<&Rule>> {
        Ok(self.rules.clone())
    }

    fn new_request_id(&self, _: &Session) -> Result<RequestId> {
        Ok(self.requests.to_string().into())
    }

    fn new_ticket(&self) -> Result<Ticket> {
        Ok(self.tickets.replace(self.tickets.get() + 1).to_string().into())
    }
}

#[derive(Clone, Debug)]
pub struct World {
    pub now: u8,
    pub session: Arc<Session>,
    pub requests: Vec<Arc<StoredRequest>>,
    pub grants: Vec<Arc<Grant>>,
    pub job: Option<Arc<Job>>,
    pub has_scope: bool,
    pub memories: [Memory; 2],
    /// Each ticket ever issued, as the submission that it is for.
    pub tickets: Vec<usize>,
}

impl World {
    pub fn new(kind: Kind) -> Self {
        let (requests, grants, job, memories, tickets) = Default::default();
        let session = Session { mode: Mode::Ask, ..Session::default() }.into();
        let has_scope = kind == Kind::CommandInScope;
        Self { now: 0, session, requests, grants, job, has_scope, memories, tickets }
    }

    pub fn request(&self, id: &RequestId) -> Option<&Request> {
        self.requests.iter().map(|stored| &stored.request).find(|request| request.id == *id)
    }

    /// Only what the selector names, so that a transition that reads too little is found out.
    fn rows(&self, selector: &Selector) -> Rows {
        let has_request = |stored: &&Arc<StoredRequest>| {
            let request = &stored.request;
            matches!(selector, Selector::Request(id) | Selector::SessionAnd(id) if *id == request.id)
                || request.state == RequestState::Waiting
                    && selector.covers(&request.call, stored.turn.as_ref())
        };
        let has_grant = |grant: &&Arc<Grant>| {
            matches!(selector, Selector::Grant(ticket) if *ticket == grant.ticket)
                || selector.covers(&grant.ask.asking.call, grant.ask.asking.ends_with())
        };
        let requests: Vec<StoredRequest> =
            self.requests.iter().filter(has_request).map(|stored| (**stored).clone()).collect();
        let grants: Vec<Grant> =
            self.grants.iter().filter(has_grant).map(|grant| (**grant).clone()).collect();
        let has_job = !requests.is_empty()
            || !grants.is_empty()
            || matches!(selector, Selector::Job(_) | Selector::Session | Selector::SessionAnd(_));
        let jobs = self.job.iter().filter(|_| has_job).map(|job| (**job).clone()).collect();
        Rows { requests, grants, jobs }
    }

    /// `None` if the transition fails, and then nothing changes.
    pub fn apply<T: Transition>(
        &mut self,
        gate: &Gate,
        broker: usize,
        transition: T,
        falsify: impl FnOnce(&mut View),
    ) -> Option<T::Outcome> {
        let (memory, rows) = (self.memories[broker].clone(), self.rows(&transition.reads()));
        let mut view = View { memory, rows, now: at(self.now), has_deny_rule: false };
        falsify(&mut view);
        if gate.lacks(Guard::Epoch) {
            view.memory.epoch = self.session.epoch;
        }
        let asked = view.memory.asked.iter().filter_map(|asked| self.request(&asked.request));
        let settled =
            asked.filter(|request| request.state != RequestState::Waiting).cloned().collect();
        let rules =
            [self.has_scope.then_some(&gate.allow), view.has_deny_rule.then_some(&gate.deny)];
        let given = Given {
            rules: rules.into_iter().flatten().collect(),
            requests: self.requests.len(),
            tickets: self.tickets.len().into(),
        };
        let mut ledger = Ledger::new((*self.session).clone(), view.memory, &given, view.now);
        CatchUp { settled }.apply(&mut ledger).ok()?;
        ledger.load(view.rows);
        let outcome = transition.apply(&mut ledger).ok()?;
        let (records, _, memory) = ledger.finish();
        for record in records {
            self.store(gate, record);
        }
        self.memories[broker] = memory;
        Some(outcome)
    }

    fn change_request(&mut self, id: &RequestId, change: impl FnOnce(&Request) -> Option<Request>) {
        let stored = self.requests.iter_mut().find(|stored| stored.request.id == *id).unwrap();
        if let Some(request) = change(&stored.request) {
            Arc::make_mut(stored).request = request;
        }
    }

    /// The real store also guards each write by the state that it leaves. Leaving that out shows that the ledger's own
    /// checks are enough.
    fn store(&mut self, gate: &Gate, record: Record) {
        match record {
            Record::Session(session) => self.session = session.into(),
            Record::Requested(request, asked) => {
                let turn = asked.action.asking.ends_with().cloned();
                let stored =
                    StoredRequest { request: *request, turn, action: Some(asked.action.clone()) };
                self.requests.push(stored.into());
            }
            Record::Settled(request) => {
                self.change_request(&request.id.clone(), |_| Some(*request))
            }
            Record::ClaimReported(id, report) => {
                self.change_request(&id, |request| request.clone().with_claim(&report))
            }
            Record::Granted(grant) => {
                self.tickets.push(grant.ask.terms.action.input.parse().unwrap());
                if !grant.ask.is_local() {
                    self.grants.push(grant);
                }
            }
            Record::GrantEnded(..) if gate.lacks(Guard::SpentInStore) => {}
            Record::GrantEnded(ended, _) => {
                self.grants.retain(|grant| grant.ticket != ended.ticket)
            }
            Record::JobAdded { job, .. } | Record::JobChanged { to: job, .. } if job.submitted => {
                self.job = Some(job.into())
            }
            Record::TurnEnded(_) | Record::SessionEnded => self.has_scope = false,
            _ => {}
        }
    }
}

/// Covers what a later step can depend on, so that worlds that differ only in words and old times count as one.
impl Hash for World {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let session = &self.session;
        (self.now, session.mode, session.ended, session.stopped.is_empty()).hash(hasher);
        (self.has_scope, &self.tickets, self.requests.len()).hash(hasher);
        for request in self.requests.iter().map(|stored| &stored.request) {
            let deadline = (request.state == RequestState::Waiting).then_some(request.expires_at);
            let is_unclaimed = request.claim == Some(byleave_core::request::ClaimState::Pending);
            (deadline, is_unclaimed).hash(hasher);
        }
        let here = &self.memories[HERE];
        // An epoch only rises, and the other broker remembers nothing.
        (here.is_empty() || here.epoch == session.epoch).hash(hasher);
        for grant in self.grants.iter().chain(&here.grants) {
            (&grant.ticket, grant.expires_at, grant.start, grant.has_followed_up).hash(hasher);
            (grant.ask.terms.mode, grant.request.is_some()).hash(hasher);
        }
        here.asked.iter().map(|asked| &asked.request).collect::<Vec<_>>().hash(hasher);
        here.follow_ups
            .iter()
            .map(|(way, approval)| (way, approval.asking.mode))
            .collect::<Vec<_>>()
            .hash(hasher);
        let lease = |job: &Job| job.lease.as_ref().map(|lease| (lease.token, lease.until));
        self.job.as_ref().map(|job| (job.state, job.status, lease(job))).hash(hasher);
    }
}

impl PartialEq for World {
    fn eq(&self, other: &Self) -> bool {
        let [this, other] = [self, other].map(|world| {
            let mut hasher = DefaultHasher::new();
            world.hash(&mut hasher);
            hasher.finish()
        });
        this == other
    }
}
