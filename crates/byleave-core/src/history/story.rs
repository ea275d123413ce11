//! What one session did, turn by turn, with its routine work folded.

use super::activity::{Activity, Outcome};
use super::kind::Kind;
use crate::Timestamp;
use crate::id::SessionId;
use crate::session::SessionState;
use crate::text::{OsText, counted};
use serde::{Deserialize, Serialize};

/// A fold of fewer would take as much room as it saves.
const MIN_FOLDED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Folding {
    Routine,
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Story {
    pub session: SessionId,
    pub title: String,
    pub agent: Option<String>,
    pub project: Option<OsText>,
    pub workspace: Option<OsText>,
    pub state: SessionState,
    pub began_at: Timestamp,
    pub last_active_at: Timestamp,
    pub actions: u64,
    /// How many of the actions asked a person.
    pub prompts: u64,
    pub refusals: u64,
    pub turns: Vec<StoryTurn>,
}

/// All that follows one of the user's prompts. What comes before the first, or without any, is one turn with no id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoryTurn {
    /// By which `diff` and `undo` know it.
    pub id: Option<String>,
    /// `None` if the agent has not told it.
    pub prompt: Option<String>,
    pub at: Timestamp,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Activity(Box<Activity>),
    /// `count` activities of the session in a row, of which the last has the number `last`.
    Routine {
        summary: String,
        count: usize,
        last: u64,
    },
}

impl Story {
    /// `activities` are of one session, oldest first. `None` if there are none.
    pub fn tell(activities: Vec<Activity>, state: SessionState, folding: Folding) -> Option<Self> {
        let (first, last) = (activities.first()?, activities.last()?);
        let count = |is_counted: fn(&Activity) -> bool| {
            activities.iter().filter(|it| is_counted(it)).map(|it| it.times).sum()
        };
        let session = first.session.clone()?;
        let is_prompt = |activity: &Activity| activity.kinds == [Kind::Turn];
        // A prompt that is typed while the agent works can join the turn that is under way.
        let mut current = None;
        let is_in_same_turn = |last: &Activity, next: &Activity| {
            if is_prompt(last) {
                current.clone_from(&last.turn);
            }
            !is_prompt(next) || next.turn == current
        };
        let turns = activities.chunk_by(is_in_same_turn).map(|turn| {
            let start = Some(&turn[0]).filter(|first| is_prompt(first));
            StoryTurn {
                id: start.and_then(|start| start.turn.clone()),
                prompt: start.map(|start| start.summary.clone()).filter(|text| !text.is_empty()),
                at: turn[0].at,
                parts: parts(&turn[start.iter().len()..], folding),
            }
        });
        Some(Self {
            title: first.session_title.clone().unwrap_or_else(|| session.to_string()),
            session,
            agent: first.agent.clone(),
            project: first.project.clone(),
            workspace: first.workspace.clone(),
            state,
            began_at: first.at,
            last_active_at: last.at,
            actions: count(Activity::is_action),
            prompts: count(|activity| activity.kinds.contains(&Kind::Asked)),
            refusals: count(|activity| activity.outcome.broadly() == Outcome::Refused),
            turns: turns.collect(),
        })
    }
}

fn parts(activities: &[Activity], folding: Folding) -> Vec<Part> {
    let is_routine = |activity: &Activity| {
        folding == Folding::Routine
            && activity.is_action()
            && !activity.deserves_a_look()
            && activity.outcome != Outcome::Running
    };
    let mut parts = Vec::new();
    for run in activities.chunk_by(|one, next| is_routine(one) && is_routine(next)) {
        match run {
            [.., last] if run.len() >= MIN_FOLDED => parts.push(Part::Routine {
                summary: summary(run),
                count: run.len(),
                last: last.number,
            }),
            _ => parts.extend(run.iter().map(|activity| Part::Activity(activity.clone().into()))),
        }
    }
    parts
}

/// Such as "5 commands (1 failed), 2 writes, 12 reads".
fn summary(routine: &[Activity]) -> String {
    let nouns = [
        (Some(Kind::Command), "command"),
        (Some(Kind::Write), "write"),
        (Some(Kind::Read), "read"),
        (Some(Kind::Network), "connection"),
        (Some(Kind::Tool), "tool call"),
        (None, "other action"),
    ];
    let counts = nouns.into_iter().filter_map(|(kind, noun)| {
        let alike = || routine.iter().filter(move |it| it.kinds.first().copied() == kind);
        let all: u64 = alike().map(|activity| activity.times).sum();
        match alike().filter(|activity| activity.outcome == Outcome::Failed).count() {
            _ if all == 0 => None,
            0 => Some(counted(all, noun)),
            failed => Some(format!("{} ({failed} failed)", counted(all, noun))),
        }
    });
    Vec::from_iter(counts).join(", ")
}
