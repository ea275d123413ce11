//! One row of history as a person reads it: an action from its decision to its exit, or one other event.

use super::entry::{Entry, Event};
use super::kind::Kind;
use crate::Timestamp;
use crate::action::Confinement;
use crate::display::Tone;
use crate::effect::Effect;
use crate::id::{JobId, RequestId, SessionId};
use crate::label::MachineLabel;
use crate::request::RequestState;
use crate::rule::DecidingRule;
use crate::text::{OsText, digest, shorten_end};
use serde::{Deserialize, Serialize};

/// Of one row. A joined machine could otherwise make it grow with each further answer that it reports.
const MAX_RULES: usize = 100;

crate::named_enum! {
    Outcome {
        Waiting = "waiting",
        /// byleave does not learn how an action ends that the agent carries out itself.
        Allowed = "allowed",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Rejected = "rejected",
        Denied = "denied",
        Unanswered = "unanswered",
        /// Nothing ran, for another reason than the three above.
        Refused = "refused",
        /// Of what is no action.
        Done = "done",
    }
}

impl Outcome {
    /// The outcome that also finds this one in a search: whether the action went ahead or not.
    pub fn broadly(self) -> Self {
        match self {
            Self::Allowed | Self::Running | Self::Succeeded | Self::Failed | Self::Cancelled => {
                Self::Allowed
            }
            Self::Rejected | Self::Denied | Self::Unanswered | Self::Refused => Self::Refused,
            Self::Waiting | Self::Done => self,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// That of its first entry.
    pub number: u64,
    pub at: Timestamp,
    pub session: Option<SessionId>,
    /// Looked up when the row is read.
    pub session_title: Option<String>,
    pub agent: Option<String>,
    pub subagent: Option<String>,
    pub project: Option<OsText>,
    pub workspace: Option<OsText>,
    pub turn: Option<String>,
    /// In order.
    pub kinds: Vec<Kind>,
    pub tool: Option<String>,
    pub summary: String,
    pub intent: Option<String>,
    /// The start of the command that a connection, a push or a change comes from.
    pub part_of: Option<String>,
    pub confinement: Option<Confinement>,
    pub outcome: Outcome,
    /// More about the outcome: an exit status, why nothing ran, or the message of a rejection.
    pub reason: Option<String>,
    /// The person, rule or mode that allowed or refused it, or that asks.
    pub by: String,
    pub rules: Vec<DecidingRule>,
    pub request: Option<RequestId>,
    pub job: Option<JobId>,
    /// A turn's allowed connections to one host are one row.
    pub times: u64,
    /// On a server, the machine that has sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineLabel>,
    /// Whose history it is in. Looked up when the row is read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

/// An activity with all that is kept of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActivityDetails {
    pub activity: Activity,
    /// Escaped. Empty if the summary is all that there is.
    pub content: Vec<(Tone, String)>,
    /// Oldest first.
    pub entries: Vec<Entry>,
}

impl ActivityDetails {
    /// The files that it names for writing.
    pub fn written_files(&self) -> Vec<OsText> {
        let bases = self.entries.iter().filter_map(|entry| entry.basis.as_ref());
        let written = bases.flat_map(|basis| &basis.effects).filter_map(|effect| match effect {
            Effect::Write { path, .. } => Some(path.clone()),
            _ => None,
        });
        written.collect()
    }
}

fn call_link(session: Option<&str>, summary: &str) -> String {
    format!("call {}", &digest(format!("{session:?} {summary}"))[..32])
}

fn allows_connection(entry: &Entry) -> bool {
    entry.event == Event::Decision && entry.kinds == [Kind::Network] && entry.outcome == "allow"
}

/// What an event that is no action comes to, in words that stand alone.
fn sentence(Entry { event, outcome, summary, session, .. }: &Entry) -> String {
    match (event, outcome.as_str()) {
        (Event::Mode, "unconfined") => format!("Agent unconfined: {summary}"),
        (Event::Mode, _) => format!("Mode changed {summary}"),
        (Event::Rule, "trusted" | "untrusted" | "published" | "received") => {
            format!("Policy {outcome}: {summary}")
        }
        (Event::Rule, _) => format!("Rule {outcome}: {summary}"),
        (Event::Undo, _) => format!("Undid {summary}"),
        (Event::User, _) if session.is_some() => format!("Session {outcome}: {summary}"),
        (Event::User, "added" | "changed" | "removed") => format!("User {outcome}: {summary}"),
        (Event::User, _) => {
            let (first, rest) = outcome.split_at_checked(1).unwrap_or_default();
            format!("{}{rest}: {summary}", first.to_uppercase())
        }
        _ => summary.clone(),
    }
}

impl Activity {
    /// The links under which the activity that an entry belongs to may be waiting for it, the most certain first.
    pub fn links_to(entry: &Entry) -> Vec<String> {
        let job = entry.job.iter().map(|job| format!("job {job}"));
        let request = entry.request.iter().map(|request| format!("request {request}"));
        // What runs unasked has no id until it is claimed.
        let call = || call_link(entry.session.as_deref(), &entry.summary);
        match entry.event {
            Event::Decision => Vec::from_iter(allows_connection(entry).then(call)),
            Event::Answer | Event::Claim if entry.request.is_some() => job.chain(request).collect(),
            Event::Answer | Event::Claim | Event::Exit => job.chain([call()]).collect(),
            Event::Mode | Event::Rule | Event::Undo | Event::User | Event::Turn => Vec::new(),
        }
    }

    /// The link of the command that an entry comes from.
    pub fn link_to_parent(entry: &Entry) -> Option<String> {
        entry.parent_job.as_ref().map(|job| format!("job {job}"))
    }

    /// Names this command in one of its parts. It stands out for whatever that part does, so that its own outcome is
    /// found beside it: byleave knows that a push was allowed, and only git whether it went through.
    pub fn adopt(&mut self, part: &mut Self) {
        part.part_of = Some(shorten_end(&self.summary, 200));
        for kind in part.marks().filter(|kind| *kind != Kind::Asked) {
            self.mark(kind);
        }
    }

    /// The link under which it waits for its next entry. `None` if there will be none.
    pub fn link(&self) -> Option<String> {
        match (&self.job, &self.request) {
            (Some(job), _) => Some(format!("job {job}")),
            (None, Some(request)) => Some(format!("request {request}")),
            (None, None) => (self.outcome == Outcome::Allowed)
                .then(|| call_link(self.session.as_deref(), &self.summary)),
        }
    }

    /// Whether an entry that is linked to it belongs to it. A decision does only if it repeats a connection.
    pub fn takes(&self, entry: &Entry) -> bool {
        // The first release noted no turns, so an hour stands in.
        let is_same_turn = self.turn == entry.turn
            && (self.turn.is_some() || entry.at.duration_since(self.at).as_hours() == 0);
        entry.event != Event::Decision
            || (is_same_turn && self.by == entry.by && self.subagent == entry.subagent)
    }

    /// The entry need not be a decision, since pruning can have taken the start of an action.
    pub fn begin(number: u64, entry: &Entry) -> Self {
        let kinds = match entry.event {
            Event::Turn => vec![Kind::Turn],
            Event::Undo => vec![Kind::Undo],
            Event::Mode | Event::Rule | Event::User => vec![Kind::Setting],
            Event::Decision => entry.kinds.clone(),
            Event::Answer | Event::Claim | Event::Exit => Kind::of(&[], entry.confinement),
        };
        let mut activity = Self {
            number,
            at: entry.at,
            session: entry.session.clone(),
            session_title: None,
            agent: entry.agent.clone(),
            subagent: entry.subagent.clone(),
            project: entry.project.clone().or(entry.workspace.clone()),
            workspace: entry.workspace.clone(),
            turn: entry.turn.clone(),
            kinds,
            tool: entry.tool.clone(),
            summary: sentence(entry),
            intent: entry.intent.clone(),
            part_of: None,
            confinement: entry.confinement,
            outcome: Outcome::Done,
            reason: None,
            by: entry.by.clone(),
            rules: entry.deciding_rules(),
            request: None,
            job: None,
            times: 0,
            machine: entry.machine.clone(),
            owner: None,
        };
        activity.add(entry);
        activity.times = 1;
        activity
    }

    pub fn add(&mut self, entry: &Entry) {
        let outcome = entry.outcome.as_str();
        let because = |outcome, why: &str| (outcome, Some(why.to_owned()));
        (self.outcome, self.reason) = match (entry.event, outcome) {
            (Event::Decision, "allow") => {
                self.times += 1;
                (Outcome::Allowed, None)
            }
            (Event::Decision, "ask") => (Outcome::Waiting, None),
            (Event::Decision, "deny") => (Outcome::Denied, entry.message.clone()),
            (Event::Decision, "stopped") => because(Outcome::Refused, "its turn was stopped"),
            (Event::Decision, _) => {
                because(Outcome::Refused, "it would ask, and the session is unattended")
            }
            (Event::Answer, _) => self.answered(entry),
            (Event::Claim, "claimed") if entry.job.is_some() => (Outcome::Running, None),
            (Event::Claim, "claimed") => (Outcome::Allowed, None),
            // A refused claim is soon followed by the end of its grant, which says less.
            (Event::Claim, "unused") if self.outcome == Outcome::Refused => return,
            (Event::Claim, _) => because(Outcome::Refused, &entry.by),
            // The job of submitted code is cancelled when its request ends without a yes, which says more.
            (Event::Exit, _)
                if matches!(self.outcome.broadly(), Outcome::Refused | Outcome::Waiting) =>
            {
                return;
            }
            (Event::Exit, "succeeded") => (Outcome::Succeeded, None),
            (Event::Exit, "lost") => because(Outcome::Failed, &format!("lost: {}", entry.by)),
            (Event::Exit, _) => {
                let status = outcome.split(['(', ')']).nth(1);
                let is_cancelled = outcome.starts_with("cancel");
                let reason = status.map(|status| format!("exit status {status}"));
                (if is_cancelled { Outcome::Cancelled } else { Outcome::Failed }, reason)
            }
            _ => (Outcome::Done, None),
        };
        if let Some(request) = &entry.request {
            self.request = Some(request.clone());
            self.mark(Kind::Asked);
        }
        self.job = entry.job.clone().or(self.job.take());
    }

    fn answered(&mut self, entry: &Entry) -> (Outcome, Option<String>) {
        let outcome = match entry.outcome.parse() {
            Ok(RequestState::Allowed) => Outcome::Allowed,
            Ok(RequestState::Rejected) => Outcome::Rejected,
            Ok(RequestState::Denied) => Outcome::Denied,
            other => {
                let why = other.map(|state| format!("the request {}", state.description()));
                return (Outcome::Unanswered, why.ok());
            }
        };
        self.by.clone_from(&entry.by);
        self.rules.extend(entry.deciding_rules());
        self.rules.truncate(MAX_RULES);
        (outcome, entry.message.clone())
    }

    pub fn mark(&mut self, kind: Kind) {
        if let Err(index) = self.kinds.binary_search(&kind) {
            self.kinds.insert(index, kind);
        }
    }

    /// Then `by` names only what has asked.
    pub fn lacks_answer(&self) -> bool {
        matches!(self.outcome, Outcome::Waiting | Outcome::Unanswered)
    }

    pub fn is_action(&self) -> bool {
        self.outcome != Outcome::Done
    }

    pub fn may_have_changed_files(&self) -> bool {
        let is_writing =
            |kind: &Kind| matches!(kind, Kind::Turn | Kind::Command | Kind::Write | Kind::Undo);
        matches!(self.outcome.broadly(), Outcome::Allowed | Outcome::Done)
            && self.kinds.iter().any(is_writing)
    }

    pub fn deserves_a_look(&self) -> bool {
        self.outcome.broadly() == Outcome::Refused
            || self.kinds.iter().any(|kind| kind.deserves_a_look())
    }

    /// What it is, in a word. A file tool goes by its own name, which tells a write from an edit.
    pub fn label(&self) -> &str {
        match (self.kinds.first(), &self.tool) {
            (Some(Kind::Read | Kind::Write), Some(tool)) => tool,
            (Some(kind), _) => kind.name(),
            (None, _) => "action",
        }
    }

    /// The kinds that make it stand out, beyond its label.
    pub fn marks(&self) -> impl Iterator<Item = Kind> {
        self.kinds.iter().copied().filter(|kind| kind.deserves_a_look() && self.is_action())
    }
}
