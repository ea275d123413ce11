//! The way by which a running job, or an agent in its own sandbox, asks for more: a change, a connection, a push or a call with a credential.

use super::notices::Notices;
use crate::{gate, lock};
use byleave_core::action::{Action, Exhibit, ExhibitKind};
use byleave_core::effect::Effect;
use byleave_core::id::JobId;
use byleave_core::request::Request;
use byleave_core::text::escape;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_host::os::waker::Waker;
use byleave_protocol::Client;
use byleave_protocol::call::{CallContext, Claim, Claimed, GrantDetails, Outcome, Refusal, Submit};
use byleave_proxy::Destination;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

pub enum Ruling {
    /// By a rule or the mode.
    Allowed,
    Approved,
    Refused {
        refusal: Refusal,
        was_asked: bool,
    },
}

/// How a host stands to an agent's own sandbox, before any rule is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostStanding {
    /// Its provider or its editor.
    Own,
    /// A tool call that has passed the gate is about to fetch from it.
    Permitted {
        is_approved: bool,
    },
    /// It only sends reports there, and does without.
    TriedInPassing,
    Unknown,
}

/// An agent in its own sandbox. Unlike a job, it outlasts turns and sessions, and its processes are several parties.
pub trait ConfinedAgent: Send + Sync {
    /// For the session that it is at work in.
    fn asking(&self) -> Result<CallContext>;
    /// Names the part of the agent that this thread acts for.
    fn asker(&self, destination: Option<&Destination>) -> String;
    /// Completes "until …", for how long a yes to a change holds.
    fn end_of_answers(&self) -> &'static str;
    fn standing_of(&self, destination: &Destination) -> HostStanding;
    /// Whether this thread acts for a command that the agent starts by itself, and can do without.
    fn is_acting_in_passing(&self) -> bool;
}

pub struct Questions {
    home: Home,
    asking: CallContext,
    pub agent: Option<Arc<dyn ConfinedAgent>>,
    pub command: Action,
    pub notices: Arc<Notices>,
    count: AtomicU64,
    /// Of the questions that wait for an answer. `None` once the job has ended.
    waiting: Mutex<Option<Vec<Weak<Waker>>>>,
}

impl Questions {
    pub fn new(
        home: &Home,
        grant: &GrantDetails,
        job: Option<JobId>,
        notices: &Arc<Notices>,
        agent: Option<Arc<dyn ConfinedAgent>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            home: home.clone(),
            agent,
            asking: CallContext {
                of_job: true,
                key: None,
                parent_job: job,
                ..grant.asking.clone()
            },
            command: grant.action.clone(),
            notices: Arc::clone(notices),
            count: AtomicU64::new(0),
            waiting: Some(Vec::new()).into(),
        })
    }

    /// For a question of its own, which replaces no other.
    pub fn new_call(&self) -> Result<CallContext> {
        let asking =
            self.agent.as_ref().map_or_else(|| Ok(self.asking.clone()), |agent| agent.asking())?;
        let call = format!("{} {}", asking.call, self.count.fetch_add(1, Ordering::Relaxed)).into();
        Ok(CallContext { call, ..asking })
    }

    /// `fields` are shown unless there is an exhibit.
    pub fn action(
        &self,
        tool: &str,
        mut fields: serde_json::Value,
        effects: Vec<Effect>,
    ) -> Action {
        match &self.agent {
            Some(agent) if fields["for"].is_null() => fields["for"] = agent.asker(None).into(),
            Some(_) => {}
            None => fields["for the command"] = self.command.summary().into(),
        }
        Action {
            tool: tool.into(),
            input: fields.to_string(),
            cwd: self.command.cwd.clone(),
            effects,
            ..Action::default()
        }
    }

    /// `text` has been escaped, so that each of its lines is one that byleave has written.
    pub fn explanation(&self, text: &str) -> Exhibit {
        let command = escape(&match &self.agent {
            Some(agent) => format!(
                "Asked by {}, outside any tool call that byleave has judged.",
                agent.asker(None)
            ),
            None => format!("The command: {}", self.command.summary()),
        });
        Exhibit { kind: ExhibitKind::Explanation, path: None, text: format!("{text}\n{command}") }
    }

    /// Gives up when `withdrawal` is readable.
    pub fn submit(&self, submit: &Submit, withdrawal: BorrowedFd<'_>) -> Result<Ruling> {
        let (client, mut was_asked) = (Client::start(&self.home)?, false);
        loop {
            let mut wait = |client: &Client, request: &Request| {
                was_asked = true;
                self.notices.waiting(request);
                gate::wait_while_wanted(client, withdrawal)
            };
            match gate::submit(&client, submit.clone(), &mut wait)? {
                Outcome::Allowed => return Ok(Ruling::Allowed),
                // The caller has a person's yes already, and wanted only to hear of a rule against it.
                Outcome::WouldAsk if !submit.pinned => return Ok(Ruling::Allowed),
                Outcome::Granted { ticket } => {
                    if let Claimed::Spent(_) =
                        client.call(&Claim { ticket, targets: Vec::new() })?
                    {
                        return Ok(Ruling::Approved);
                    }
                }
                Outcome::Refused(refusal) => return Ok(Ruling::Refused { refusal, was_asked }),
                _ => return Err(Failure::new("the broker did not decide")),
            }
        }
    }

    /// The request lives as long as the job.
    pub fn ask(&self, asking: CallContext, action: Action) -> Result<Ruling> {
        let end = Waker::new()?;
        let mut waiting = lock(&self.waiting);
        let wakers = waiting.as_mut().ok_or("it has ended").doing("ask for the command")?;
        wakers.retain(|waker| waker.strong_count() > 0);
        wakers.push(Arc::downgrade(&end));
        drop(waiting);
        self.submit(&Submit { asking, action, pinned: true }, end.0.as_fd())
    }

    /// Takes back the requests that wait.
    pub fn end(&self) {
        for waker in
            lock(&self.waiting).take().into_iter().flatten().filter_map(|waker| waker.upgrade())
        {
            waker.wake();
        }
    }
}
