//! Each entry has a link, which is a digest of the entry and of the link before it. Changing, removing or moving one
//! entry therefore changes every later link.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A place in a chain. Before the first entry, the position is 0 and the link is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub position: u64,
    pub link: String,
}

impl Head {
    /// For one that another machine has named. Sums of such positions cannot overflow.
    pub fn is_plausible(&self) -> bool {
        self.position < 1 << 53 && self.link.len() <= 64
    }
}

/// The entries of one owner, or those that a server has from one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    pub name: String,
    pub owner: String,
    /// Part of each link, and never sent. Without it, a link would let a server guess at the secrets that were struck.
    pub salt: String,
    /// The last entry that was pruned, from which the others can still be checked.
    pub start: Head,
    pub head: Head,
}

/// All that is stored of an entry, and that its link covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredEntry {
    pub owner: String,
    pub session: Option<String>,
    /// When it was stored, in Unix milliseconds.
    pub at: i64,
    pub body: String,
    pub content: Option<String>,
}

/// An entry with its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainedEntry {
    /// Its place among the entries of all chains.
    pub number: u64,
    /// `None` if it is older than chains are.
    pub chain: Option<String>,
    pub head: Head,
    pub stored: StoredEntry,
}

impl Chain {
    /// The place that an entry gets after this one.
    pub fn after(&self, before: &Head, entry: &StoredEntry) -> Head {
        let StoredEntry { owner, session, at, body, content } = entry;
        let position = before.position + 1;
        let parts = [
            &self.salt,
            &before.link,
            &position.to_string(),
            owner,
            session.as_deref().unwrap_or_default(),
            &at.to_string(),
            body,
            content.as_deref().unwrap_or_default(),
        ];
        let mut hasher = Sha256::new_with_prefix(b"byleave link 1\n");
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Head { position, link: hex::encode(hasher.finalize()) }
    }
}

crate::named_enum! {
    /// What was done to an entry.
    Tampering { Changed = "changed", Removed = "removed", Reordered = "reordered", Added = "added" }
}

/// The first place at which a chain does not hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub chain: String,
    pub position: u64,
    pub tampering: Tampering,
    /// What the entry says now, or for one that is gone, which entry came before it. Not escaped.
    pub detail: Option<String>,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.tampering {
            Tampering::Added => write!(f, "an entry was added after entry {}", self.position)?,
            tampering => write!(f, "entry {} was {tampering}", self.position)?,
        }
        self.detail.iter().try_for_each(|detail| write!(f, " ({detail})"))
    }
}
