//! Puts the changes that a job's write guard has stopped through the gate.

use super::notices::Notices;
use super::prepare::JobRequest;
use crate::{gate, lock};
use byleave_core::action::{Action, Exhibit, ExhibitKind};
use byleave_core::effect::{Effect, Place};
use byleave_core::ledger::UNATTENDED;
use byleave_core::request::Request;
use byleave_core::text::escape;
use byleave_core::{Failure, Result};
use byleave_guard::{Answer, Gate, Question, Risk};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{CallContext, Claim, Claimed, GrantDetails, Outcome, Submit};
use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// A command that runs into more is not helped by hearing of each.
const MAX_REPORTED: usize = 20;

/// How long a command that has neither a session nor a terminal stands still for an answer, unless it has said. It is
/// most likely a script's, with nobody looking.
const LONE_WAIT_SECONDS: u32 = 30;

pub struct Changes {
    home: Home,
    asking: CallContext,
    command: Action,
    notices: Arc<Notices>,
    /// The scopes whose refusal has been explained.
    reported: Mutex<HashSet<PathBuf>>,
    /// One request has run out, so the command is not held up for another.
    is_unanswered: AtomicBool,
}

impl Changes {
    pub fn new(
        request: &JobRequest<'_>,
        grant: &GrantDetails,
        notices: &Arc<Notices>,
    ) -> Arc<Self> {
        let is_lone = grant.session.ephemeral && request.options.terminal.is_none();
        let wait = grant.asking.wait.or(is_lone.then_some(LONE_WAIT_SECONDS));
        Arc::new(Self {
            home: request.home.clone(),
            asking: CallContext { of_job: true, key: None, wait, ..grant.asking.clone() },
            command: grant.action.clone(),
            notices: Arc::clone(notices),
            reported: Mutex::default(),
            is_unanswered: AtomicBool::new(false),
        })
    }

    fn action(&self, question: &Question) -> Action {
        let path = question.path.clone();
        let place = match question.risk {
            Risk::Byleaves => Place::Own,
            Risk::Outside => Place::Outside,
            Risk::Secret => Place::Secret,
            Risk::Settings | Risk::Git => Place::Protected,
            Risk::Unkept => Place::Unkept,
        };
        let mut effects = vec![Effect::Write { path: path.clone().into(), place }];
        if question.reveals {
            effects.push(Effect::Read { path: path.clone().into(), place });
        }
        let command = self.command.summary();
        let explanation = Exhibit {
            kind: ExhibitKind::Explanation,
            path: None,
            text: explain(question, &self.command),
        };
        Action {
            tool: "write".into(),
            input: serde_json::json!({ "change": path.display().to_string(), "for the command": command }).to_string(),
            cwd: self.command.cwd.clone(),
            effects,
            exhibits: [explanation].into_iter().chain(question.exhibits.clone()).collect(),
            ..Action::default()
        }
    }

    /// With the reason, if it is a refusal.
    fn submit(&self, question: &Question, withdrawal: BorrowedFd<'_>) -> Result<(Answer, String)> {
        if self.command.language().is_some() {
            return Ok((Answer::Rejected, "Submitted code can change only ordinary files.".into()));
        }
        let call = format!("{} {}", self.asking.call, question.path.display()).into();
        let unattended = self.asking.unattended || self.is_unanswered.load(Ordering::Relaxed);
        let asking = CallContext {
            call,
            unattended: unattended && !question.is_scope_approved,
            ..self.asking.clone()
        };
        let submit =
            Submit { asking, action: self.action(question), pinned: !question.is_scope_approved };
        let (client, mut was_asked) = (Client::start(&self.home)?, false);
        loop {
            let mut wait = |client: &Client, request: &Request| {
                was_asked = true;
                self.notices.waiting(request);
                gate::wait_while_wanted(client, withdrawal)
            };
            match gate::submit(&client, submit.clone(), &mut wait)? {
                Outcome::Allowed | Outcome::WouldAsk => {
                    return Ok((Answer::Allowed, String::new()));
                }
                Outcome::Granted { ticket } => {
                    if let Claimed::Spent(_) =
                        client.call(&Claim { ticket, targets: Vec::new() })?
                    {
                        return Ok((Answer::Approved, String::new()));
                    }
                }
                Outcome::Refused(refusal) => {
                    self.is_unanswered.fetch_or(was_asked && !refusal.decided, Ordering::Relaxed);
                    return Ok((
                        if was_asked { Answer::Rejected } else { Answer::Refused },
                        refusal.reason,
                    ));
                }
                _ => return Err(Failure::new("the broker did not decide")),
            }
        }
    }
}

/// What a person needs to know beside the path and the diff. Each line is one that byleave has written.
fn explain(question: &Question, command: &Action) -> String {
    let mut lines = vec![format!("A running command is about to {}.", question.doing)];
    let scope = question.scope.as_ref().map(|scope| scope.display());
    lines.push(match (scope, question.risk) {
        (None, _) => "Allowing it once covers exactly this change.".into(),
        (Some(scope), Risk::Unkept) => format!("Allowing it also covers whatever else it loses in {scope}."),
        (Some(scope), Risk::Outside) => format!(
            "Allowing it covers any change to {scope} until the command ends, agent and editor settings included."
        ),
        (Some(scope), _) => format!(
            "Allowing it covers any change to {scope} until the command ends. What it will write is not known yet."
        ),
    });
    if question.reveals {
        lines.push(
            "It has not seen what is there now. It may overwrite that, and could read it.".into(),
        );
    }
    let mut lines = Vec::from_iter(lines.iter().map(|line| escape(&from_directory(line, command))));
    lines.push(escape(&format!("The command: {}", command.summary())));
    lines.join("\n")
}

/// Shortens the paths in a sentence that lie in the command's directory.
fn from_directory(sentence: &str, command: &Action) -> String {
    sentence.replace(&format!(" {}/", command.cwd.display()), " ./")
}

impl Gate for Changes {
    fn ask(&self, question: &Question, withdrawal: BorrowedFd<'_>) -> Answer {
        let (answer, reason) = match self.submit(question, withdrawal) {
            Ok(answered) => answered,
            Err(_) if byleave_host::wait::has_input(withdrawal) => return Answer::Withdrawn,
            Err(failure) => (Answer::Rejected, failure.to_string()),
        };
        let mut reported = lock(&self.reported);
        let scope = question.scope.as_ref().unwrap_or(&question.path);
        if matches!(answer, Answer::Refused | Answer::Rejected)
            && reported.len() < MAX_REPORTED
            && reported.insert(scope.clone())
        {
            let mut note = format!("the command was not allowed to {}. {reason}", question.doing);
            if reason.starts_with(UNATTENDED) {
                note += " A `write` rule in the user's policy can allow it.";
            }
            if question.doing.starts_with("delete") {
                note += " `byleave undo` brings back whatever else it has deleted.";
            }
            self.notices.note(&note);
        }
        answer
    }

    fn note(&self, text: &str) {
        self.notices.note(text);
    }
}
