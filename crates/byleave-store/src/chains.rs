//! The chains of entries, and how much each owner has stored.

use crate::engine::{Value, values};
use crate::{Store, json, parsed};
use byleave_core::history::{Chain, ChainedEntry, Head, StoredEntry};
use byleave_core::{Result, Timestamp};
use byleave_host::id::random_id;
use std::collections::{BTreeMap, HashMap};

const ADD_ENTRY: &str =
    "INSERT INTO history (owner, session, at, body, content, chain, position, link, size)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
const PUT_CHAIN: &str =
    "INSERT INTO chains VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (name) DO UPDATE
    SET entries = chains.entries + excluded.entries, bytes = chains.bytes + excluded.bytes,
    body = coalesce(excluded.body, chains.body)";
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

    /// What each of these owners has stored. One who has nothing is left out.
    pub fn stored_bytes(&self, owners: &[&str]) -> Result<HashMap<String, i64>> {
        let query =
            "SELECT owner, CAST(sum(bytes) AS TEXT) FROM chains WHERE owner = ?1 GROUP BY owner";
        let rows = self.table_for_each(query, owners)?.into_iter();
        rows.map(|[owner, bytes]| Ok((owner.unwrap_or_default(), parsed(bytes)?))).collect()
    }

    pub(crate) fn extend_chains(&self, all: BTreeMap<String, Additions>) -> Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        let mut stored = self.lock_chains(&Vec::from_iter(all.keys().map(String::as_str)))?;
        let (mut entries, mut chains) = (Vec::new(), Vec::new());
        for (name, additions) in &all {
            let (mut bytes, mut body) = (additions.bytes, None);
            if !additions.entries.is_empty() || additions.pruned_to.is_some() {
                let mut chain = stored
                    .remove(name)
                    .map_or_else(|| self.lock_new_chain(name, &additions.owner), Ok)?;
                for entry in &additions.entries {
                    let size =
                        (entry.body.len() + entry.content.as_ref().map_or(0, String::len)) as i64;
                    chain.head = chain.after(&chain.head, entry);
                    entries.push((name, entry, chain.head.clone(), size));
                    bytes += size;
                }
                chain.start = additions.pruned_to.clone().unwrap_or(chain.start);
                body = Some(json(&chain)?);
            }
            let count = additions.entries.len() as i64 - additions.pruned_entries;
            chains.push((name, &additions.owner, count, bytes, body));
        }
        let entries = entries.iter().map(|(chain, entry, head, size)| {
            let StoredEntry { owner, session, at, body, content } = entry;
            values![owner, session, *at, body, content, *chain, head.position, &head.link, *size]
                .to_vec()
        });
        self.engine.insert_each(ADD_ENTRY, &Vec::from_iter(entries))?;
        let chains = chains.iter().map(|(name, owner, count, bytes, body)| {
            values![*name, *owner, *count, *bytes, body].to_vec()
        });
        self.engine.insert_each(PUT_CHAIN, &Vec::from_iter(chains))
    }

    /// Returns those that have had an entry.
    fn lock_chains(&self, names: &[&str]) -> Result<HashMap<String, Chain>> {
        let query = format!(
            "SELECT name, body FROM chains WHERE name = ?1 ORDER BY name {}",
            self.for_update()
        );
        let rows =
            self.table_for_each(&query, names)?.into_iter().filter(|[_, body]| body.is_some());
        rows.map(|[name, body]| Ok((name.unwrap_or_default(), parsed(body)?))).collect()
    }

    fn lock_new_chain(&self, name: &str, owner: &str) -> Result<Chain> {
        // This locks the row, even against another broker that is adding it too.
        self.write(PUT_CHAIN, values![name, owner, 0_i64, 0_i64, None::<&str>])?;
        self.lock_chains(&[name])?.remove(name).map_or_else(|| new_chain(name, owner, 0), Ok)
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
