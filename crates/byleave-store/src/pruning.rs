//! Applies the retention limits. They hold for each owner alone, so nobody's work removes another's.

use crate::engine::{Value, values};
use crate::events::KEPT_EVENTS;
use crate::{Store, parsed};
use byleave_core::history::Head;
use byleave_core::settings::Retention;
use byleave_core::{Result, Timestamp};
use std::time::Duration;

/// The most rows of one table that a round removes, so that lowering a limit does not stall the broker.
const BATCH: u64 = 20_000;
/// Entries take their activities with them, each of which has many terms in an index.
const HISTORY_BATCH: u64 = 2000;
/// Pieces of output. Each takes the rest of its job's with it.
const OUTPUT_BATCH: u64 = 200;

const REFUND: &str = "RETURNING owner, CAST(size AS TEXT)";
/// Each with how many entries it has too many.
const OWNERS_TO_PRUNE: &str = "SELECT owner, CAST(sum(entries) - ?1 AS TEXT) FROM chains GROUP BY owner
    HAVING sum(entries) > ?1 OR (SELECT at FROM history WHERE history.owner = chains.owner ORDER BY number LIMIT 1) < ?2";
const OLDEST: &str =
    "SELECT CAST(number AS TEXT), CAST(at AS TEXT), chain, CAST(position AS TEXT) FROM history
    WHERE owner = ?1 ORDER BY history.number LIMIT ?2";
const PRUNE_ENTRIES: &str = "DELETE FROM history WHERE owner = ?1 AND number <= ?2
    RETURNING chain, CAST(position AS TEXT), link, CAST(size AS TEXT)";
const PRUNE_SHARES: &str =
    "DELETE FROM shares WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.session =
    shares.session)";
const PRUNE_SUBMISSIONS: &str =
    "DELETE FROM submissions WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id =
    submissions.job)";
const PRUNE_GRANTS: &str =
    "DELETE FROM grants WHERE expires < ?1 AND (job IS NULL OR state != 'unspent')
    RETURNING owner, CAST(CASE WHEN state = 'unspent' THEN size ELSE 0 END AS TEXT)";

/// The entries that a joined machine's server does not have yet, and that therefore stay.
#[derive(Clone, Copy)]
pub struct Unsent<'a> {
    pub chain: &'a str,
    pub after: u64,
}

impl Store {
    /// Nothing open is removed. Says whether there may be more to do.
    pub fn prune(
        &self,
        retention: Retention,
        now: Timestamp,
        unsent: Option<Unsent<'_>>,
    ) -> Result<bool> {
        let ago = |days: u16| now - Duration::from_secs(u64::from(days) * 86_400);
        let (cutoff, most) = (ago(retention.days), u64::from(retention.entries));
        // The indexer changes the same rows.
        self.lock_name("activities")?;
        let mut is_cut_short = self.prune_history(cutoff, most, unsent)?;
        for (table, is_over) in [
            ("requests", "open = 0"),
            ("jobs", "open = 0"),
            ("sessions", "open = 0 AND fleeting = 1"),
        ] {
            is_cut_short |= self.prune_table(table, is_over, cutoff, most)?;
        }
        let aged = "SELECT job FROM output WHERE at < ?1 AND job NOT IN (SELECT id FROM jobs WHERE open = 1)";
        is_cut_short |= self.refund(
            &format!("DELETE FROM output WHERE job IN ({aged} LIMIT {OUTPUT_BATCH}) {REFUND}"),
            values![ago(retention.output_days.min(retention.days))],
        )? >= OUTPUT_BATCH;
        self.prune_struck_texts()?;
        self.write(PRUNE_SHARES, &[])?;
        self.write(PRUNE_SUBMISSIONS, &[])?;
        self.refund(PRUNE_GRANTS, values![now - Duration::from_secs(600)])?;
        self.write("DELETE FROM tokens WHERE expires < ?1", values![now])?;
        self.write(
            "DELETE FROM events WHERE number <= ?1",
            values![self.last_event()?.saturating_sub(KEPT_EVENTS)],
        )?;
        Ok(is_cut_short)
    }

    /// Only an owner's oldest entries go, so what is left of each chain is whole.
    fn prune_history(
        &self,
        cutoff: Timestamp,
        most: u64,
        unsent: Option<Unsent<'_>>,
    ) -> Result<bool> {
        let mut room = HISTORY_BATCH;
        for [owner, excess] in self.table(OWNERS_TO_PRUNE, values![most, cutoff])? {
            let (owner, mut excess) = (owner.unwrap_or_default(), parsed::<i64>(excess)?);
            let mut last = None;
            for [number, at, chain, position] in self.table(OLDEST, values![&owner, room])? {
                let position: Option<u64> = parsed(position)?;
                let is_unsent = unsent.is_some_and(|unsent| {
                    chain.as_deref() == Some(unsent.chain) && position > Some(unsent.after)
                });
                if is_unsent || (excess <= 0 && parsed::<i64>(at)? >= cutoff.as_millisecond()) {
                    break;
                }
                (last, excess, room) = (Some(parsed::<u64>(number)?), excess - 1, room - 1);
            }
            if let Some(last) = last {
                self.prune_entries(&owner, last)?;
            }
            if room == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes an owner's entries up to this number, with the activities that they began.
    fn prune_entries(&self, owner: &str, last: u64) -> Result<()> {
        for rows in
            ["activities WHERE number", "activity_texts WHERE number", "known_hosts WHERE activity"]
        {
            let doomed = "SELECT number FROM history WHERE owner = ?1 AND number <= ?2";
            self.write(&format!("DELETE FROM {rows} IN ({doomed})"), values![owner, last])?;
        }
        for [chain, position, link, size] in self.table(PRUNE_ENTRIES, values![owner, last])? {
            let (position, size) = (parsed::<Option<u64>>(position)?, parsed::<i64>(size)?);
            let head = position.zip(link).map(|(position, link)| Head { position, link });
            self.add_to_chain(chain.as_deref().unwrap_or(owner), owner, |additions| {
                additions.pruned_entries += 1;
                additions.bytes -= size;
                let heads = additions.pruned_to.take().into_iter().chain(head);
                additions.pruned_to = heads.max_by_key(|head| head.position);
            });
        }
        Ok(())
    }

    fn prune_table(
        &self,
        table: &str,
        is_over: &str,
        cutoff: Timestamp,
        most: u64,
    ) -> Result<bool> {
        let remove = |condition: &str, values: &[Value<'_>]| {
            let doomed = format!(
                "SELECT number FROM {table} WHERE {condition} AND {is_over} ORDER BY number LIMIT {BATCH}"
            );
            self.refund(&format!("DELETE FROM {table} WHERE number IN ({doomed}) {REFUND}"), values)
        };
        // Rows are in order of time, so this looks only at the oldest.
        let is_aged = format!(
            "number < coalesce((SELECT number FROM {table} WHERE at >= ?1 ORDER BY number LIMIT 1),
            (SELECT max(number) + 1 FROM {table}))"
        );
        let mut is_cut_short = remove(&is_aged, values![cutoff])? == BATCH;
        // Counting reads the whole table, so it waits until the table could hold that many.
        let span = format!(
            "SELECT CAST(coalesce((SELECT max(number) FROM {table}) - (SELECT min(number) FROM {table}) + 1, 0) AS TEXT)"
        );
        if self.one(&span, &[])?.unwrap_or(0) <= most {
            return Ok(is_cut_short);
        }
        let crowded = format!("SELECT owner FROM {table} GROUP BY owner HAVING count(*) > ?1");
        let is_excess = format!(
            "owner = ?1 AND number <= (SELECT number FROM {table} WHERE owner = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?2)"
        );
        for owner in self.engine.rows(&crowded, values![most])? {
            is_cut_short |= remove(&is_excess, values![&owner, most])? == BATCH;
        }
        Ok(is_cut_short)
    }
}
