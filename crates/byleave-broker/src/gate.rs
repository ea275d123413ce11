//! Decides a submitted action, and acts on the verdict.

use crate::inbox::{Slot, Waiting};
use crate::rules::context;
use crate::state::{State, random_id};
use byleave_core::decide::{Decision, Verdict, decide};
use byleave_core::effect::Effect;
use byleave_core::history::{Basis, Entry, Event};
use byleave_core::request::{
    DEFAULT_WAIT_SECONDS, FullRequest, MAX_WAIT_SECONDS, Reason, Request, RequestState,
};
use byleave_core::seal::Terms;
use byleave_core::session::Session;
use byleave_core::{Failure, Result, Timestamp, display, scope};
use byleave_protocol::call::{Outcome, Refusal, Submit};
use byleave_store::Durability;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// More than anyone can answer. Beyond it, an agent is stuck in a loop.
const MAX_WAITING: usize = 1000;
/// A larger action is logged, but cannot be replayed.
const MAX_BASIS: usize = 16 * 1024;

/// A decision, without its borrowed rules.
pub(crate) struct Ruling {
    pub verdict: Verdict,
    pub explanation: String,
    pub by: String,
    reasons: Vec<Reason>,
    rules: Vec<String>,
}

impl Ruling {
    fn new(decision: &Decision<'_>, effects: &[Effect], session: &Session) -> Self {
        let rules = decision.rules();
        let origins: Vec<&str> = rules.iter().map(|rule| rule.spec.origin.as_str()).collect();
        Self {
            verdict: decision.verdict,
            explanation: if decision.verdict == Verdict::Allow {
                String::new()
            } else {
                decision.explanation(effects)
            },
            by: if origins.is_empty() {
                format!("{} mode", session.mode)
            } else {
                origins.join(", ")
            },
            reasons: decision.reasons(),
            rules: rules.iter().map(|rule| rule.id.clone()).collect(),
        }
    }

    pub fn denial(&self) -> Refusal {
        Refusal {
            reason: format!("Denied by policy. {}", self.explanation),
            stop: false,
            decided: true,
        }
    }
}

impl State {
    pub fn rule_on(&mut self, session: &Session, turn: &str, effects: &[Effect]) -> Result<Ruling> {
        self.with_rules(session, turn, |rules| {
            Ruling::new(&decide(effects, context(session), rules), effects, session)
        })
    }

    pub fn submit(
        &mut self,
        Submit { asking, action, pinned }: Submit,
        asker: &Arc<UnixStream>,
        outcome: &Slot,
    ) -> Result<Outcome> {
        let mut session = self.session(&asking.session)?;
        let refused =
            |reason: String, stop| Outcome::Refused(Refusal { reason, stop, decided: true });
        if session.ended {
            return Ok(refused("This session has ended.".into(), false));
        }
        if session.mode != asking.mode && !asking.of_job {
            return Ok(Outcome::Stale);
        }
        let is_same_call = |other: &byleave_protocol::call::Asking| {
            other.session == asking.session && other.call == asking.call
        };
        self.end_requests(RequestState::Superseded, |waiting| is_same_call(&waiting.asking));
        self.grants.void(is_same_call);

        let ruling = self.rule_on(&session, &asking.turn, &action.effects)?;
        let is_stopped =
            self.stopped.get(&session.id).is_some_and(|turns| turns.contains(&asking.turn));
        let refusal = match ruling.verdict {
            _ if is_stopped => Some((
                "stopped",
                refused(
                    "The user has stopped this turn. Do nothing more; wait for their next message."
                        .into(),
                    true,
                ),
            )),
            Verdict::Deny => Some(("deny", Outcome::Refused(ruling.denial()))),
            Verdict::Ask if asking.unattended => Some((
                "unattended",
                refused(
                    format!(
                        "This needs approval, and the session is unattended. {}",
                        ruling.explanation
                    ),
                    false,
                ),
            )),
            Verdict::Ask if !pinned => return Ok(Outcome::WouldAsk),
            Verdict::Ask if self.waiting.len() >= MAX_WAITING => {
                return Err(Failure::new(format!("{MAX_WAITING} requests are waiting already"))
                    .hint("answer some with `byleave`"));
            }
            _ => None,
        };
        let now = Timestamp::now();
        let mut entry = Entry::new(
            now,
            Event::Decision,
            Some(&session.id),
            refusal.as_ref().map_or(ruling.verdict.name(), |(name, _)| name),
            &ruling.by,
            action.summary(),
        );
        let size: usize = action.effects.iter().map(|effect| 64 + effect.part().len()).sum();
        entry.basis = (size <= MAX_BASIS).then(|| Basis {
            mode: session.mode,
            provenance: session.provenance,
            workspace: session.workspace.clone(),
            effects: action.effects.clone(),
        });
        let terms = Terms::new(&session, asking.turn.clone(), action);
        let asks = refusal.is_none() && ruling.verdict == Verdict::Ask;
        let request = asks
            .then(|| self.new_request(&session, &asking, &terms, ruling.reasons))
            .transpose()?;
        entry.request = request.as_ref().map(|request| request.id.clone());

        // What the agent carries out itself is claimed by being allowed.
        let is_done_now = refusal.is_none() && !asks && terms.action.run.is_none();
        session.provenance =
            session.provenance.after(if is_done_now { &terms.action.effects } else { &[] });
        self.store.change(Durability::Lazy, |records| {
            if session.provenance != terms.provenance {
                records.put_session(&session, now)?;
            }
            ruling.rules.iter().try_for_each(|rule| records.count_use(rule))?;
            request.iter().try_for_each(|request| records.add_request(request))?;
            records.log(&entry)
        })?;
        match (refusal, request) {
            (Some((_, refused)), _) => Ok(refused),
            (None, Some(request)) => {
                let notify = self
                    .rulebook
                    .policy(&session, &self.store)
                    .map(|policy| policy.settings.notify.clone())
                    .unwrap_or_default();
                crate::notify::announce(&request, notify, &session.home, Arc::downgrade(outcome));
                self.waiting.push(Waiting {
                    full: FullRequest { request: request.clone(), terms },
                    asking,
                    asker: Arc::clone(asker),
                    outcome: Arc::clone(outcome),
                });
                self.changed(true);
                Ok(Outcome::Waiting(request.into()))
            }
            (None, None) if is_done_now => {
                self.grants.expect_follow_up(asking, terms.action.effects);
                Ok(Outcome::Allowed)
            }
            (None, None) => {
                Ok(Outcome::Granted { ticket: self.grants.issue(asking, terms, None)? })
            }
        }
    }

    fn new_request(
        &mut self,
        session: &Session,
        asking: &byleave_protocol::call::Asking,
        terms: &Terms,
        reasons: Vec<Reason>,
    ) -> Result<Request> {
        let (action, now) = (&terms.action, Timestamp::now());
        let wait = asking.wait.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS);
        let id = loop {
            let id = random_id(6)?;
            if self.store.read().request(&id)?.is_none() {
                break id;
            }
        };
        Ok(Request {
            id,
            session: session.id.clone(),
            launch: session.launch.clone(),
            turn: asking.turn.clone(),
            call: asking.call.clone(),
            agent: session.agent.clone(),
            title: display::title(terms),
            summary: action.summary(),
            effects: action.effects.clone(),
            confinement: action.confinement(),
            reasons,
            scope: self.with_rules(session, &asking.turn, |rules| {
                scope::offer(
                    &action.effects,
                    &action.targets,
                    context(session),
                    rules,
                    &session.home,
                )
            })?,
            project: session.project.clone(),
            seal: terms.seal(),
            state: RequestState::Waiting,
            message: None,
            stop: false,
            created_at: now,
            expires_at: now + jiff::SignedDuration::from_secs(wait.into()),
        })
    }
}
