//! Takes in what a machine reports of its requests.

use super::copies::{self, id_on_server};
use super::machines;
use crate::caller::Caller;
use crate::locked::MAX_WAITING_FOR_OWNER;
use crate::quota;
use byleave_core::machine::Machine;
use byleave_core::request::Request;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;
use byleave_protocol::machine::{MAX_COPIES, Receipt, Report};
use byleave_store::{Durability, Store};

pub(crate) fn take(
    caller: &Caller<'_>,
    call::TakeRequests { token, report }: call::TakeRequests,
) -> Result<Receipt> {
    let Report { now, is_first, raised, settled, unknown, .. } = report;
    let broker = caller.broker;
    if raised.len().max(settled.len()).max(unknown.len()) > MAX_COPIES {
        return Err(Failure::refusal(format!("a report can have {MAX_COPIES} requests"))
            .code(Code::TooLarge));
    }
    let machine = machines::with_token(broker, &token)?;
    // What has ended is stored even if what is new is refused.
    if !settled.is_empty() || !unknown.is_empty() {
        broker.change(Durability::Lazy, |store| {
            machines::joined(store.lock_machine(&machine.id)?)?;
            settled.into_iter().try_for_each(|request| copies::settle(store, &machine, request))?;
            for request in unknown {
                if let Some(copy) = copies::waiting(store, &id_on_server(&machine, &request)?)? {
                    copies::abandon(store, copy)?;
                }
            }
            Ok(())
        })?;
    }
    let mut refused = Vec::new();
    if !raised.is_empty() {
        let quota = broker.policies.own_settings().quota;
        refused = broker.change(Durability::Lazy, |store| {
            machines::joined(store.lock_machine(&machine.id)?)?;
            quota::check_storage(&store.stored_bytes(&[&machine.person])?, &machine.person, quota)?;
            let mut refused = Vec::new();
            for (request, terms) in raised {
                match no_room_for(store, &machine, &request)? {
                    Some(why) => refused.push((request.id, why)),
                    None => copies::add(store, &machine, (request, terms), now)?,
                }
            }
            check_waiting(store, &machine).map(|()| refused)
        })?;
    }
    if !is_first {
        return Ok(Receipt { head: machine.head, refused, ..Receipt::default() });
    }
    broker.read(|store| {
        let copies = store.waiting_on(&machine.id)?;
        Ok(Receipt {
            start: store.chain(&machine.chain())?.unwrap_or_default().start.position,
            waiting: copies.iter().map(|copy| Machine::own_id(&copy.id).into()).collect(),
            head: machine.head,
            breaks: machine.breaks,
            refused,
        })
    })
}

fn no_room_for(store: &Store, machine: &Machine, request: &Request) -> Result<Option<String>> {
    // A report whose receipt was lost brings the same requests again.
    if request.second_person.is_empty()
        || copies::waiting(store, &id_on_server(machine, &request.id)?)?.is_some()
    {
        return Ok(None);
    }
    Ok(quota::no_room_for_others(store.count_waiting_for_others(&machine.person)?))
}

fn check_waiting(store: &Store, machine: &Machine) -> Result<()> {
    if store.count_waiting_on(&machine.id)? > MAX_COPIES as u64
        || store.count_waiting("", &machine.person)?.1 > MAX_WAITING_FOR_OWNER
    {
        return Err(Failure::refusal("too many requests are waiting").code(Code::TooMany));
    }
    Ok(())
}
