//! The people and programs that use a server.

use crate::Timestamp;
use serde::{Deserialize, Serialize};

crate::named_enum! {
    Role {
        Agent = "agent",
        Approver = "approver",
        Admin = "admin",
        /// Reads everyone's history, and changes nothing.
        Auditor = "auditor",
    }
}

impl Role {
    /// Whether it can do all that the other can.
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Admin || (self, other) == (Self::Approver, Self::Agent)
    }

    /// The one that the other includes. `None` if they have nothing in common.
    pub fn lesser(self, other: Self) -> Option<Self> {
        if self.includes(other) { Some(other) } else { other.includes(self).then_some(self) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// Where the user is told of requests.
    pub push: Option<String>,
    /// Those for which they can answer as a second person.
    #[serde(default)]
    pub groups: Vec<String>,
    /// The OpenID provider's lasting name for them, once they have signed in there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

impl User {
    pub fn new(name: String, role: Role) -> Self {
        Self { name, role, push: None, groups: Vec::new(), subject: None }
    }
}

/// Groups are compared as people type them, in any letter case.
pub fn group_name(given: &str) -> String {
    given.trim().to_lowercase()
}

pub fn is_group_name(name: &str) -> bool {
    (1..=256).contains(&name.len()) && !name.contains(char::is_control)
}

/// A bearer token, without its secret. It never has more rights than its user has now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub user: String,
    pub role: Role,
    pub created_at: Timestamp,
    /// The name of the paired device that has it.
    #[serde(default)]
    pub device: Option<String>,
    /// Set on a pairing code. Until then it can be exchanged, once, for a device's token. It is good for nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pairs_until: Option<Timestamp>,
    /// The token that has paired the device, and whose end is the end of this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paired_by: Option<String>,
    /// Set on one that a sign-in has made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}
