//! Spends a grant.

use super::record::Selector;
use super::state::{Ledger, Transition};
use crate::action::Target;
use crate::grant::{ClaimError, Grant, GrantState, PendingAction, Start};
use crate::history::{Entry, Event};
use crate::id::{JobId, Ticket};
use crate::job::{Job, JobEvent, Lease};
use crate::request::ClaimReport;
use crate::rule::Verdict;
use crate::{Code, Failure, Result};
use std::sync::Arc;

const NEEDS_NEW_ANSWER: &str =
    "the rules or the session's provenance have changed, so this needs a new answer";
const CHANGED_IN_QUEUE: &str =
    "the rules or the session's provenance changed after it was approved";

pub fn not_run(why: impl std::fmt::Display) -> Failure {
    Failure::refusal(why).hint("nothing ran; ask for the action again").code(Code::Settled)
}

/// Each kind can claim only its own kind of grant.
#[derive(Clone, Debug)]
pub enum Claimant {
    /// A local agent, which carries the action out itself.
    Agent,
    /// A local process, which runs the command as this new job.
    Holder(JobId, Lease),
    /// An agent that asks through the HTTP API.
    Remote,
    /// A worker, which runs submitted code.
    Worker(Lease),
}

impl Claimant {
    fn can_claim(&self, action: &PendingAction) -> bool {
        let is_run = action.terms.action.run.is_some();
        match self {
            Self::Agent => action.is_local() && !is_run,
            Self::Holder(..) => action.is_local() && is_run,
            Self::Remote => !action.is_local() && action.job.is_none(),
            Self::Worker(_) => !action.is_local() && action.job.is_some(),
        }
    }
}

pub struct Claim<'a> {
    pub ticket: Ticket,
    /// The action's targets, as they are now.
    pub targets: &'a [Target],
    pub claimant: Claimant,
}

#[derive(Debug)]
#[must_use]
pub enum Claimed {
    /// The action may run, once this is stored.
    Spent(Arc<Grant>, Option<Box<Job>>),
    /// The grant no longer suffices, and is void.
    AskAgain(Failure),
    Refused(Failure),
    /// There is no such unspent grant.
    NoGrant,
}

impl Transition for Claim<'_> {
    type Outcome = Claimed;

    fn reads(&self) -> Selector {
        match self.claimant {
            Claimant::Agent | Claimant::Holder(..) => Selector::Nothing,
            Claimant::Remote | Claimant::Worker(_) => Selector::Grant(self.ticket.clone()),
        }
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Claimed> {
        let grant = ledger.grant(&self.ticket).filter(|grant| self.claimant.can_claim(&grant.ask));
        let Some(grant) = grant else { return Ok(Claimed::NoGrant) };
        let action = &grant.ask.terms.action;
        let ruling = ledger.rule_on(&grant.ask.asking.turn, &action.effects)?;
        let by = match (&grant.answered_by, &grant.request) {
            (Some(person), _) => person.clone(),
            (None, Some(request)) => format!("the answer to request {request}"),
            (None, None) => ruling.by.clone(),
        };
        let mut entry = ledger.entry(Event::Claim, "claimed", &by, action.summary());
        entry.request = grant.request.clone();
        entry.confinement = action.confinement();
        let is_allowed = grant.request.is_some()
            || ruling.verdict == Verdict::Allow
            || grant.start == Start::Late { was_allowed: true };
        let is_allowed = is_allowed && ruling.second_person.is_subset(&grant.second_person);
        match grant.check(&ledger.session, self.targets, ledger.now) {
            Ok(()) | Err(ClaimError::Exposed) if ruling.verdict == Verdict::Deny => {
                refuse(ledger, &grant, entry, Failure::refusal(ruling.denial().reason))
            }
            Ok(()) if is_allowed => spend(ledger, grant, self.claimant, entry),
            Ok(()) | Err(ClaimError::Exposed) => {
                let why = if grant.ask.job.is_some() { CHANGED_IN_QUEUE } else { NEEDS_NEW_ANSWER };
                ledger.void(&grant, why)?;
                Ok(Claimed::AskAgain(not_run(why)))
            }
            Err(error) => refuse(ledger, &grant, entry, not_run(error)),
        }
    }
}

fn spend(
    ledger: &mut Ledger<'_>,
    grant: Arc<Grant>,
    claimant: Claimant,
    entry: Entry,
) -> Result<Claimed> {
    let (asking, action) = (&grant.ask.asking, &grant.ask.terms.action);
    ledger.end_grant(&grant, GrantState::Spent);
    ledger.report_claim(&grant, ClaimReport::Claimed);
    ledger.go_ahead(&action.effects);
    let job = match claimant {
        Claimant::Agent => {
            ledger.expect_follow_up(asking.clone(), action.effects.clone());
            None
        }
        Claimant::Remote => None,
        Claimant::Holder(id, lease) => {
            let queued = Job {
                request: grant.request.clone(),
                ..Job::queued(id, &ledger.session, asking, action, ledger.now)
            };
            let job = queued.after(&JobEvent::Take(lease), ledger.now)?;
            ledger.add_job(job.clone(), None);
            Some(job)
        }
        Claimant::Worker(lease) => {
            let id = grant.ask.job.clone().unwrap_or_default();
            Some(ledger.advance(&id, &JobEvent::Take(lease), "")?)
        }
    };
    ledger.log(Entry { job: job.as_ref().map(|job| job.id.clone()), ..entry });
    Ok(Claimed::Spent(grant, job.map(Box::new)))
}

fn refuse(
    ledger: &mut Ledger<'_>,
    grant: &Arc<Grant>,
    entry: Entry,
    refusal: Failure,
) -> Result<Claimed> {
    ledger.log(Entry { outcome: "refused".into(), by: refusal.cause.clone(), ..entry });
    ledger.report_claim(grant, ClaimReport::Refused(refusal.cause.clone()));
    if grant.ask.job.is_some() {
        // Left in the queue, it would hold up every job behind it.
        ledger.void(grant, &refusal.cause)?;
    } else {
        ledger.give_up(&grant.ticket, &refusal.cause)?;
    }
    Ok(Claimed::Refused(refusal))
}

/// A claimant has a local grant's ticket, and is preparing to claim it.
pub struct BeginClaim(pub Ticket);

impl Transition for BeginClaim {
    type Outcome = Option<Arc<Grant>>;

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Self::Outcome> {
        if let Some(grant) = ledger.grant_mut(&self.0)
            && matches!(grant.start, Start::NotStarted | Start::Failed)
        {
            grant.start = Start::Started;
        }
        Ok(ledger.grant(&self.0))
    }
}

/// The agent says that it has started a local grant's command. That can come after its claim has failed, which stands.
pub struct ReportStart(pub Ticket);

impl Transition for ReportStart {
    type Outcome = ();

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<()> {
        if let Some(grant) = ledger.grant_mut(&self.0)
            && grant.start == Start::NotStarted
        {
            grant.start = Start::Started;
        }
        Ok(())
    }
}
