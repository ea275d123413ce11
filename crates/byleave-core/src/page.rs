//! Lists, a page at a time.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub session: Option<String>,
    /// Only those that are open (waiting, running, not ended), or only the others.
    pub open: Option<bool>,
    pub oldest_first: bool,
    /// The number of the last item that was seen.
    pub after: Option<u64>,
    pub limit: u32,
}

impl Query {
    pub fn newest(limit: u32) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Oldest first.
    pub fn open(limit: u32) -> Self {
        Self { open: Some(true), oldest_first: true, limit, ..Self::default() }
    }
}

/// Items, each with its number.
pub type Page<T> = Vec<(u64, T)>;

pub fn items<T>(page: Page<T>) -> Vec<T> {
    page.into_iter().map(|(_, item)| item).collect()
}
