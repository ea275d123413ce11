//! A machine that has joined a team's server, as each of the two knows it.

use crate::Timestamp;
use crate::history::Head;
use crate::id::RequestId;
use crate::label::MachineLabel;
use crate::request::Answer;
use crate::signed_policy::SignedPolicy;
use crate::text::OsText;
use serde::{Deserialize, Serialize};

/// The server's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub id: String,
    pub name: String,
    /// The user whose requests and history it sends.
    pub person: String,
    /// That person's home directory on it, from which the paths in a policy start.
    pub home: OsText,
    pub state: MachineState,
    pub joined_at: Timestamp,
    pub last_contact_at: Timestamp,
    pub software: Software,
    /// The last entry of its history that the server has.
    pub head: Head,
    /// The first times that its history did not continue from the head.
    pub breaks: Vec<Break>,
    /// 1, and one more after each break.
    pub part: u64,
}

crate::named_enum! {
    MachineState { Joined = "joined", Left = "left", Revoked = "revoked" }
}

/// What a machine says that it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    /// byleave's.
    pub version: String,
    /// That of the server's policy which it applies.
    pub policy_version: Option<u64>,
    /// Why it does not apply the newest one.
    pub policy_problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Break {
    pub noticed_at: Timestamp,
    /// A sentence that names the first entry which differs.
    pub fault: String,
}

impl Machine {
    pub fn label(&self) -> MachineLabel {
        MachineLabel { id: self.id.clone(), name: self.name.clone(), person: self.person.clone() }
    }

    /// The server's chain of its entries. After a break the positions can repeat, so a new chain begins.
    pub fn chain(&self) -> String {
        format!("machine {} part {}", self.id, self.part)
    }

    /// What the server calls one of its sessions, requests or jobs, so that no two machines share an id.
    pub fn id_on_server(&self, id: &str) -> String {
        format!("{}-{id}", self.id)
    }

    /// Undoes [`Self::id_on_server`].
    pub fn own_id(id_on_server: &str) -> &str {
        id_on_server.split_once('-').map_or(id_on_server, |(_, own)| own)
    }
}

/// The machine's own record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub server: ServerAddress,
    pub machine: MachineLabel,
    /// It is good for sending this machine's reports and fetching its answers, and for nothing else.
    pub token: String,
    /// Where its history ended when it joined. Nothing up to there is sent.
    pub joined_after: Head,
    pub joined_at: Timestamp,
    /// Its key is the one with which each later policy has to be signed.
    pub policy: Option<SignedPolicy>,
}

/// A broker has no environment, so this holds all that it takes to reach a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerAddress {
    /// It ends with a slash.
    pub url: String,
    /// A file of certificate authorities, to trust beside the system's.
    pub authorities: Option<OsText>,
    pub proxy: Option<String>,
}

/// An answer that was given on the server, on its way to the machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayedAnswer {
    /// The machine's own id for the request.
    pub request: RequestId,
    /// That of the server's copy, so that not even a rejection can reach another request.
    pub seal: String,
    pub answer: Answer,
    pub person: String,
    pub groups: Vec<String>,
}
