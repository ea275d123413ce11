//! The calls and their replies.

use byleave_assess::survey::Survey;
use byleave_core::action::{Action, Target};
use byleave_core::checkpoint::{Report, Turn};
use byleave_core::history::Entry;
use byleave_core::job::Job;
use byleave_core::mode::Mode;
use byleave_core::request::{Answer, Request};
use byleave_core::rule::{RuleSpec, SavedRule};
use byleave_core::seal::Terms;
use byleave_core::session::{Options, Session};
use byleave_core::settings::Settings;
use byleave_core::text::OsText;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub trait Call: Serialize {
    type Reply: Serialize + DeserializeOwned;
    const NAME: &'static str;
}

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty),* $(,)? } -> $reply:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind),* }

        impl Call for $name {
            type Reply = $reply;
            const NAME: &'static str = stringify!($name);
        }
    )*};
}

/// A call as it is sent.
#[derive(Serialize, Deserialize)]
pub struct Envelope<Name, Body> {
    pub version: u32,
    pub call: Name,
    pub body: Body,
}

calls! {
    Status {} -> BrokerStatus;
    Stop {} -> ();

    /// Registers the caller as the host of an agent, and returns the launch's id. Its sessions end when it exits.
    Register { options: Options } -> String;
    /// Whether a launch is running above the caller.
    IsHosted { launch: String } -> bool;
    /// Finds a session, or creates it.
    Open {
        agent: String,
        /// `None` makes a session that ends with this connection.
        name: Option<String>,
        cwd: OsText,
        home: OsText,
        origin: Origin,
        /// Whether the conversation goes on from another, as a fork does.
        continues: bool,
    } -> Opened;
    /// Ends the main conversation's turn, and begins another.
    BeginTurn { session: String, turn: String } -> ();
    EndTurn { session: String, turn: String } -> ();
    EndSession { session: String } -> ();
    /// Gives a session more directories to change.
    AddRoots { session: String, roots: Vec<OsText> } -> ();
    Explore { session: String, root: OsText } -> Survey;

    Submit { asking: Asking, action: Action, pinned: bool } -> Outcome;
    /// Returns when a request that this connection raised has stopped waiting.
    Wait { request: String } -> Outcome;
    /// What a ticket would run. Spends nothing.
    Peek { ticket: String } -> Peeked;
    Claim { ticket: String, targets: Vec<Target> } -> Claimed;
    Finish { job: String, status: i32 } -> ();
    /// Answers an agent's second question from the approval. `None` if there is none.
    FollowUp { session: String, turn: String, ticket: Option<String>, call: Option<String>, key: String } -> Option<Outcome>;
    /// The agent has carried out a call, so no question about it is open any more.
    Done { session: String, call: String, key: String } -> ();
    /// Whether any of a launch's commands is granted and not yet claimed.
    AwaitsClaim { launch: String } -> bool;

    /// Notes the workspace before a call that can change it. Returns a warning if its work cannot be undone.
    Checkpoint { asking: Asking, summary: String } -> Option<String>;
    Turns { workspace: OsText } -> Vec<Turn>;
    Changes { workspace: OsText, turn: Option<String>, with_diffs: bool } -> Report;
    /// The report is of the turn that the undoing itself is.
    Undo { workspace: OsText, turn: String } -> Report;
    /// The id of the session whose loopback the caller may reach into.
    Reach { session: Option<String>, workspace: OsText } -> String;

    /// Returns once the inbox differs from the edition that was `seen`.
    Watch { seen: Option<u64>, requests_only: bool } -> Inbox;
    /// The terms are kept only while the request waits.
    Show { request: String } -> (Request, Option<Terms>);
    Decide { request: String, answer: Answer } -> Request;
    Sessions {} -> Vec<Session>;
    SetMode { session: String, mode: Mode, warned: bool } -> Session;
    Jobs {} -> Vec<Job>;
    Cancel { job: String } -> Job;
    /// The newest entries, oldest first.
    History { limit: u32, session: Option<String> } -> Vec<Entry>;
    Rules { workspace: OsText } -> StoredRules;
    Revoke { rule: String } -> SavedRule;
    /// Pins the content of a project's policy, or with `None` takes the trust back.
    Trust { workspace: OsText, digest: Option<String> } -> ();
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub pid: u32,
    pub version: String,
    pub protocol: u32,
}

/// Who chose a session's options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Launch(String),
    /// An installed hook, with the agent's own rules.
    Hook(Vec<RuleSpec>),
    /// A command line. Its turn ends with the connection.
    Command {
        options: Options,
        turn: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub session: Session,
    pub settings: Settings,
    pub awaits_trust: bool,
}

/// Who asks, and how.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Asking {
    pub session: String,
    pub turn: String,
    pub call: String,
    /// The mode for which the action was assessed.
    pub mode: Mode,
    /// Stands for the tool and its normalised input, by which later questions and reports find this call.
    pub key: Option<String>,
    pub wait: Option<u32>,
    pub unattended: bool,
    /// A running job's connection, which outlives the turn.
    pub of_job: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// The agent may carry it out.
    Allowed,
    Granted {
        ticket: String,
    },
    /// It would ask, so it has to be submitted again with its files pinned.
    WouldAsk,
    /// The mode has changed, so it has to be assessed again.
    Stale,
    Waiting(Box<Request>),
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// For the model.
    pub reason: String,
    pub stop: bool,
    /// False if the request ended with no answer.
    pub decided: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peeked {
    pub asking: Asking,
    pub action: Action,
    pub session: Session,
    /// The broker's configuration and cache directories, so that a wrapper has to name only its state.
    pub directories: (OsText, OsText),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Claimed {
    /// With its job, if byleave runs it.
    Spent(Option<String>),
    /// The grant no longer suffices, and is void.
    AskAgain,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inbox {
    pub edition: u64,
    /// Oldest first.
    pub waiting: Vec<Request>,
    /// Newest first.
    pub settled: Vec<Request>,
    pub sessions: Vec<Session>,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredRules {
    pub saved: Vec<SavedRule>,
    /// How often each rule has decided, by its id.
    pub uses: BTreeMap<String, u64>,
    /// The digest of the project's policy when it was trusted.
    pub trusted: Option<String>,
}
