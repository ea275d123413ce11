//! Puts what a job's guard has stopped through the gate.

use super::connections::Connections;
use super::questions::{Questions, Ruling};
use crate::lock;
use crate::ports::Ports;
use crate::view::MountPoints;
use byleave_core::Result;
use byleave_core::action::Action;
use byleave_core::effect::{Effect, Place};
use byleave_core::ledger::UNATTENDED;
use byleave_core::text::escape;
use byleave_guard::{Answer, Gate, Question, Risk};
use byleave_protocol::call::{CallContext, Submit};
use byleave_sandbox::PendingConnection;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// A command that runs into more is not helped by hearing of each.
const MAX_REPORTED: usize = 20;

/// How long a command that has neither a session nor a terminal stands still for an answer, unless it has said. It is
/// most likely a script's, with nobody looking.
const LONE_WAIT_SECONDS: u32 = 30;

pub struct Changes {
    pub questions: Arc<Questions>,
    pub connections: Arc<Connections>,
    pub ports: Arc<Ports>,
    pub mount_points: Weak<MountPoints>,
    /// Those for what the command has been shown since.
    pub further_points: Mutex<HashMap<PathBuf, Result<MountPoints>>>,
    /// Whether the command has neither a session nor a terminal.
    pub is_lone: bool,
    /// The scopes whose refusal has been explained.
    pub reported: Mutex<HashSet<PathBuf>>,
    /// One request has run out, so the command is not held up for another.
    pub is_unanswered: AtomicBool,
}

fn effects_of(question: &Question) -> Vec<Effect> {
    let path = || question.path.clone().into();
    let place = match question.risk {
        Risk::Socket => return vec![Effect::Socket { path: path() }],
        Risk::Byleaves => Place::Own,
        Risk::Outside => Place::Outside,
        Risk::Workspace => Place::Workspace,
        Risk::Secret => Place::Secret,
        Risk::Settings | Risk::Git => Place::Protected,
        Risk::Unkept => Place::Unkept,
    };
    let read = question.reveals.then(|| Effect::Read { path: path(), place });
    [Effect::Write { path: path(), place }].into_iter().chain(read).collect()
}

impl Changes {
    pub fn new(
        questions: &Arc<Questions>,
        connections: &Arc<Connections>,
        ports: &Arc<Ports>,
    ) -> Self {
        Self {
            questions: Arc::clone(questions),
            connections: Arc::clone(connections),
            ports: Arc::clone(ports),
            mount_points: Weak::new(),
            further_points: Mutex::default(),
            is_lone: false,
            reported: Mutex::default(),
            is_unanswered: false.into(),
        }
    }

    fn action(&self, question: &Question) -> Action {
        let (tool, field) = if question.risk == Risk::Socket {
            ("connect", "connect to")
        } else {
            ("write", "change")
        };
        let fields = serde_json::json!({ field: question.path.display().to_string() });
        let explanation = self.questions.explanation(&explain(question, &self.questions));
        let exhibits = [explanation].into_iter().chain(question.exhibits.clone()).collect();
        Action { exhibits, ..self.questions.action(tool, fields, effects_of(question)) }
    }

    /// With the reason, if it is a refusal.
    fn submit(&self, question: &Question, withdrawal: BorrowedFd<'_>) -> Result<(Answer, String)> {
        if self.questions.command.language().is_some() {
            return Ok((Answer::Rejected, "Submitted code can change only ordinary files.".into()));
        }
        let asking = self.questions.new_call()?;
        let unattended = asking.unattended || self.is_unanswered.load(Ordering::Relaxed);
        let wait = asking.wait.or(self.is_lone.then_some(LONE_WAIT_SECONDS));
        let asking =
            CallContext { unattended: unattended && !question.is_scope_approved, wait, ..asking };
        let submit =
            Submit { asking, action: self.action(question), pinned: !question.is_scope_approved };
        Ok(match self.questions.submit(&submit, withdrawal)? {
            Ruling::Allowed => (Answer::Allowed, String::new()),
            Ruling::Approved => (Answer::Approved, String::new()),
            Ruling::Refused { refusal, was_asked } => {
                // An agent goes on for hours, and its user comes back.
                let has_run_out = was_asked && !refusal.decided && self.questions.agent.is_none();
                self.is_unanswered.fetch_or(has_run_out, Ordering::Relaxed);
                (if was_asked { Answer::Rejected } else { Answer::Refused }, refusal.reason)
            }
        })
    }
}

/// What a person needs to know beside the path and the diff. Each line is one that byleave has written.
fn explain(question: &Question, Questions { agent, command, .. }: &Questions) -> String {
    let (who, end) = match agent {
        Some(agent) => ("The agent", agent.end_of_answers()),
        None => ("A running command", "the command ends"),
    };
    let mut lines = vec![format!("{who} is about to {}.", question.doing)];
    let scope = question.scope.as_ref().map(|scope| scope.display());
    lines.push(match (scope, question.risk) {
        (None, _) => "Allowing it once covers exactly this change.".into(),
        (_, Risk::Socket) => format!("Allowing it covers any connection to this socket until {end}."),
        (Some(scope), Risk::Unkept) => format!("Allowing it also covers whatever else it loses in {scope}."),
        (Some(scope), Risk::Outside) => format!(
            "Allowing it covers any change to {scope} until {end}, agent and editor settings included."
        ),
        (Some(scope), _) => format!(
            "Allowing it covers any change to {scope} until {end}. What it will write is not known yet."
        ),
    });
    if question.reveals {
        lines.push(
            "It has not seen what is there now. It may overwrite that, and could read it.".into(),
        );
    }
    Vec::from_iter(lines.iter().map(|line| escape(&from_directory(line, command)))).join("\n")
}

/// Shortens the paths in a sentence that lie in the command's directory.
fn from_directory(sentence: &str, command: &Action) -> String {
    sentence.replace(&format!(" {}/", command.cwd.display()), " ./")
}

impl Gate for Changes {
    fn ask(&self, question: &Question, process: u32, withdrawal: BorrowedFd<'_>) -> Answer {
        let is_in_passing =
            || self.questions.agent.as_ref().is_some_and(|it| it.is_acting_in_passing());
        if question.risk == Risk::Socket && self.connections.act_for(process, is_in_passing) {
            return Answer::Refused;
        }
        let (answer, reason) =
            match self.connections.act_for(process, || self.submit(question, withdrawal)) {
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
            let who = if self.questions.agent.is_some() { "the agent" } else { "the command" };
            let mut note = format!("{who} was not allowed to {}. {reason}", question.doing);
            if reason.starts_with(UNATTENDED) {
                let key = if question.risk == Risk::Socket { "socket" } else { "write" };
                note += &format!(" A `{key}` rule in the user's policy can allow it.");
            }
            if question.doing.starts_with("delete") {
                note += " `byleave undo` brings back whatever else it has deleted.";
            }
            self.note(&note);
        }
        answer
    }

    fn note(&self, text: &str) {
        self.questions.notices.note(text);
    }

    fn will_show(&self, path: &Path) {
        if let Some(own) = self.mount_points.upgrade()
            && let Some(point) = own.point_for(path)
        {
            lock(&self.further_points)
                .entry(point.clone())
                .or_insert_with(|| own.reserve_another(point));
        }
    }

    fn connect(&self, address: SocketAddr, process: u32, connection: PendingConnection) {
        self.connections.dial(address, process, connection);
    }

    fn leads_into_session(&self, port: u16) -> bool {
        self.ports.is_open_as(port)
    }
}
