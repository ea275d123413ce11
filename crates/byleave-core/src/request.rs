//! An action that waits for a person.

use crate::action::Confinement;
use crate::effect::Effect;
use crate::id::{CallId, JobId, LaunchId, RequestId, SessionId, TurnId};
use crate::label::MachineLabel;
use crate::label::whose;
use crate::rule::{Lifetime, RuleSpec};
use crate::seal::Terms;
use crate::{Code, Failure, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

pub const DEFAULT_WAIT_SECONDS: u32 = 600;
/// Agents give a hook a day; the hook has to answer first.
pub const MAX_WAIT_SECONDS: u32 = 86_000;

crate::named_enum! {
    /// Every state but `Waiting` is final.
    RequestState {
        Waiting = "waiting",
        Allowed = "allowed",
        Rejected = "rejected",
        /// A deny rule came to cover it while it waited.
        Denied = "denied",
        Expired = "expired",
        Disconnected = "disconnected",
        Superseded = "superseded",
        TurnEnded = "turn_ended",
        SessionEnded = "session_ended",
        ModeChanged = "mode_changed",
        BrokerRestarted = "broker_restarted",
        AnsweredInAgent = "answered_in_agent",
        Cancelled = "cancelled",
    }
}

impl RequestState {
    /// Why nothing ran, for a grant that ends for the same reason.
    pub fn reason_for_grant(self) -> String {
        format!("its approval {}", self.description())
    }

    /// Completes "the request …".
    pub fn description(self) -> &'static str {
        match self {
            Self::Waiting => "is waiting",
            Self::Allowed => "was already allowed",
            Self::Rejected => "was already rejected",
            Self::Denied => "was denied by the policy",
            Self::Expired => "expired without an answer",
            Self::Disconnected => "ended when its asker went away",
            Self::Superseded => "was replaced by a newer request for the same call",
            Self::TurnEnded => "ended with its turn",
            Self::SessionEnded => "ended with its session",
            Self::ModeChanged => "ended when the session's mode changed",
            Self::BrokerRestarted => "ended when the broker restarted",
            Self::Cancelled => "was taken back",
            Self::AnsweredInAgent => "was answered in the agent's own dialog",
        }
    }
}

crate::named_enum! {
    /// What has become of an allowed request's grant.
    ClaimState {
        Pending = "pending",
        Claimed = "claimed",
        /// Nothing has run. A mismatch leaves the grant unspent, so a later claim can still succeed.
        Refused = "refused",
    }
}

/// News of an allowed request's grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimReport {
    Claimed,
    /// A claim was refused, for this reason.
    Refused(String),
    /// The grant has ended or was given up, for this reason.
    Unused(String),
}

/// Why one effect needs an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    /// An index into the effects.
    pub effect: usize,
    pub why: String,
}

/// A request as it is listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub session: SessionId,
    /// The `byleave run` whose dock shows it.
    pub launch: Option<LaunchId>,
    pub turn: TurnId,
    /// The agent's id for the tool call.
    pub call: CallId,
    /// The submitted job that waits for it.
    pub job: Option<JobId>,
    pub agent: String,
    /// Empty in what the first release stored.
    #[serde(default)]
    pub session_title: String,
    #[serde(default)]
    pub subagent: Option<String>,
    pub title: String,
    pub summary: String,
    pub effects: Vec<Effect>,
    pub confinement: Option<Confinement>,
    pub reasons: Vec<Reason>,
    /// The rules that a wider approval would save. Empty where none would be both narrow and useful.
    pub scope: Vec<RuleSpec>,
    pub project: crate::text::OsText,
    pub seal: String,
    pub state: RequestState,
    /// The person or the rule.
    pub answered_by: Option<String>,
    /// What the person or the deny rule told the model.
    pub message: Option<String>,
    /// Whether a rejection also stops the turn.
    pub stop: bool,
    /// `None` unless it was allowed.
    #[serde(default)]
    pub claim: Option<ClaimState>,
    /// Why the claim is refused.
    #[serde(default)]
    pub claim_reason: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// When it stopped waiting.
    #[serde(default)]
    pub settled_at: Option<Timestamp>,
    /// Whoever allows it has to be in each of these groups, and not its session's owner.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub second_person: BTreeSet<String>,
    /// Set on a server's copy of a request that waits on a machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineLabel>,
}

/// A request with everything that its seal covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FullRequest {
    #[serde(flatten)]
    pub request: Request,
    pub terms: Terms,
}

/// The rules that an answer saves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saving {
    pub lifetime: Lifetime,
    pub scope: Vec<RuleSpec>,
    /// Whether the person has accepted the warning that a very wide scope gets.
    pub accepts_warning: bool,
}

impl Saving {
    pub fn new(lifetime: Lifetime, scope: Vec<RuleSpec>) -> Self {
        Self { lifetime, scope, accepts_warning: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Allow { seal: String, save: Option<Saving> },
    Reject { message: Option<String>, stop: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AnswerError {
    #[error("the request {}", .0.description())]
    Settled(RequestState),
    #[error("the seal is not this request's; look at the request again")]
    WrongSeal,
    #[error("this request needs the answer of someone else in {}", group_names(.0))]
    NeedsSecondPerson(BTreeSet<String>),
}

/// Completes "someone else in …".
pub fn group_names(groups: &BTreeSet<String>) -> String {
    let word = if groups.len() == 1 { "group" } else { "groups" };
    format!("the {word} {}", Vec::from_iter(groups.iter().map(String::as_str)).join(" and "))
}

/// Who answers a request.
#[derive(Clone, Copy, Debug)]
pub struct Answerer<'a> {
    /// What the history calls them.
    pub name: &'a str,
    /// The groups for which they can stand as a second person. For the session's owner there are none.
    pub groups: &'a [String],
}

impl<'a> Answerer<'a> {
    pub fn owner(name: &'a str) -> Self {
        Self { name, groups: &[] }
    }

    pub fn is_in_all(self, groups: &BTreeSet<String>) -> bool {
        groups.iter().all(|group| self.groups.contains(group))
    }
}

impl From<AnswerError> for Failure {
    fn from(error: AnswerError) -> Self {
        let refusal = Self::refusal(&error);
        match error {
            AnswerError::Settled(_) => refusal.code(Code::Settled),
            AnswerError::WrongSeal => refusal.code(Code::WrongSeal),
            AnswerError::NeedsSecondPerson(_) => refusal.code(Code::Forbidden).hint(
                "it still waits, and they can answer it in the team's tray; you can only reject it",
            ),
        }
    }
}

crate::named_enum! {
    /// What waiting requests can be grouped by.
    Grouping { Project = "project", Session = "session", Agent = "agent" }
}

impl Request {
    /// Its project, agent, session and subagent. Not escaped.
    pub fn whose(&self) -> String {
        whose(&self.project, &self.agent, &self.session_title, self.subagent.as_deref())
    }

    /// The heading of its group, which no other group has. Not escaped.
    pub fn group(&self, grouping: Grouping) -> String {
        match grouping {
            Grouping::Project => self.project.to_string(),
            Grouping::Agent => self.agent.clone(),
            Grouping::Session => {
                let session = whose(&self.project, &self.agent, &self.session_title, None);
                format!("{session} ({})", self.session)
            }
        }
    }

    /// Whether each word of a filter occurs in what a list says of it, in any letter case.
    pub fn matches(&self, filter: &str) -> bool {
        let Self { id, session, session_title, agent, project, title, summary, .. } = self;
        let subagent = self.subagent.as_deref().unwrap_or_default();
        let text = format!(
            "{id} {session} {session_title} {agent} {subagent} {project} {title} {summary}"
        )
        .to_lowercase();
        filter.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }

    /// What a person in a terminal can do while it waits.
    pub fn how_to_answer(&self) -> String {
        let id = &self.id;
        if self.second_person.is_empty() {
            return format!("answer with `byleave allow {id}` or `byleave reject {id}`");
        }
        let groups = group_names(&self.second_person);
        format!("someone else in {groups} has to allow it; withdraw it with `byleave reject {id}`")
    }

    /// What the model is told, once the request has ended without being allowed.
    pub fn refusal(&self) -> String {
        let message = self.message.as_deref().unwrap_or_default();
        let rejected = if self.stop {
            "The user rejected this and stopped the turn."
        } else {
            "The user rejected this."
        };
        let rejected = match &self.answered_by {
            Some(person) if !self.second_person.is_empty() => rejected.replace("The user", person),
            _ => rejected.to_owned(),
        };
        match self.state {
            RequestState::Expired if !self.second_person.is_empty() => format!(
                "Not approved: the request needed the answer of someone else in {}, and expired \
                 without it. Nobody there has answered, or `byleave status` says why the team's \
                 server cannot be reached.",
                group_names(&self.second_person)
            ),
            RequestState::Denied => message.to_owned(),
            RequestState::Rejected if message.is_empty() => rejected,
            RequestState::Rejected => format!("{rejected} Their message: {message}"),
            state => format!("Not approved: the request {}.", state.description()),
        }
    }

    /// Tells a person what the approval has led to, in a sentence. Not escaped.
    pub fn claim_report(&self) -> Option<String> {
        let reason = self.claim_reason.as_deref().unwrap_or_default();
        Some(match self.claim? {
            ClaimState::Pending => "It has not started yet.".to_owned(),
            ClaimState::Claimed => "It was started.".to_owned(),
            ClaimState::Refused => format!("Nothing ran: {}.", reason.trim_end_matches('.')),
        })
    }

    /// Tells a person how the request ended, and what followed. Not escaped.
    pub fn ending_report(&self) -> String {
        let by = self.answered_by.as_ref().filter(|_| !self.second_person.is_empty());
        let by = by.map(|person| format!(" by {person}")).unwrap_or_default();
        let ending = format!("This request {}{by}.", self.state.description());
        match self.claim_report() {
            Some(claim) => format!("{ending} {claim}"),
            None => ending,
        }
    }

    /// The request with this news. `None` if it changes nothing.
    pub fn with_claim(self, report: &ClaimReport) -> Option<Self> {
        let (claim, claim_reason) = match report {
            ClaimReport::Claimed => (ClaimState::Claimed, None),
            // A refused claim is soon followed by the end of its turn, which says less.
            ClaimReport::Unused(_) if self.claim != Some(ClaimState::Pending) => return None,
            ClaimReport::Refused(why) | ClaimReport::Unused(why) => {
                (ClaimState::Refused, Some(why.clone()))
            }
        };
        Some(Self { claim: Some(claim), claim_reason, ..self })
    }

    /// The state that an answer leads to.
    pub fn answered(
        &self,
        answer: &Answer,
        by: Answerer<'_>,
        now: Timestamp,
    ) -> Result<RequestState, AnswerError> {
        match answer {
            _ if self.state != RequestState::Waiting => Err(AnswerError::Settled(self.state)),
            _ if now >= self.expires_at => Err(AnswerError::Settled(RequestState::Expired)),
            Answer::Allow { seal, .. } if !seal.eq_ignore_ascii_case(&self.seal) => {
                Err(AnswerError::WrongSeal)
            }
            Answer::Allow { .. } if !by.is_in_all(&self.second_person) => {
                Err(AnswerError::NeedsSecondPerson(self.second_person.clone()))
            }
            Answer::Allow { .. } => Ok(RequestState::Allowed),
            Answer::Reject { .. } => Ok(RequestState::Rejected),
        }
    }
}

impl FullRequest {
    /// Whether the seal is that of the terms, from which every surface draws what it shows.
    pub fn is_intact(&self) -> bool {
        self.terms.seal() == self.request.seal
    }
}
