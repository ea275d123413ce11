//! Checks each chain of the history, and on a joined machine compares its own with what the server has.

use crate::caller::Caller;
use crate::state::Broker;
use crate::uplink::comparison;
use byleave_core::history::{Chain, ChainedEntry, Entry, Fault, Head, StoredEntry, Tampering};
use byleave_core::text::{one_line, shorten};
use byleave_core::{Result, redact};
use byleave_protocol::call::{Verification, VerifyHistory};
use byleave_store::Store;
use std::collections::BTreeMap;

/// Entries in one query, for which a decision may have to wait.
const PAGE: u64 = 500;

pub(crate) fn verify(caller: &Caller<'_>, _: VerifyHistory) -> Result<Verification> {
    let broker = caller.broker;
    let chains = broker.read(Store::chains)?;
    let heads = Vec::from_iter(chains.iter().map(|it| (it.name.clone(), it.head.clone())));
    let walks = chains.into_iter().map(|chain| (chain.name.clone(), Walk::new(chain))).collect();
    let mut check =
        Check { broker, walks, found: Verification { heads, ..Verification::default() } };
    let mut after = 0;
    loop {
        let page = broker.read(|store| store.entries_after(after, PAGE))?;
        let Some(last) = page.last() else { break };
        after = last.number;
        page.into_iter().try_for_each(|entry| check.take(entry))?;
    }
    let mut found = check.finish()?;
    if let Some(membership) = broker.uplink.membership() {
        let compared = comparison::with_server(broker, &membership);
        found.server = Some(compared.map(|(head, faults)| {
            found.faults_at_server = faults;
            head
        }));
    }
    Ok(found)
}

/// One chain, as it was when the check began, and how far it has held.
struct Walk {
    chain: Chain,
    reached: Head,
    last: Option<StoredEntry>,
    has_fault: bool,
}

impl Walk {
    fn new(chain: Chain) -> Self {
        Self { reached: chain.start.clone(), chain, last: None, has_fault: false }
    }

    fn fault(&mut self, position: u64, tampering: Tampering, entry: Option<&StoredEntry>) -> Fault {
        self.has_fault = true;
        let detail = match entry {
            Some(entry) => describe(entry).map(|it| format!("it now says: {it}")),
            None => self
                .last
                .as_ref()
                .and_then(describe)
                .map(|it| format!("the one before it says: {it}")),
        };
        Fault { chain: self.chain.name.clone(), position, tampering, detail }
    }

    /// Pruning goes on meanwhile, and moves the chain's start.
    fn skip_pruned(&mut self, broker: &Broker) -> Result<Option<Chain>> {
        let now = broker.read(|store| store.chain(&self.chain.name))?;
        if let Some(now) = now.as_ref().filter(|now| now.start.position > self.reached.position) {
            self.reached = now.start.clone();
        }
        Ok(now)
    }

    /// The entry that was to come next is not where it should be.
    fn missing(&mut self, broker: &Broker) -> Result<Fault> {
        let position = self.reached.position + 1;
        Ok(match broker.read(|store| store.entry_at(&self.chain.name, position))? {
            Some(moved) => self.fault(position, Tampering::Reordered, Some(&moved.stored)),
            None => self.fault(position, Tampering::Removed, None),
        })
    }

    fn step(&mut self, broker: &Broker, entry: ChainedEntry) -> Result<Option<Fault>> {
        let position = entry.head.position;
        if position != self.reached.position + 1 || position > self.chain.head.position {
            let before = self.reached.position;
            let now = self.skip_pruned(broker)?.unwrap_or_default();
            let is_newer = position > self.chain.head.position && position <= now.head.position;
            if is_newer || (before < position && position <= self.reached.position) {
                return Ok(None);
            }
            if position <= self.reached.position || position > self.chain.head.position {
                let after = self.reached.position;
                return Ok(Some(self.fault(after, Tampering::Added, Some(&entry.stored))));
            }
            if position != self.reached.position + 1 {
                return self.missing(broker).map(Some);
            }
        }
        let is_last = position == self.chain.head.position;
        if self.chain.after(&self.reached, &entry.stored) != entry.head
            || (is_last && entry.head != self.chain.head)
        {
            return Ok(Some(self.fault(position, Tampering::Changed, Some(&entry.stored))));
        }
        (self.reached, self.last) = (entry.head, Some(entry.stored));
        Ok(None)
    }
}

fn describe(stored: &StoredEntry) -> Option<String> {
    let Entry { at, event, outcome, summary, .. } = serde_json::from_str(&stored.body).ok()?;
    let summary = shorten(&one_line(&redact::text(&summary)), 80);
    Some(format!("{} {event} {outcome}, {summary}", at.strftime("%F %T UTC")))
}

struct Check<'b> {
    broker: &'b Broker,
    walks: BTreeMap<String, Walk>,
    found: Verification,
}

impl Check<'_> {
    fn take(&mut self, entry: ChainedEntry) -> Result<()> {
        let is_chained = entry.chain.is_some();
        if !is_chained && self.found.checked == 0 {
            self.found.unchained += 1;
            return Ok(());
        }
        self.found.checked += 1;
        let name = entry.chain.clone().unwrap_or(entry.stored.owner.clone());
        // A chain that began after the check did has no entry that the check has to reach.
        let unknown = || Walk::new(Chain { name: name.clone(), ..Chain::default() });
        let walk = self.walks.entry(name.clone()).or_insert_with(unknown);
        if walk.has_fault {
            return Ok(());
        }
        let fault = if is_chained {
            walk.step(self.broker, entry)?
        } else {
            Some(walk.fault(walk.reached.position, Tampering::Added, Some(&entry.stored)))
        };
        self.found.faults.extend(fault);
        Ok(())
    }

    /// Finds the chains that have lost their last entries.
    fn finish(mut self) -> Result<Verification> {
        for walk in self.walks.values_mut().filter(|walk| !walk.has_fault) {
            if walk.reached.position < walk.chain.head.position {
                walk.skip_pruned(self.broker)?;
            }
            if walk.reached.position < walk.chain.head.position {
                self.found.faults.push(walk.missing(self.broker)?);
            }
        }
        Ok(self.found)
    }
}
