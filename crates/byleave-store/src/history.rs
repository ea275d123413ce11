//! Adds entries to the history, and exports them.

use crate::engine::values;
use crate::{Store, json, parsed};
use byleave_core::history::{Entry, ExportedEntry, Head, StoredEntry};
use byleave_core::{Result, Timestamp};
use std::collections::HashMap;

const EXPORT: &str = "SELECT CAST(coalesce(exported, number) AS TEXT), owner, chain, CAST(position AS TEXT), link, body
    FROM history WHERE activity IS NOT NULL AND coalesce(exported, number) > ?1 ORDER BY coalesce(exported, number) LIMIT ?2";

impl Store {
    /// `owner` is the session's. An entry without a session belongs to whoever made it.
    pub fn log(&self, entry: &Entry, owner: &str) -> Result<()> {
        self.log_in_chain(owner, entry, owner, entry.at)
    }

    /// Retention goes by `at`, which for a machine's entry is not that machine's to choose.
    pub fn log_in_chain(
        &self,
        chain: &str,
        entry: &Entry,
        owner: &str,
        at: Timestamp,
    ) -> Result<()> {
        let stored = StoredEntry {
            owner: owner.into(),
            session: entry.session.clone().map(Into::into),
            at: at.as_millisecond(),
            body: json(entry)?,
            content: (!entry.content.is_empty()).then(|| json(&entry.content)).transpose()?,
        };
        self.add_to_chain(chain, owner, |additions| additions.entries.push(stored));
        Ok(())
    }

    /// When the session's last entry was made.
    pub fn last_logged(&self, session: &str) -> Result<Option<Timestamp>> {
        let query =
            "SELECT CAST(at AS TEXT) FROM history WHERE session = ?1 ORDER BY number DESC LIMIT 1";
        Ok(self.one(query, values![session])?.and_then(|at| Timestamp::from_millisecond(at).ok()))
    }

    /// All owners' indexed entries after this cursor. One that is indexed later always has a higher cursor.
    pub fn export(&self, after: u64, limit: u32) -> Result<Vec<ExportedEntry>> {
        let mut sessions = HashMap::new();
        let read = |[cursor, owner, chain, position, link, body]: [Option<String>; 6]| {
            let mut entry = parsed(body)?;
            self.complete(&mut entry, &mut sessions)?;
            let position: Option<u64> = parsed(position)?;
            let head = position.zip(link).map(|(position, link)| Head { position, link });
            let owner = owner.unwrap_or_default();
            Ok(ExportedEntry { cursor: parsed(cursor)?, owner, place: chain.zip(head), entry })
        };
        self.table(EXPORT, values![after, u64::from(limit)])?.into_iter().map(read).collect()
    }
}
