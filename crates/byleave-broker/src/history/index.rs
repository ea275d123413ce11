//! Keeps the history's index up to date: in the background, and before each search.

use crate::log::report;
use crate::state::Broker;
use byleave_core::{Code, Context, Failure, Result};
use byleave_store::{Durability, Store};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Entries in one transaction, for which a decision may have to wait.
const BATCH: u64 = 200;
/// Lets a waiting decision have the database between two batches.
const BREAK: Duration = Duration::from_micros(200);
/// Most actions are over by then, so they are indexed once and not after each entry.
const DELAY: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(20);

pub(crate) fn start(broker: Arc<Broker>) -> Result<()> {
    let follow = move || {
        loop {
            std::thread::sleep(DELAY);
            catch_up(&broker, None).unwrap_or_else(report);
            broker.chores.wait_for_change();
        }
    };
    std::thread::Builder::new().spawn(follow).map(drop).doing("start a thread")
}

/// Fails instead of letting a search miss the newest entries.
pub(crate) fn before_reading(broker: &Broker) -> Result<()> {
    catch_up(broker, Some(Instant::now() + MAX_WAIT))
}

fn catch_up(broker: &Broker, deadline: Option<Instant>) -> Result<()> {
    let name = |by: String| if by == broker.owner { broker.person.clone() } else { by };
    // What is logged meanwhile is left for the next time, or a busy agent would keep a search waiting.
    let Some(last) = broker.read(Store::last_unindexed)? else { return Ok(()) };
    loop {
        let index = |store: &Store| store.index_entries(BATCH, name);
        let (reached, _) = broker.database.change(Durability::Lazy, index)?;
        if reached.is_none_or(|reached| reached >= last) {
            return Ok(());
        }
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            let left = last - reached.unwrap_or_default();
            return Err(Failure::new(format!(
                "the history is being indexed, with {left} entries to go"
            ))
            .hint("try again in a minute; `byleave log --json` works meanwhile")
            .code(Code::Unavailable));
        }
        std::thread::sleep(BREAK);
    }
}
