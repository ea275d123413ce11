//! Picks the entries that the server lacks.

use super::comparison::{self, Difference};
use crate::secrets::Secrets;
use crate::state::Broker;
use byleave_core::history::{Chain, ChainedEntry, Entry, Event, Head};
use byleave_core::machine::Membership;
use byleave_core::{Result, Timestamp};
use byleave_protocol::machine::{Batch, MAX_ENTRIES};
use byleave_protocol::server::Server;

/// Of the entries in one batch, in bytes. A slow line still carries it within the call's time.
const MAX_SIZE: usize = 1 << 20;

/// `None` if the server, whose head this is, has everything. What was tampered with is sent too, with the fault.
pub(super) fn next(
    broker: &Broker,
    membership: &Membership,
    server: &Server,
    theirs: &Head,
    secrets: &mut Secrets<'_>,
) -> Result<Option<Batch>> {
    let chain = comparison::own_chain(broker)?;
    let (after, fault) = match comparison::difference(broker, server, &chain, theirs)? {
        None => (theirs.clone(), None),
        Some(difference) => {
            (restart(broker, membership, &chain, &difference)?, Some(difference.fault))
        }
    };
    let mut batch = Batch { expected: theirs.clone(), after, fault, entries: Vec::new() };
    let first = batch.after.position + 1;
    let mut found =
        broker.read(|store| store.entries_from(&broker.owner, first, MAX_ENTRIES as u64))?;
    // Whatever head a server names, it gets nothing from before the machine joined.
    let is_from_before = |entry: &ChainedEntry| {
        entry.head.position <= membership.joined_after.position
            && entry.stored.at <= membership.joined_at.as_millisecond()
    };
    found.retain(|entry| entry.head.position <= chain.head.position && !is_from_before(entry));
    let resumes_after = found.first().map_or(chain.head.position, |entry| entry.head.position - 1);
    if resumes_after >= first {
        batch.fault.get_or_insert(format!("entry {first} was removed before it was sent"));
        batch.after = if found.is_empty() {
            chain.head.clone()
        } else {
            Head { position: resumes_after, link: String::new() }
        };
    }
    let (mut reached, mut size) = (batch.after.clone(), 0);
    for entry in found {
        let position = entry.head.position;
        if position != reached.position + 1 || size > MAX_SIZE {
            break;
        }
        if chain.after(&reached, &entry.stored) != entry.head {
            batch.fault.get_or_insert(format!("entry {position} was changed before it was sent"));
        }
        let mut sent =
            serde_json::from_str(&entry.stored.body).unwrap_or_else(|_| unreadable(position));
        secrets.strike_entry(&mut sent)?;
        batch.entries.push((sent, entry.head.link.clone()));
        (reached, size) = (entry.head, size + entry.stored.body.len());
    }
    // If a loss of power took back entries that the server has, that would look like tampering.
    if !batch.entries.is_empty() {
        broker.database.sync()?;
    }
    Ok((!batch.entries.is_empty() || batch.fault.is_some()).then_some(batch))
}

/// Where to go on from after a break. A database that was replaced has no entry in common with the server, and all
/// that it has is new.
fn restart(
    broker: &Broker,
    membership: &Membership,
    chain: &Chain,
    difference: &Difference,
) -> Result<Head> {
    let joined_after = &membership.joined_after;
    let is_replaced = joined_after.position >= chain.start.position
        && comparison::head_at(broker, chain, joined_after.position)?.as_ref()
            != Some(joined_after);
    let position = if is_replaced {
        let first =
            broker.read(|store| store.first_position_since(&broker.owner, membership.joined_at))?;
        first.map_or(chain.head.position, |first| first.saturating_sub(1))
    } else {
        difference.agreed_until.min(chain.head.position)
    };
    Ok(comparison::head_at(broker, chain, position)?
        .unwrap_or(Head { position, link: String::new() }))
}

fn unreadable(position: u64) -> Entry {
    let summary = format!("entry {position} cannot be read");
    Entry::new(Timestamp::now(), Event::User, None, "history damaged", "byleave", summary)
}
