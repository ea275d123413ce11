//! The numbered log of changes, from which brokers and listeners catch up.

use serde::{Deserialize, Serialize};

crate::named_enum! {
    /// What an event is about. `Output` is a job's.
    Topic {
        Request = "request",
        Session = "session",
        Job = "job",
        Output = "output",
        Rule = "rule",
        /// What a server's user may see or do has changed. The id is their name.
        User = "user",
        /// A machine has an answer to fetch, or has been revoked.
        Machine = "machine",
        /// An organisation's policy has been published.
        Policy = "policy",
    }
}

/// Says that something changed, and holds none of its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub topic: Topic,
    pub id: String,
    pub session: String,
    /// For a request, its new state or the new state of its claim.
    pub state: String,
}
