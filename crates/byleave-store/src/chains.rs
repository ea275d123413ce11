//! The chains of entries, and how much each owner has stored.

use crate::engine::{Value, values};
use crate::{Store, json, parsed};
use byleave_core::history::{Chain, ChainedEntry, Head, StoredEntry};
use byleave_core::{Result, Timestamp};
use byleave_host::id::random_id;
use std::collections::BTreeMap;

const ADD_ENTRY: &str =
    "INSERT INTO history (owner, session, at, body, content, chain, position, link, size)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
const PUT_CHAIN: &str =
    "INSERT INTO chains VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (name) DO UPDATE
    SET entries = chains.entries + ?3, bytes = chains.bytes + ?4, body = coalesce(?5, chains.body)";
const CHAINED: &str =
    "SELECT CAST(number AS TEXT), chain, CAST(position AS TEXT), link, owner, session,
    CAST(at AS TEXT), CAST(body AS TEXT), CAST(content AS TEXT) FROM history";

/// What one transaction does to one chain.
#[derive(Default)]
pub(crate) struct Additions {
    owner: String,
    pub entries: Vec<StoredEntry>,
    /// Of rows other than those entries. Removing a row takes its bytes off.
    pub bytes: i64,
    pub pruned_entries: i64,
    pub pruned_to: Option<Head>,
}

fn new_chain(name: &str, owner: &str, position: u64) -> Result<Chain> {
    let head = Head { position, link: String::new() };
    Ok(Chain {
        name: name.into(),
        owner: owner.into(),
        salt: random_id(26)?,
        start: head.clone(),
        head,
    })
}

impl Store {
    pub(crate) fn add_to_chain(&self, name: &str, owner: &str, add: impl FnOnce(&mut Additions)) {
        let mut all = self.additions.borrow_mut();
        let new = || Additions { owner: owner.into(), ..Additions::default() };
        add(all.entry(name.into()).or_insert_with(new));
    }

    /// Counts a row towards its owner's quota. Returns the size to store with it.
    pub(crate) fn charge(&self, owner: &str, bytes: usize) -> i64 {
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
        self.add_to_chain(owner, owner, |additions| additions.bytes += bytes);
        bytes
    }

    /// Runs a statement that gives rows' owners and sizes, and takes those off. Returns how many there were.
    pub(crate) fn refund(&self, statement: &str, values: &[Value<'_>]) -> Result<u64> {
        let rows = self.table(statement, values)?;
        for [owner, size] in rows.iter().cloned() {
            let (owner, size) = (owner.unwrap_or_default(), parsed::<i64>(size)?);
            if size > 0 {
                self.add_to_chain(&owner, &owner, |additions| additions.bytes -= size);
            }
        }
        Ok(rows.len() as u64)
    }

    pub fn stored_bytes(&self, owner: &str) -> Result<u64> {
        let query = "SELECT CAST(coalesce(sum(bytes), 0) AS TEXT) FROM chains WHERE owner = ?1";
        Ok(self.one::<i64>(query, values![owner])?.unwrap_or(0).try_into().unwrap_or(0))
    }

    pub(crate) fn extend_chains(&self, all: BTreeMap<String, Additions>) -> Result<()> {
        for (name, additions) in all {
            let Additions { owner, entries, mut bytes, pruned_entries, pruned_to } = additions;
            let mut body = None;
            if !entries.is_empty() || pruned_to.is_some() {
                let mut chain = self.lock_chain(&name, &owner)?;
                for entry in &entries {
                    bytes += self.add_entry(&mut chain, entry)?;
                }
                chain.start = pruned_to.unwrap_or(chain.start);
                body = Some(json(&chain)?);
            }
            let count = entries.len() as i64 - pruned_entries;
            self.write(PUT_CHAIN, values![&name, &owner, count, bytes, &body])?;
        }
        Ok(())
    }

    fn lock_chain(&self, name: &str, owner: &str) -> Result<Chain> {
        let query = format!(
            "SELECT body FROM chains WHERE name = ?1 AND body IS NOT NULL {}",
            self.for_update()
        );
        if let Some(chain) = self.one(&query, values![name])? {
            return Ok(chain);
        }
        // This locks the row, even against another broker that is adding it too.
        self.write(PUT_CHAIN, values![name, owner, 0_i64, 0_i64, None::<&str>])?;
        self.one(&query, values![name])?.map_or_else(|| new_chain(name, owner, 0), Ok)
    }

    /// Returns its size.
    fn add_entry(&self, chain: &mut Chain, entry: &StoredEntry) -> Result<i64> {
        chain.head = chain.after(&chain.head, entry);
        let (StoredEntry { owner, session, at, body, content }, head) = (entry, &chain.head);
        let size = (body.len() + content.as_ref().map_or(0, String::len)) as i64;
        let row = values![
            owner,
            session,
            *at,
            body,
            content,
            &chain.name,
            head.position,
            &head.link,
            size
        ];
        self.guarded(ADD_ENTRY, row).map(|()| size)
    }

    /// Begins a chain whose first entry comes after this position.
    pub fn begin_chain(&self, name: &str, owner: &str, position: u64) -> Result<()> {
        let body = json(&new_chain(name, owner, position)?)?;
        self.guarded("INSERT INTO chains VALUES (?1, ?2, 0, 0, ?3)", values![name, owner, &body])
    }

    pub fn chain(&self, name: &str) -> Result<Option<Chain>> {
        self.one("SELECT body FROM chains WHERE name = ?1 AND body IS NOT NULL", values![name])
    }

    pub fn chains(&self) -> Result<Vec<Chain>> {
        self.all("SELECT body FROM chains WHERE body IS NOT NULL ORDER BY name", &[])
    }

    fn chained(&self, rest: &str, values: &[Value<'_>]) -> Result<Vec<ChainedEntry>> {
        let read = |row: [Option<String>; 9]| {
            let [number, chain, position, link, owner, session, at, body, content] = row;
            // What has been tampered with has to be read too, so that it can be named.
            let head =
                Head { position: parsed(position).unwrap_or(0), link: link.unwrap_or_default() };
            let (owner, body) = (owner.unwrap_or_default(), body.unwrap_or_default());
            let stored = StoredEntry { owner, session, at: parsed(at).unwrap_or(0), body, content };
            Ok(ChainedEntry { number: parsed(number)?, chain, head, stored })
        };
        self.table(&format!("{CHAINED} {rest}"), values)?.into_iter().map(read).collect()
    }

    /// Those of all chains, in the order in which they are stored.
    pub fn entries_after(&self, number: u64, limit: u64) -> Result<Vec<ChainedEntry>> {
        self.chained("WHERE number > ?1 ORDER BY history.number LIMIT ?2", values![number, limit])
    }

    /// Those of one chain, from this position on.
    pub fn entries_from(
        &self,
        chain: &str,
        position: u64,
        limit: u64,
    ) -> Result<Vec<ChainedEntry>> {
        let rest = "WHERE chain = ?1 AND position >= ?2 ORDER BY history.position LIMIT ?3";
        self.chained(rest, values![chain, position, limit])
    }

    pub fn entry_at(&self, chain: &str, position: u64) -> Result<Option<ChainedEntry>> {
        let first = self.entries_from(chain, position, 1)?.pop();
        Ok(first.filter(|entry| entry.head.position == position))
    }

    /// The position of the chain's first entry that was made at this time or later.
    pub fn first_position_since(&self, chain: &str, time: Timestamp) -> Result<Option<u64>> {
        let query = "SELECT CAST(position AS TEXT) FROM history WHERE chain = ?1 AND at >= ?2
            ORDER BY history.position LIMIT 1";
        self.one(query, values![chain, time])
    }
}
