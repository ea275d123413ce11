//! The people and programs that use a server.

use crate::Timestamp;
use serde::{Deserialize, Serialize};

crate::named_enum! {
    /// Each can do all that those before it can.
    #[derive(PartialOrd, Ord)]
    Role { Agent = "agent", Approver = "approver", Admin = "admin" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// Where the user is told of requests.
    pub push: Option<String>,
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
}
