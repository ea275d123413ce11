//! One agent conversation.

use crate::Timestamp;
use crate::effect::{Effect, Place};
use crate::id::{LaunchId, SessionId, TurnId};
use crate::mode::{Confinement, Mode};
use crate::rule::{Lifetime, RuleSpec, SavedRule};
use crate::text::OsText;
use serde::{Deserialize, Serialize};

/// What a session has been exposed to. The flags only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub external: bool,
    pub secret: bool,
}

impl Provenance {
    /// Outside content may be steering the agent, and it knows something worth leaking.
    pub fn is_exposed(self) -> bool {
        self.external && self.secret
    }

    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self { external: self.external || other.external, secret: self.secret || other.secret }
    }

    /// The flags once these effects have happened.
    #[must_use]
    pub fn after(self, effects: &[Effect]) -> Self {
        self.join(Self {
            external: effects
                .iter()
                .any(|it| it.is_external() || matches!(it, Effect::Search { .. })),
            secret: effects
                .iter()
                .any(|effect| matches!(effect, Effect::Read { place: Place::Secret, .. })),
        })
    }

    pub fn description(self) -> Option<&'static str> {
        match (self.external, self.secret) {
            (false, false) => None,
            (true, false) => Some("has seen external content"),
            (false, true) => Some("has read a secret"),
            (true, true) => Some("has seen external content and read a secret"),
        }
    }
}

/// What whoever starts a session chooses for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub mode: Option<Mode>,
    pub workspace: Option<OsText>,
    pub add_dirs: Vec<OsText>,
    /// The deadline for an answer, in seconds.
    pub wait: Option<u32>,
    pub unattended: bool,
    /// The agent's own deny and ask rules, which it cannot apply to a wrapped command.
    pub rules: Vec<RuleSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub owner: String,
    pub agent: String,
    /// The agent's own id for the conversation, or the name given to `exec --session`.
    pub name: String,
    /// The start of the user's first prompt, where the agent tells it.
    #[serde(default)]
    pub first_prompt: Option<String>,
    pub workspace: OsText,
    /// What saved rules belong to: the main work tree, which linked worktrees share.
    pub project: OsText,
    /// Where the agent was started, which is where it looks for its project settings.
    pub started_in: OsText,
    /// The user's home directory.
    pub home: OsText,
    pub mode: Mode,
    pub provenance: Provenance,
    pub options: Options,
    /// The `byleave run` that hosts it.
    pub launch: Option<LaunchId>,
    /// Where the agent's own process runs. `None` if that is not known, or there is no agent.
    #[serde(default)]
    pub agent_confinement: Option<Confinement>,
    /// The main conversation's current turn. Subagents have turns of their own.
    pub turn: Option<TurnId>,
    /// Whether that turn has yet to end.
    #[serde(default)]
    pub is_in_turn: bool,
    /// A session with no name to resume it by. It needs no lasting `/tmp`, and is pruned once it has ended.
    #[serde(rename = "fleeting")]
    pub ephemeral: bool,
    /// Whether its agent is elsewhere, and asks through the HTTP API.
    pub remote: bool,
    /// The broker that opened it.
    pub broker: String,
    /// The server's admin who chose `full-access`, on whose role that mode depends.
    pub admin: Option<String>,
    /// The turns that a person has stopped.
    pub stopped: Vec<TurnId>,
    /// Rises with each new turn, stop, change of mode and ending. Another broker that sees it rise ends the grants
    /// that it holds for this session.
    #[serde(default)]
    pub epoch: u64,
    pub ended: bool,
    pub created_at: Timestamp,
}

crate::named_enum! {
    SessionState {
        /// A request of it waits for a person.
        Waiting = "waiting",
        Working = "working",
        Idle = "idle",
        Ended = "ended",
    }
}

/// What a session is doing, and who can answer for it. It is worked out when it is asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub state: SessionState,
    pub last_active_at: Timestamp,
    /// The users that it was given to.
    pub approvers: Vec<String>,
}

impl Session {
    /// What a person knows it by. Not escaped.
    pub fn title(&self) -> String {
        // Agents name a conversation with a long random id, which tells a person nothing.
        let is_long_id =
            |part: &str| part.len() >= 12 && part.chars().all(|c| c.is_ascii_alphanumeric());
        let is_random =
            self.agent != "exec" && !self.remote && self.name.split(['-', '_']).any(is_long_id);
        match &self.first_prompt {
            Some(prompt) => prompt.clone(),
            None if self.ephemeral && self.agent == "exec" => "One command".into(),
            None if self.launch.as_deref() == Some(&self.name) => "The agent's start-up".into(),
            None if is_random || self.name == self.id => format!("session {}", self.id),
            None => self.name.clone(),
        }
    }

    /// Not every agent reports that a turn was interrupted, so one that has long been silent counts as over.
    pub fn seems_in_turn(&self, last_active_at: Timestamp, now: Timestamp) -> bool {
        self.is_in_turn && now.duration_since(last_active_at) < jiff::SignedDuration::from_mins(10)
    }

    /// What a list of sessions says beside the mode.
    pub fn remarks(&self) -> Vec<&'static str> {
        let is_unconfined = self.agent_confinement == Some(Confinement::Host);
        is_unconfined
            .then_some("agent unconfined")
            .into_iter()
            .chain(self.provenance.description())
            .collect()
    }

    /// Whether a saved rule holds in this turn of the session.
    pub fn has_rule(&self, rule: &SavedRule, turn: &str) -> bool {
        let lasts = match rule.lifetime {
            Lifetime::Always => true,
            Lifetime::Session => rule.session == self.id,
            Lifetime::Turn => rule.session == self.id && rule.turn == turn,
        };
        lasts && rule.owner == self.owner && rule.project == self.project
    }
}

/// A process, told apart from a later one with the same number by its start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub started: u64,
}

/// One `byleave run`, or an agent that was found running above an installed hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub id: LaunchId,
    pub process: Process,
    pub options: Options,
}
