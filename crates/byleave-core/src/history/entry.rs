//! One thing that has happened, as it is stored and exported.

use super::chain::Head;
use super::kind::Kind;
use crate::Timestamp;
use crate::action::{Action, Confinement};
use crate::decide::Situation;
use crate::display::{self, BodyLine, Tone};
use crate::effect::{Effect, Place};
use crate::id::{JobId, RequestId, SessionId};
use crate::label::MachineLabel;
use crate::mode::Mode;
use crate::rule::DecidingRule;
use crate::session::{Provenance, Session};
use crate::text::{OsText, shorten};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Of an action's content, in bytes. Half is kept from its start, and half from its end.
const MAX_CONTENT: usize = 64 * 1024;

crate::named_enum! {
    Event {
        Decision = "decision",
        /// A request stopped waiting, whether a person answered or it died.
        Answer = "answer",
        Claim = "claim",
        Exit = "exit",
        Mode = "mode",
        Rule = "rule",
        Undo = "undo",
        /// A server's user, a token, a device or a machine, or who a session is given to.
        User = "user",
        /// The user has given the agent a prompt.
        Turn = "turn",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub event: Event,
    pub session: Option<SessionId>,
    pub outcome: String,
    /// The deciding rule, mode or person.
    pub by: String,
    pub summary: String,
    pub request: Option<RequestId>,
    pub job: Option<JobId>,
    /// For a decision: what it was made from, so that it can be replayed against another policy.
    pub basis: Option<Basis>,
    // The first release stored none of the fields below.
    pub agent: Option<String>,
    pub workspace: Option<OsText>,
    pub project: Option<OsText>,
    pub confinement: Option<Confinement>,
    /// The id by which `diff` and `undo` know the turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent: Option<String>,
    /// The running command that a connection, a push or a change comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_job: Option<JobId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The agent's own words about why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<String>,
    /// What the model was told with a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<Kind>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<DecidingRule>,
    /// That of its request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
    /// The groups from which its request needs someone else's answer.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub second_person: BTreeSet<String>,
    /// On a server, the machine that has sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineLabel>,
    /// Its place in that machine's own chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_head: Option<Head>,
    /// The action, where the summary does not say it all. It is stored beside the entry, and is in no export.
    #[serde(skip)]
    pub content: Vec<(Tone, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    pub mode: Mode,
    pub provenance: Provenance,
    pub workspace: OsText,
    pub effects: Vec<Effect>,
}

/// An entry of anyone's history, for a log collector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportedEntry {
    /// Rises from each entry to the next.
    pub cursor: u64,
    pub owner: String,
    /// Its chain's name, and its place there. `None` if it is older than chains are.
    pub place: Option<(String, Head)>,
    pub entry: Entry,
}

impl Basis {
    pub fn situation(&self) -> Situation<'_> {
        Situation { mode: self.mode, provenance: self.provenance, workspace: &self.workspace }
    }
}

impl Entry {
    pub fn new(
        at: Timestamp,
        event: Event,
        session: Option<&Session>,
        outcome: impl ToString,
        by: &str,
        summary: impl ToString,
    ) -> Self {
        Self {
            at,
            event,
            session: session.map(|session| session.id.clone()),
            outcome: outcome.to_string(),
            by: by.to_owned(),
            summary: summary.to_string(),
            request: None,
            job: None,
            basis: None,
            agent: session.map(|session| session.agent.clone()),
            workspace: session.map(|session| session.workspace.clone()),
            project: session.map(|session| session.project.clone()),
            confinement: None,
            turn: None,
            subagent: None,
            parent_job: None,
            tool: None,
            intent: None,
            message: None,
            kinds: Vec::new(),
            rules: Vec::new(),
            seal: None,
            second_person: BTreeSet::new(),
            machine: None,
            machine_head: None,
            content: Vec::new(),
        }
    }

    /// Notes what a decision is about. `is_asked` says whether a person is shown the action.
    pub fn describe(&mut self, action: &Action, is_asked: bool) {
        self.confinement = action.confinement();
        self.kinds = Kind::of(&action.effects, self.confinement);
        self.tool = Some(shorten(&action.tool, 100));
        self.intent = action.intent.as_ref().map(|intent| shorten(intent, 300));
        let touches_secret =
            action.effects.iter().any(|effect| matches!(effect.path(), Some((_, Place::Secret))));
        let says_more = match action.line() {
            Some(line) => is_asked || line != self.summary,
            None if touches_secret => false,
            // What is written unasked is in the checkpoints.
            None => is_asked || action.effects.iter().all(|effect| effect.path().is_none()),
        };
        if says_more {
            self.content = within_limit(&display::body_lines(action));
        }
    }

    /// Fills in what an entry of the first release lacks, as far as its session and its effects tell.
    pub fn complete(&mut self, session: Option<&Session>) {
        if let (None, Some(session)) = (&self.agent, session) {
            self.agent = Some(session.agent.clone());
            self.workspace = Some(session.workspace.clone());
            self.project = Some(session.project.clone());
        }
        if let (true, Some(basis)) = (self.kinds.is_empty(), &self.basis) {
            self.workspace.get_or_insert_with(|| basis.workspace.clone());
            self.confinement =
                Action { effects: basis.effects.clone(), ..Action::default() }.confinement();
            self.kinds = Kind::of(&basis.effects, self.confinement);
        }
    }

    /// The rules that it names, by their ids where that is all that it has.
    pub(super) fn deciding_rules(&self) -> Vec<DecidingRule> {
        if !self.rules.is_empty() {
            return self.rules.clone();
        }
        let saved = self.by.split(", ").filter_map(|origin| {
            let id = origin.strip_prefix("saved rule ")?;
            Some(DecidingRule { id: id.into(), origin: origin.into(), text: String::new() })
        });
        saved.collect()
    }
}

/// Cuts the middle, since a command's end matters as much as its start.
fn within_limit(lines: &[BodyLine<'_>]) -> Vec<(Tone, String)> {
    if lines.iter().map(|(_, line)| line.len() + 1).sum::<usize>() <= MAX_CONTENT {
        return lines.iter().map(|(tone, line)| (*tone, line.to_string())).collect();
    }
    let mut kept = half_of_limit(lines.iter());
    let rest = &lines[kept.len()..];
    let end = half_of_limit(rest.iter().rev());
    if end.len() < rest.len() {
        kept.push((Tone::Heading, format!("{} lines are not kept", rest.len() - end.len())));
    }
    kept.extend(end.into_iter().rev());
    kept
}

fn half_of_limit<'a>(lines: impl Iterator<Item = &'a BodyLine<'a>>) -> Vec<(Tone, String)> {
    let mut size = 0;
    let fits = |(_, line): &(Tone, String)| {
        size += line.len() + 1;
        size <= MAX_CONTENT / 2
    };
    lines.map(|(tone, line)| (*tone, shorten(line, 4000))).take_while(fits).collect()
}
