//! Decides an action, and acts on the verdict.

use crate::gate::inbox::WaitingClient;
use crate::gate::rules::context;
use crate::state::State;
use byleave_core::action::Action;
use byleave_core::decide::{Decision, Verdict, decide};
use byleave_core::effect::Effect;
use byleave_core::grant::{CallContext, PendingAction};
use byleave_core::history::{Basis, Entry, Event};
use byleave_core::request::{
    DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS, Reason, Request, RequestState,
};
use byleave_core::seal::Terms;
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result, Timestamp, display, scope};
use byleave_host::id::random_id;
use byleave_protocol::call::{Outcome, Refusal};
use byleave_store::{Durability, Selector};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// More than anyone can answer. Beyond them, an agent is stuck in a loop.
const MAX_WAITING_IN_SESSION: u64 = 1000;
const MAX_WAITING_FOR_OWNER: u64 = 20_000;
/// A larger action is logged, but cannot be replayed.
const MAX_BASIS: usize = 16 * 1024;

/// How an action came to the gate.
pub(crate) enum RequestSource<'a> {
    /// From an asker that waits on this connection. `pinned` says whether its files are hashed.
    Socket {
        stream: &'a Arc<UnixStream>,
        pinned: bool,
    },
    Remote,
    /// As the submitted job whose id is the call's.
    Queue,
}

/// A decision, without its borrowed rules.
pub(crate) struct OwnedDecision {
    pub verdict: Verdict,
    pub explanation: String,
    pub by: String,
    reasons: Vec<Reason>,
    rules: Vec<String>,
}

impl OwnedDecision {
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
        refusal(format!("Denied by policy. {}", self.explanation), false)
    }
}

fn refusal(reason: String, stop: bool) -> Refusal {
    Refusal { reason, stop, decided: true }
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

impl State {
    pub fn rule_on(
        &mut self,
        session: &Session,
        turn: &str,
        effects: &[Effect],
    ) -> Result<OwnedDecision> {
        self.with_rules(session, turn, |rules| {
            OwnedDecision::new(&decide(effects, context(session), rules), effects, session)
        })
    }

    pub fn submit(
        &mut self,
        asking: CallContext,
        action: Action,
        way: &RequestSource<'_>,
    ) -> Result<Outcome> {
        let (outcome, session) =
            self.change_session(&asking.session.clone(), Durability::Lazy, |state, session| {
                let session = state.enforce_role(session)?;
                Ok((state.pass(session.clone(), asking, action, way)?, session))
            })?;
        if let Outcome::Waiting(request) = &outcome {
            let stream = if let RequestSource::Socket { stream, .. } = way {
                Some(Arc::clone(stream))
            } else {
                None
            };
            self.announce(request, &session, WaitingClient(stream));
        }
        Ok(outcome)
    }

    pub fn announce(&mut self, request: &Request, session: &Session, asker: WaitingClient) {
        if session.remote {
            return;
        }
        let (asker, notify) = (Arc::new(asker), self.rulebook.own_settings().notify);
        crate::gate::notify::announce(request, notify, &session.home, Arc::downgrade(&asker));
        self.askers.insert(request.id.to_string(), asker);
    }

    /// The session has to be locked.
    pub fn pass(
        &mut self,
        mut session: Session,
        asking: CallContext,
        action: Action,
        way: &RequestSource<'_>,
    ) -> Result<Outcome> {
        if session.ended {
            return Ok(Outcome::Refused(refusal("This session has ended.".into(), false)));
        }
        // Only a local action is assessed differently in another mode.
        if session.mode != asking.mode
            && !asking.of_job
            && matches!(way, RequestSource::Socket { .. })
        {
            return Ok(Outcome::Stale);
        }
        self.withdraw(
            Selector::Call { session: &asking.session, call: &asking.call },
            RequestState::Superseded,
        )?;
        self.follow_ups
            .forget(|other| other.session == asking.session && other.call == asking.call);

        let ruling = self.rule_on(&session, &asking.turn, &action.effects)?;
        let refused = match ruling.verdict {
            _ if session.stopped.contains(&asking.turn) => {
                let reason =
                    "The user has stopped this turn. Do nothing more; wait for their next message.";
                Some(("stopped", refusal(reason.into(), true)))
            }
            Verdict::Deny => Some(("deny", ruling.denial())),
            Verdict::Ask if asking.unattended => {
                let reason = format!(
                    "This needs approval, and the session is unattended. {}",
                    ruling.explanation
                );
                Some(("unattended", refusal(reason, false)))
            }
            Verdict::Ask if matches!(way, RequestSource::Socket { pinned: false, .. }) => {
                return Ok(Outcome::WouldAsk);
            }
            _ => None,
        };
        let named = refused.as_ref().map_or(ruling.verdict.name(), |(name, _)| name);
        let mut entry = Entry::new(
            Timestamp::now(),
            Event::Decision,
            Some(&session.id),
            named,
            &ruling.by,
            action.summary(),
        );
        entry.basis = basis(&session, &action.effects);
        let ask = PendingAction {
            terms: Terms::new(&session, asking.turn.clone(), action),
            broker: matches!(way, RequestSource::Socket { .. }).then(|| self.id.clone()),
            job: matches!(way, RequestSource::Queue).then(|| asking.call.as_str().into()),
            asking,
        };
        let outcome = match refused {
            Some((_, refusal)) => Outcome::Refused(refusal),
            None if ruling.verdict == Verdict::Ask => {
                let request = self.new_request(&session, &ask, ruling.reasons)?;
                self.store.add_request(&request, &ask)?;
                entry.request = Some(request.id.clone());
                Outcome::Waiting(request.into())
            }
            None if ask.terms.action.run.is_some() || ask.broker.is_none() => {
                Outcome::Granted { ticket: self.issue(ask, None)?.into() }
            }
            // What the agent carries out itself is claimed by being allowed.
            None => {
                self.raise_provenance(&mut session, &ask.terms.action.effects)?;
                self.follow_ups.expect(ask.asking, ask.terms.action.effects);
                Outcome::Allowed
            }
        };
        ruling.rules.iter().try_for_each(|rule| self.store.count_use(rule))?;
        self.store.log(&entry).map(|()| outcome)
    }

    pub fn raise_provenance(&mut self, session: &mut Session, effects: &[Effect]) -> Result<()> {
        self.approved_writes.note(&session.workspace, effects);
        let before = session.provenance;
        session.provenance = before.after(effects);
        if session.provenance == before { Ok(()) } else { self.save_session(session) }
    }

    fn new_request(
        &mut self,
        session: &Session,
        ask: &PendingAction,
        reasons: Vec<Reason>,
    ) -> Result<Request> {
        let (in_session, for_owner) = self.store.count_waiting(&session.id, &session.owner)?;
        if in_session >= MAX_WAITING_IN_SESSION || for_owner >= MAX_WAITING_FOR_OWNER {
            let cause = format!(
                "too many requests are waiting: the limit is {MAX_WAITING_IN_SESSION} in a session, and {MAX_WAITING_FOR_OWNER} for one owner"
            );
            return Err(Failure::new(cause).hint("answer some with `byleave`").code(Code::TooMany));
        }
        let (PendingAction { asking, terms, job, .. }, now) = (ask, self.store.now()?);
        let action = &terms.action;
        let wait = asking.wait.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS);
        let id = loop {
            let id = random_id(6)?;
            if self.store.request(&id)?.is_none() {
                break id;
            }
        };
        Ok(Request {
            id: id.into(),
            session: session.id.clone(),
            launch: session.launch.clone(),
            turn: asking.turn.clone(),
            call: asking.call.clone(),
            job: job.clone(),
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
            answered_by: None,
            message: None,
            stop: false,
            claim: None,
            claim_reason: None,
            created_at: now,
            expires_at: now + jiff::SignedDuration::from_secs(wait.into()),
        })
    }
}
