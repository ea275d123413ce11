//! Decides an action, and acts on the verdict.

use super::record::{Asked, Record, Selector};
use super::ruling::{Outcome, Refusal, Ruling};
use super::state::{Ledger, Transition};
use crate::action::Action;
use crate::checkpoint::Turn;
use crate::decide::Situation;
use crate::effect::Effect;
use crate::grant::{CallContext, PendingAction};
use crate::history::{Basis, Event};
use crate::id::JobId;
use crate::job::Job;
use crate::request::{DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS, Request, RequestState};
use crate::rule::Verdict;
use crate::seal::Terms;
use crate::session::Session;
use crate::{Result, display, scope};
use std::sync::Arc;

/// A larger action is logged, but cannot be replayed.
const MAX_BASIS: usize = 16 * 1024;
/// In one session. An agent that leaves more unclaimed loses the oldest.
const MAX_LOCAL_GRANTS: usize = 2048;
const STOPPED: &str =
    "The user has stopped this turn. Do nothing more; wait for their next message.";
pub const UNATTENDED: &str = "This needs approval, and the session is unattended.";

/// How an action came to the gate.
#[derive(Clone, Debug)]
pub enum Source {
    /// From an asker that waits at this broker. `pinned` says whether its files are hashed.
    Local { broker: String, pinned: bool },
    /// Through the HTTP API.
    Remote,
    /// As a submitted job, whose id is the call's, for the workers of this pool.
    Queue { pool: String },
}

pub struct Submit {
    pub asking: CallContext,
    pub action: Action,
    pub source: Source,
}

impl Transition for Submit {
    type Outcome = Outcome;

    fn reads(&self) -> Selector {
        Selector::Call(self.asking.call.clone())
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<Outcome> {
        if ledger.session.ended {
            return Ok(Outcome::Refused(Refusal::new("This session has ended.")));
        }
        // Only a local action is assessed differently in another mode.
        let is_local = matches!(self.source, Source::Local { .. });
        if is_local && !self.asking.of_job && self.asking.mode != ledger.session.mode {
            return Ok(Outcome::Stale);
        }
        ledger.withdraw(&self.reads(), RequestState::Superseded)?;
        ledger.forget_follow_ups(|other| other.call == self.asking.call);
        make_room(ledger)?;

        let ruling = ledger.rule_on(&self.asking.turn, &self.action.effects)?;
        let refused = self.refusal(&ledger.session, &ruling);
        let is_unpinned = matches!(self.source, Source::Local { pinned: false, .. });
        if refused.is_none() && ruling.verdict == Verdict::Ask && is_unpinned {
            return Ok(Outcome::WouldAsk);
        }
        let name = refused.as_ref().map_or(ruling.verdict.name(), |(name, _)| name);
        let mut entry = ledger.entry(Event::Decision, name, &ruling.by, self.action.summary());
        entry.basis = basis(&ledger.session, &self.action.effects);
        entry.describe(&self.action, refused.is_none() && ruling.verdict == Verdict::Ask);
        entry.turn = Some(Turn::id_of(&ledger.session, &self.asking.turn));
        entry.subagent.clone_from(&self.asking.subagent);
        entry.parent_job.clone_from(&self.asking.parent_job);
        entry.rules.clone_from(&ruling.rules);
        entry.message.clone_from(&ruling.message);
        entry.second_person.clone_from(&ruling.second_person);
        let is_queued = refused.is_none() && matches!(self.source, Source::Queue { .. });
        entry.job = is_queued.then(|| self.asking.call.as_str().into());
        let outcome = match refused {
            Some((_, refusal)) => Outcome::Refused(refusal),
            None => self.admit(ledger, &ruling)?,
        };
        if let Outcome::Waiting(request) = &outcome {
            entry.request = Some(request.id.clone());
            entry.seal = Some(request.seal.clone());
        }
        ledger.records.extend(ruling.rules.into_iter().map(|rule| Record::RuleUsed(rule.id)));
        ledger.log(entry);
        Ok(outcome)
    }
}

impl Submit {
    /// With the name under which it is logged.
    fn refusal(&self, session: &Session, ruling: &Ruling) -> Option<(&'static str, Refusal)> {
        if session.stopped.contains(&self.asking.turn) {
            return Some(("stopped", Refusal { stop: true, ..Refusal::new(STOPPED) }));
        }
        match ruling.verdict {
            Verdict::Deny => Some(("deny", ruling.denial())),
            Verdict::Ask if self.asking.unattended => {
                Some(("unattended", Refusal::new(format!("{UNATTENDED} {}", ruling.explanation))))
            }
            Verdict::Ask | Verdict::Allow => None,
        }
    }

    fn admit(self, ledger: &mut Ledger<'_>, ruling: &Ruling) -> Result<Outcome> {
        let Self { asking, action, source } = self;
        let (broker, pool) = match source {
            Source::Local { broker, .. } => (Some(broker), None),
            Source::Remote => (None, None),
            Source::Queue { pool } => (None, Some(pool)),
        };
        let job = pool.as_ref().map(|_| JobId::from(asking.call.as_str()));
        let mut queued =
            job.clone().map(|id| Job::queued(id, &ledger.session, &asking, &action, ledger.now));
        let terms = Terms::new(&ledger.session, asking.turn.clone(), action);
        let action = PendingAction { asking, terms, broker, job };
        let outcome = if ruling.verdict != Verdict::Allow {
            let request = raise(ledger, action, ruling)?;
            if let Some(job) = &mut queued {
                job.request = Some(request.id.clone());
            }
            Outcome::Waiting(request)
        } else if action.terms.action.run.is_some() || !action.is_local() {
            Outcome::Granted { ticket: ledger.issue(action, None)? }
        } else {
            // What a local agent carries out itself is claimed by being allowed.
            ledger.go_ahead(&action.terms.action.effects);
            ledger.expect_follow_up(action.asking, action.terms.action.effects);
            Outcome::Allowed
        };
        if let Some(job) = queued {
            ledger.add_job(job, pool);
        }
        Ok(outcome)
    }
}

fn make_room(ledger: &mut Ledger<'_>) -> Result<()> {
    if ledger.grants().len() >= MAX_LOCAL_GRANTS
        && let Some(oldest) = ledger.grants().first().cloned()
    {
        ledger.void(&oldest, "too many later approvals were left unclaimed")?;
    }
    Ok(())
}

fn raise(ledger: &mut Ledger<'_>, pending: PendingAction, ruling: &Ruling) -> Result<Box<Request>> {
    let PendingAction { asking, terms, job, .. } = &pending;
    let (session, action) = (&ledger.session, &terms.action);
    let wait = asking.wait.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS);
    let (situation, rules) = (Situation::of(session), ledger.rules(&asking.turn)?);
    let scope = scope::offer(&action.effects, &action.targets, situation, &rules, &session.home);
    let request = Box::new(Request {
        id: ledger.inputs.new_request_id(session)?,
        session: session.id.clone(),
        launch: session.launch.clone(),
        turn: asking.turn.clone(),
        call: asking.call.clone(),
        job: job.clone(),
        agent: session.agent.clone(),
        session_title: session.title(),
        subagent: asking.subagent.clone(),
        title: display::title(terms),
        summary: action.summary(),
        effects: action.effects.clone(),
        confinement: action.confinement(),
        reasons: ruling.reasons.clone(),
        scope: if ledger.inputs.may_save(session, &scope)? { scope } else { Vec::new() },
        project: session.project.clone(),
        seal: terms.seal(),
        state: RequestState::Waiting,
        answered_by: None,
        message: None,
        stop: false,
        claim: None,
        claim_reason: None,
        created_at: ledger.now,
        settled_at: None,
        second_person: ruling.second_person.clone(),
        machine: None,
        expires_at: ledger.now + jiff::SignedDuration::from_secs(wait.into()),
    });
    let asked = Arc::new(Asked { request: request.id.clone(), action: pending });
    if asked.action.is_local() {
        ledger.memory.asked.push(Arc::clone(&asked));
    }
    ledger.records.push(Record::Requested(request.clone(), asked));
    Ok(request)
}

fn basis(session: &Session, effects: &[Effect]) -> Option<Basis> {
    let size: usize = effects.iter().map(|effect| 64 + effect.part().len()).sum();
    (size <= MAX_BASIS).then(|| Basis {
        mode: session.mode,
        provenance: session.provenance,
        workspace: session.workspace.clone(),
        effects: effects.to_vec(),
    })
}
