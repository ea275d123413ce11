//! Takes in the history that machines send, and keeps each one's head.

use super::copies::id_on_server;
use super::machines;
use crate::caller::Caller;
use crate::quota;
use byleave_core::history::{Entry, Head};
use byleave_core::machine::{Break, Machine};
use byleave_core::text::{digest, shorten, shorten_end};
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call;
use byleave_protocol::machine::{Batch, MAX_ENTRIES, size_of};
use byleave_store::{Durability, Store};

/// Of one machine. Its record holds them all, so after this many it keeps only the first.
const MAX_BREAKS: usize = 20;
/// Of an entry in bytes, and of each of its texts in characters. byleave itself makes none so large, and one index serves
/// everyone.
const MAX_ENTRY: usize = 96 << 10;
const MAX_TEXT: usize = 2500;

/// One batch that is refused takes no other with it.
pub(crate) fn take(
    caller: &Caller<'_>,
    call::TakeHistory { batches }: call::TakeHistory,
) -> Result<Vec<Result<Head>>> {
    let quota = caller.broker.policies.own_settings().quota;
    let digests = Vec::from_iter(batches.iter().map(|(token, _)| digest(token)));
    let batches = Vec::from_iter(batches.into_iter().map(|(_, batch)| checked(batch)));
    // A machine may prune what it has been given a receipt for.
    caller.broker.change(Durability::Synced, |store| {
        let mut all =
            store.lock_machines_with_tokens(&Vec::from_iter(digests.iter().map(String::as_str)))?;
        let stored =
            store.stored_bytes(&Vec::from_iter(all.values().map(|it| it.person.as_str())))?;
        let mut heads = Vec::new();
        for (digest, batch) in digests.iter().zip(batches) {
            let checked = machines::joined(all.get(digest).cloned()).and_then(|machine| {
                quota::check_storage(&stored, &machine.person, quota)?;
                let batch = batch?;
                let entries = batch
                    .entries
                    .into_iter()
                    .map(|(entry, link)| Ok((as_stored(&machine, entry)?, link)));
                Ok((Batch { entries: entries.collect::<Result<_>>()?, ..batch }, machine))
            });
            heads.push(match checked {
                Ok((batch, mut machine)) => {
                    if batch.expected == machine.head {
                        append(store, &mut machine, batch)?;
                    }
                    let head = machine.head.clone();
                    all.insert(digest.clone(), machine);
                    Ok(head)
                }
                Err(refusal) => Err(refusal),
            });
        }
        store.put_machines(&all).map(|()| heads)
    })
}

/// This can take a while, so it comes before any machine is locked.
fn checked(batch: Batch) -> Result<Batch> {
    if batch.entries.len() > MAX_ENTRIES {
        return Err(Failure::refusal(format!("a report can have {MAX_ENTRIES} entries"))
            .code(Code::TooLarge));
    }
    let heads = batch.entries.iter().map(|(_, link)| Head { position: 0, link: link.clone() });
    if !heads.chain([batch.after.clone()]).all(|head| head.is_plausible()) {
        return Err(Failure::refusal("that is no place in a chain").code(Code::Invalid));
    }
    let entries = batch.entries.into_iter().map(|(entry, link)| (within_limits(entry), link));
    Ok(Batch { entries: entries.collect(), ..batch })
}

/// Refusing a large entry would hold up all that follow it, so it is cut down.
fn within_limits(mut entry: Entry) -> Entry {
    let optional = [&mut entry.intent, &mut entry.message, &mut entry.tool, &mut entry.subagent];
    let always = [&mut entry.summary, &mut entry.by, &mut entry.outcome];
    for text in always.into_iter().chain(optional.into_iter().flatten()) {
        *text = shorten(text, MAX_TEXT);
    }
    if size_of(&entry) > MAX_ENTRY {
        entry.basis = None;
    }
    if size_of(&entry) <= MAX_ENTRY {
        return entry;
    }
    let Entry { at, event, session, outcome, by, summary, request, job, .. } = entry;
    Entry { session, request, job, ..Entry::new(at, event, None, outcome, &by, summary) }
}

/// With ids that no other machine has, so that no entry can join another person's rows.
fn as_stored(machine: &Machine, entry: Entry) -> Result<Entry> {
    let own = |id: Option<&str>| id.map(|id| id_on_server(machine, id)).transpose();
    Ok(Entry {
        session: own(entry.session.as_deref())?.map(Into::into),
        request: own(entry.request.as_deref())?.map(Into::into),
        job: own(entry.job.as_deref())?.map(Into::into),
        parent_job: own(entry.parent_job.as_deref())?.map(Into::into),
        machine: Some(machine.label()),
        ..entry
    })
}

fn append(store: &Store, machine: &mut Machine, batch: Batch) -> Result<()> {
    let Batch { expected, after, fault, entries } = batch;
    let now = Timestamp::now();
    if after != expected || fault.is_some() {
        let unexplained =
            || format!("it goes on from entry {}, not {}", after.position, expected.position);
        let fault = shorten_end(&fault.unwrap_or_else(unexplained), 500);
        machines::log(store, machine, "history broken", "byleave", &format!(": {fault}"))?;
        if machine.breaks.len() < MAX_BREAKS {
            machine.breaks.push(Break { noticed_at: now, fault });
        }
        machine.part += 1;
        store.begin_chain(&machine.chain(), &machine.person, after.position)?;
    }
    machine.head = after;
    for (entry, link) in entries {
        machine.head = Head { position: machine.head.position + 1, link };
        let entry = Entry { machine_head: Some(machine.head.clone()), ..entry };
        store.log_in_chain(&machine.chain(), &entry, &machine.person, now)?;
    }
    machine.last_contact_at = now;
    Ok(())
}

pub(crate) fn link_at(caller: &Caller<'_>, call: call::MachineLink) -> Result<Option<String>> {
    let machine = machines::with_token(caller.broker, &call.token)?;
    let found = caller.broker.read(|store| store.entry_at(&machine.chain(), call.position))?;
    let entry = found.and_then(|found| serde_json::from_str::<Entry>(&found.stored.body).ok());
    Ok(entry.and_then(|entry| entry.machine_head).map(|head| head.link))
}
