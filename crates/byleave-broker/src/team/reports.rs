//! Takes in what a machine reports: its requests, and its history.

use super::copies::{self, id_on_server};
use super::{machines, quota};
use crate::caller::Caller;
use crate::locked::MAX_WAITING_FOR_OWNER;
use byleave_core::history::{Entry, Head};
use byleave_core::machine::{Break, Machine};
use byleave_core::text::shorten_end;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call;
use byleave_protocol::machine::{Batch, MAX_COPIES, MAX_ENTRIES, Receipt, Report};
use byleave_store::{Durability, Store};

/// Of one machine. Its record holds them all, so after this many it keeps only the first.
const MAX_BREAKS: usize = 20;

pub(super) fn is_plausible(head: &Head) -> bool {
    head.position < 1 << 53 && head.link.len() <= 64
}

/// All of a report is stored, or none of it.
pub(crate) fn take(
    caller: &Caller<'_>,
    call::TakeReport { token, report }: call::TakeReport,
) -> Result<Receipt> {
    let Report { now, is_first, raised, settled, unknown, history } = report;
    let broker = caller.broker;
    if raised.len().max(settled.len()).max(unknown.len()) > MAX_COPIES
        || history.as_ref().is_some_and(|batch| batch.entries.len() > MAX_ENTRIES)
    {
        let cause = format!("a report can have {MAX_COPIES} requests and {MAX_ENTRIES} entries");
        return Err(Failure::refusal(cause).code(Code::TooLarge));
    }
    let (id, quota) =
        (machines::with_token(broker, &token)?.id, broker.policies.own_settings().quota);
    // The machine may prune what it has been given a receipt for.
    broker.change(Durability::Synced, |store| {
        let mut machine = machines::joined(store.lock_machine(&id)?)?;
        if !raised.is_empty() || history.is_some() {
            quota::check_storage(store, &machine.person, quota)?;
        }
        for request in settled {
            copies::settle(store, &machine, request)?;
        }
        for request in unknown {
            if let Some(copy) = copies::waiting(store, &id_on_server(&machine, &request)?)? {
                copies::abandon(store, copy)?;
            }
        }
        if !raised.is_empty() {
            raised
                .into_iter()
                .try_for_each(|request| copies::add(store, &machine, request, now))?;
            check_waiting(store, &machine)?;
        }
        if let Some(batch) = history.filter(|batch| batch.expected == machine.head) {
            append(store, &mut machine, batch)?;
            store.put_machine(&machine)?;
        }
        receipt(store, machine, is_first)
    })
}

fn check_waiting(store: &Store, machine: &Machine) -> Result<()> {
    if store.count_waiting_on(&machine.id)? > MAX_COPIES as u64
        || store.count_waiting("", &machine.person)?.1 > MAX_WAITING_FOR_OWNER
    {
        return Err(Failure::refusal("too many requests are waiting").code(Code::TooMany));
    }
    Ok(())
}

fn receipt(store: &Store, machine: Machine, is_first: bool) -> Result<Receipt> {
    if !is_first {
        return Ok(Receipt {
            head: machine.head,
            start: 0,
            waiting: Vec::new(),
            breaks: Vec::new(),
        });
    }
    let copies = store.waiting_on(&machine.id)?;
    Ok(Receipt {
        start: store.chain(&machine.chain())?.unwrap_or_default().start.position,
        waiting: copies.iter().map(|copy| Machine::own_id(&copy.id).into()).collect(),
        head: machine.head,
        breaks: machine.breaks,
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
    let is_plausible_link = |(_, link): &(Entry, String)| link.len() <= 64;
    if !is_plausible(&after) || !entries.iter().all(is_plausible_link) {
        return Err(Failure::refusal("that is no place in a chain").code(Code::Invalid));
    }
    machine.head = after;
    for (entry, link) in entries {
        machine.head = Head { position: machine.head.position + 1, link };
        store.log_in_chain(&machine.chain(), &as_stored(machine, entry)?, &machine.person, now)?;
    }
    machine.last_contact_at = now;
    Ok(())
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
        machine_head: Some(machine.head.clone()),
        ..entry
    })
}

pub(crate) fn link_at(caller: &Caller<'_>, call: call::MachineLink) -> Result<Option<String>> {
    let machine = machines::with_token(caller.broker, &call.token)?;
    let found = caller.broker.read(|store| store.entry_at(&machine.chain(), call.position))?;
    let entry = found.and_then(|found| serde_json::from_str::<Entry>(&found.stored.body).ok());
    Ok(entry.and_then(|entry| entry.machine_head).map(|head| head.link))
}
