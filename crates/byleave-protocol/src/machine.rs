//! All that a joined machine and its server say to each other. The machine makes each call, and any of them can be
//! made again after its reply was lost. A later server has to understand an earlier machine, so fields are only added.

use byleave_core::Timestamp;
use byleave_core::history::{Entry, Head};
use byleave_core::id::RequestId;
use byleave_core::label::MachineLabel;
use byleave_core::machine::{Break, RelayedAnswer, Software};
use byleave_core::request::Request;
use byleave_core::seal::Terms;
use byleave_core::signed_policy::SignedPolicy;
use byleave_core::text::OsText;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// How long the server holds a [`Poll`] while it has nothing to deliver.
pub const POLL_SECONDS: u32 = 15;
/// Of one machine. Any more wait on the machine alone, until there is room.
pub const MAX_COPIES: usize = 1000;
/// Of one request with its terms, and of the request alone, which lists hold. In bytes of JSON.
pub const MAX_RAISED: usize = 2 << 20;
pub const MAX_LISTED: usize = 256 << 10;
/// In one [`Batch`].
pub const MAX_ENTRIES: usize = 500;

/// In bytes of JSON.
pub fn size_of(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

pub trait MachineCall: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;
    const PATH: &'static str;
    const PATIENCE_SECONDS: u64;
}

macro_rules! machine_calls {
    ($($call:ty: $path:literal, $seconds:expr => $reply:ty;)*) => {$(
        impl MachineCall for $call {
            type Reply = $reply;
            const PATH: &'static str = concat!("/machine/v1/", $path);
            const PATIENCE_SECONDS: u64 = $seconds;
        }
    )*};
}

machine_calls! {
    Register: "register", 20 => Registration;
    Report: "report", 60 => Receipt;
    Poll: "poll", POLL_SECONDS as u64 + 10 => Delivery;
    LinkAt: "link", 20 => Option<String>;
    Leave: "leave", 20 => ();
}

/// The only call that takes a person's token. The others take the one that it returns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Register {
    pub name: String,
    pub home: OsText,
    pub software: Software,
    /// Where its history ends.
    pub head: Head,
    /// Its token from an earlier joining, whose history this one continues.
    pub previous: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub machine: MachineLabel,
    pub token: String,
    pub policy: Option<SignedPolicy>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// By the machine's clock, so that the server can work out each deadline by its own.
    pub now: Timestamp,
    /// Whether the receipt is to list the requests that the server takes to be waiting.
    pub is_first: bool,
    /// Each with its terms, unless they would show a secret.
    pub raised: Vec<(Request, Option<Terms>)>,
    /// Those that were raised earlier, as they are now.
    pub settled: Vec<Request>,
    /// Those that the server has listed, and that the machine no longer knows.
    pub unknown: Vec<RequestId>,
    pub history: Option<Batch>,
}

impl Report {
    pub fn is_about_requests(&self) -> bool {
        !self.raised.is_empty() || !self.settled.is_empty() || !self.unknown.is_empty()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// The head that the server is taken to have. If it has another, it stores nothing, so nothing is doubled.
    pub expected: Head,
    /// What comes before these entries on the machine. It differs from `expected` only after a break.
    pub after: Head,
    /// Says what the break is, if there is one.
    pub fault: Option<String>,
    /// Each with its link.
    pub entries: Vec<(Entry, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    pub head: Head,
    /// These three are filled in only for a first report. The server has no link up to the position `start`.
    pub start: u64,
    pub waiting: Vec<RequestId>,
    pub breaks: Vec<Break>,
    /// The raised requests that the server has no room for, each with why. Nobody could allow them.
    pub refused: Vec<(RequestId, String)>,
}

/// Waits for answers, or for another policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Poll {
    pub software: Software,
    /// The version of the last policy that was delivered, whether or not the machine applies it.
    pub seen_policy: Option<u64>,
    /// The requests whose answers were delivered last time, each with why the answer could not be used, if so.
    pub taken: Vec<(RequestId, Option<String>)>,
    /// False asks for a delivery at once, even an empty one.
    pub waits: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    pub answers: Vec<RelayedAnswer>,
    /// With its version.
    pub policy: Option<(u64, SignedPolicy)>,
}

/// The link that the machine sent with the entry at this position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkAt {
    pub position: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leave {}
