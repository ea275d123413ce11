//! The calls and their replies.

use crate::machine;
use byleave_core::action::{Action, Target};
use byleave_core::checkpoint::{Selection, Turn, TurnReport};
use byleave_core::code::Language;
use byleave_core::event::Event;
pub use byleave_core::grant::CallContext;
use byleave_core::history::{
    Activity, ActivityDetails, Entry, ExportedEntry, Fault, Folding, Head, Search, Story,
};
use byleave_core::id::{CallId, JobId, LaunchId, RequestId, SessionId, Ticket, TurnId};
use byleave_core::job::{Job, JobState, Port};
use byleave_core::label::MachineLabel;
pub use byleave_core::ledger::{Outcome, Refusal};
use byleave_core::machine::{Machine, ServerAddress};
use byleave_core::mode::Mode;
use byleave_core::page::{Page, Query};
use byleave_core::request::{Answer, Request};
use byleave_core::rule::{RuleSpec, SavedRule};
use byleave_core::scan::{GitVariables, WorkspaceScan};
use byleave_core::scope::Suggestion;
use byleave_core::seal::Terms;
use byleave_core::session::{Options, Session, SessionState, Standing};
use byleave_core::settings::Settings;
use byleave_core::signed_policy::{PublishedPolicy, SignedPolicy};
use byleave_core::text::OsText;
use byleave_core::trial::Trial;
use byleave_core::user::{Role, Token, User};
use byleave_core::{Failure, Timestamp};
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
    /// Gives the call only the rights of a token. Without it, the call has those of the broker's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Bearer>,
}

/// A token's secret, and whose it has to be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Bearer {
    User(String),
    /// A device that the broker's own user has paired.
    OwnDevice(String),
}

calls! {
    Status {} -> BrokerStatus;
    Stop {} -> ();

    /// Registers the caller as the host of an agent, under a random id. Its sessions end when it exits.
    Register { launch: LaunchId, options: Options } -> ();
    /// Whether a launch, or a job of one of its sessions, is running above this process.
    IsHosted { launch: LaunchId, process: u32 } -> bool;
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
        /// The process of the hook or the command line, for which a supervisor may be making this call.
        process: u32,
        /// `None` if no agent asks, or nothing is known of it.
        agent_process: Option<AgentProcess>,
    } -> Opened;
    /// Ends the main conversation's turn, and begins another.
    BeginTurn { session: SessionId, turn: TurnId, prompt: Option<String> } -> ();
    EndTurn { session: SessionId, turn: TurnId } -> ();
    /// The user has stopped the agent, so the commands that have yet to claim do not run.
    Interrupt { session: SessionId } -> ();
    EndSession { session: SessionId } -> ();
    /// Gives a session more directories to change.
    AddRoots { session: SessionId, roots: Vec<OsText> } -> ();
    /// Replaces the agent's own deny and ask rules.
    SetOwnRules { session: SessionId, rules: Vec<RuleSpec> } -> ();
    ScanWorkspace { session: SessionId, root: OsText, git_variables: GitVariables } -> WorkspaceScan;

    Submit { asking: CallContext, action: Action, pinned: bool } -> Outcome;
    /// Returns when a request that this connection raised has stopped waiting.
    Wait { request: RequestId } -> Outcome;
    /// What a ticket would run. Spends nothing. Until this connection claims it or leaves, its grant outlives its turn.
    GetGrant { ticket: Ticket } -> GrantDetails;
    /// Whose supervisor a claim has to go to.
    SessionOfTicket { ticket: Ticket } -> Session;
    Claim { ticket: Ticket, targets: Vec<Target> } -> Claimed;
    /// Claims the oldest approved job that this broker's workers may run. `None` if there is none.
    Take {} -> Option<(GrantDetails, Held)>;
    Renew { job: JobId, token: u64 } -> JobState;
    /// `end` is the offset after these bytes.
    Append { job: JobId, token: u64, end: u64, bytes: OsText } -> ();
    DescribeJob { job: JobId, token: u64, service: bool, ports: Vec<Port> } -> ();
    Finish { job: JobId, token: u64, status: i32 } -> ();
    /// Answers an agent's second question from the approval. `None` if there is none.
    FollowUp {
        session: SessionId,
        turn: TurnId,
        ticket: Option<Ticket>,
        call: Option<CallId>,
        key: String,
    } -> Option<Outcome>;
    /// The agent has carried out a call, so no question about it is open any more.
    Done { session: SessionId, call: CallId, key: String } -> ();
    /// The agent has started a command in the background, so its grant outlives its turn.
    Started { ticket: Ticket } -> ();
    /// Whether any of a launch's commands is granted and not yet claimed.
    AwaitsClaim { launch: LaunchId } -> bool;

    /// Notes the workspace before a call that can change it. Returns a warning if its work cannot be undone.
    /// `files` are all that it can write, if that is known, leaving aside what a write guard notes by itself.
    Checkpoint { asking: CallContext, summary: String, files: Option<Vec<OsText>> } -> Option<String>;
    Turns { workspace: OsText } -> Vec<Turn>;
    Changes { workspace: OsText, selection: Selection, with_diffs: bool } -> TurnReport;
    /// The report is of the turn that the undoing itself is.
    Undo { workspace: OsText, selection: Selection } -> TurnReport;
    /// The session whose loopback the caller may reach into.
    Reach { session: Option<String>, workspace: OsText } -> Session;

    /// Returns once the inbox differs from the edition that was `seen`.
    Watch { seen: Option<u64>, requests_only: bool } -> Inbox;
    /// The terms are kept only while the request waits.
    Show { request: RequestId } -> (Request, Option<Terms>);
    Decide { request: RequestId, answer: Answer } -> Request;
    Sessions {} -> Vec<Session>;
    SetMode { session: String, mode: Mode, warned: bool } -> Session;
    Jobs {} -> Vec<Job>;
    Cancel { job: JobId } -> Job;
    /// By its id or name.
    FindSession { session: String } -> Session;
    /// One for each session, in their order.
    Standings { sessions: Vec<SessionId> } -> Vec<Standing>;
    /// The newest entries of the activities that are found, oldest first.
    History { search: Search, limit: u32 } -> Vec<Entry>;
    /// The newest first, from below the number `after`.
    Activities { search: Search, after: Option<u64>, limit: u32 } -> Vec<Activity>;
    ShowActivity { number: u64 } -> ActivityDetails;
    /// What is found, as one story for each session, in the order in which they were last active.
    Stories { search: Search, folding: Folding } -> Review;
    /// For one project, or for each in which the caller was asked.
    Suggestions { project: Option<OsText> } -> Vec<(OsText, Vec<Suggestion>)>;
    /// Saves the rules of a suggestion that is still being made.
    AcceptSuggestion { id: String, project: Option<OsText> } -> Vec<SavedRule>;
    Rules { workspace: OsText } -> StoredRules;
    Revoke { rule: String } -> SavedRule;
    /// Pins the content of a project's policy, or with `None` takes the trust back.
    Trust { workspace: OsText, digest: Option<String> } -> ();

    /// Refuses unless a worker here could run such code in a sandbox.
    Probe { language: Language } -> ();
    /// Submits code. `asking.call` is the job's id. Also says whether the job is new.
    Queue { asking: CallContext, action: Action, key: Option<String>, digest: String } -> (Job, bool);
    ShowJob { job: JobId } -> Job;
    /// Waits this long for output beyond the offset. The job is as it was before the output was read.
    Output { job: JobId, offset: u64, seconds: u32 } -> (Job, OsText);

    /// The broker's own user, unless the call has a token.
    Whoami {} -> User;
    /// While this connection lasts, the broker's workers run the server's jobs too.
    Serve {} -> ();
    /// Finds or creates the session of an agent that asks through the HTTP API.
    OpenRemote {
        agent: String,
        name: Option<String>,
        workspace: OsText,
        home: OsText,
        mode: Option<Mode>,
        warned: bool,
    } -> Session;
    ShowSession { session: SessionId } -> Opened;
    /// Gives a session to another approver, or takes it back. Returns who has it.
    Share { session: SessionId, user: String, is_given: bool } -> Vec<String>;
    /// As `Submit`, for a remote session. Its request is durable, and whatever is allowed has a ticket.
    AskRemote { asking: CallContext, action: Action } -> Outcome;
    /// A remote session's request, with the ticket if it was allowed.
    OutcomeOf { request: RequestId } -> (Request, Option<Ticket>);
    /// Spends a remote session's ticket.
    ClaimRemote { ticket: Ticket } -> Action;
    ListSessions { query: Query } -> Page<Session>;
    ListRequests { query: Query } -> Page<Request>;
    ListJobs { query: Query } -> Page<Job>;
    ListHistory { query: Query } -> Page<Entry>;
    ListRules { query: Query } -> Page<SavedRule>;
    /// Without `after` it says where the log ends, as a gap.
    Events { after: Option<u64> } -> EventBatch;
    /// As `Events`, but it waits for some. Also names the users who can see any of them.
    Follow { after: u64 } -> (EventBatch, Vec<String>);
    /// Where the users who can answer a request want to be told of it. `None` if another server has told them, it
    /// waits no more, or there is nobody to tell, not even by the caller's own targets.
    Push { request: RequestId, only_to: Option<String>, has_own_targets: bool } -> Option<Vec<String>>;
    /// Fails for an agent or a job. `doing` completes "cannot …".
    RequireApprover { doing: String } -> ();
    Census {} -> Counts;

    Users {} -> (Vec<User>, Vec<Token>);
    /// What is `None` stays as it is. An empty `push` is none.
    PutUser { name: String, is_new: bool, role: Option<Role>, push: Option<String>, groups: Option<Vec<String>> } -> User;
    RemoveUser { name: String } -> ();
    /// Also returns the secret, which is not stored.
    AddToken { user: String, role: Option<Role> } -> (Token, String);
    RevokeToken { id: String } -> ();

    /// Makes a code that pairs one device with the caller's rights. Also says until when.
    BeginPairing {} -> (String, Timestamp);
    /// Spends a pairing code. Returns the device's secret. `is_own` says that it has to be the broker's own user's.
    Pair { code: String, device: String, is_own: bool } -> (Token, String);
    /// The caller's.
    Devices {} -> Vec<Token>;
    RevokeDevice { id: String } -> Token;
    /// Revokes the devices and the pairing codes of the broker's own user.
    RevokeDevices {} -> ();

    /// Makes a token for a person whom the OpenID provider has vouched for, and adds or updates their user.
    SignInWithProvider { identity: Identity } -> (Token, String);
    /// Gives the secret with this digest the caller's rights for a few minutes.
    SignInTerminal { digest: String } -> ();
    /// Ends the caller's token, if a sign-in has made it.
    SignOut {} -> ();

    RegisterMachine { register: machine::Register } -> machine::Registration;
    /// These six are a machine's calls, each with its token.
    IdentifyMachine { token: String } -> MachineLabel;
    /// All of a report but its history.
    TakeRequests { token: String, report: machine::Report } -> machine::Receipt;
    /// The history from many reports, in one commit. Returns each machine's head.
    TakeHistory { batches: Vec<(String, machine::Batch)> } -> Vec<Result<Head, Failure>>;
    /// Never waits.
    TakePoll { token: String, poll: machine::Poll } -> machine::Delivery;
    MachineLink { token: String, position: u64 } -> Option<String>;
    MachineLeaves { token: String } -> ();
    /// An auditor and an admin get everyone's.
    Machines { after: u64, limit: u32 } -> Page<Machine>;
    RevokeMachine { id: String } -> Machine;
    ShowPolicy {} -> Option<PublishedPolicy>;
    PublishPolicy { signed: SignedPolicy, replaces_key: bool } -> PublishedPolicy;
    /// Decides the machines' newest decisions again, under a draft.
    TryPolicy { text: String } -> Trial;
    /// Returns warnings.
    ReviewPolicy { text: String } -> Vec<String>;
    Export { after: u64, limit: u32 } -> Vec<ExportedEntry>;

    /// Registers this machine with a server, as the person who has this token. With `key`, its policy has to be signed
    /// with that one, whichever has signed it so far.
    Join { server: ServerAddress, token: String, name: String, home: OsText, key: Option<String> } -> TeamStatus;
    /// `is_forced` leaves even if the server cannot be given the rest of the history.
    Leave { is_forced: bool } -> ();
    /// `None` unless this machine has joined a server.
    ShowTeam {} -> Option<TeamStatus>;
    VerifyHistory {} -> Verification;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub pid: u32,
    pub version: String,
    pub protocol: u32,
}

/// What a job's holder knows of its lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub job: JobId,
    pub token: u64,
    /// How long the lease lasts from each renewal. `None` if it needs none.
    pub lease: Option<std::time::Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventBatch {
    pub events: Page<Event>,
    /// What to pass as `after` next.
    pub last: u64,
    /// Whether events that were asked for are no longer kept.
    pub has_gap: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counts {
    pub waiting_requests: u64,
    pub queued_jobs: u64,
    pub running_jobs: u64,
}

/// Where the agent that opens a session runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AgentProcess {
    OnHost,
    /// It may have sessions only in the workspaces that its user or editor has named. A new one starts in this mode.
    Confined {
        workspaces: Vec<OsText>,
        mode: Mode,
    },
}

/// Who chose a session's options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Launch(LaunchId),
    /// An installed hook.
    Hook,
    /// A command line. Its turn ends with the connection.
    Command {
        options: Options,
        turn: TurnId,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub session: Session,
    pub settings: Settings,
    /// About the policy.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantDetails {
    pub asking: CallContext,
    pub action: Action,
    pub session: Session,
    /// The broker's configuration and cache directories, so that a wrapper has to name only its state.
    pub directories: (OsText, OsText),
    /// Those that the command may use.
    pub credentials: Vec<byleave_core::credential::Credential>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Claimed {
    /// With its job, if byleave runs it.
    Spent(Option<Held>),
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
    pub states: BTreeMap<SessionId, SessionState>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Review {
    pub stories: Vec<Story>,
    /// Set if there was too much to tell. Nothing from before this moment is in the stories.
    pub cut_at: Option<Timestamp>,
}

/// What an OpenID provider says of a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// The provider's address, and its lasting name for them.
    pub subject: String,
    pub name: String,
    /// Whether the name is an address that the provider has checked to be theirs.
    pub is_name_verified: bool,
    /// `None` if none of their groups has one.
    pub role: Option<Role>,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TeamStatus {
    pub server: ServerAddress,
    pub machine: MachineLabel,
    /// The key with which its policy is signed.
    pub key: Option<String>,
    pub last_contact_at: Option<Timestamp>,
    /// Why the last call to the server failed, if it did.
    pub problem: Option<Failure>,
    pub policy_problem: Option<String>,
    /// How many entries the server does not have yet. `None` until it has said so.
    pub unsent: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub checked: u64,
    /// Those from before entries were chained.
    pub unchained: u64,
    /// Each chain's name, and where it ends.
    pub heads: Vec<(String, Head)>,
    /// The first of each chain.
    pub faults: Vec<Fault>,
    /// On a joined machine, the server's head, or why it could not be compared with.
    pub server: Option<Result<Head, Failure>>,
    /// What the server holds against this machine's history, each as a sentence.
    pub faults_at_server: Vec<String>,
}
