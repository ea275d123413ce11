//! Locks a session, stores what was done to it, and then brings memory into line.

use super::inputs::LiveInputs;
use super::session::{Extras, LockedSession};
use crate::lock::lock;
use crate::log::report;
use crate::state::Broker;
use crate::state::slots::{Cached, Slot};
use byleave_core::grant::GrantState;
use byleave_core::id::SessionId;
use byleave_core::ledger::{CatchUp, Ending, Ledger, Memory, Record};
use byleave_core::request::Request;
use byleave_core::rule::{Lifetime, SavedRule};
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::home::{self, Home};
use byleave_host::id::random_id;
use byleave_store::{Durability, Reader, Store, Transaction};
use std::sync::Arc;
use std::time::Instant;

/// Makes all of a change to a session, or none of it.
pub(crate) fn change<T>(
    broker: &Broker,
    id: &SessionId,
    change: impl FnOnce(&mut LockedSession<'_>) -> Result<T>,
) -> Result<T> {
    with_slot(broker, id, |slot| {
        flush_endings(broker, id, slot)?;
        transact(broker, slot, Target::Stored(id), change)
    })
}

/// As [`change`], for a session that is stored with this change. Fails as settled if another has taken its name.
pub(crate) fn create<T>(
    broker: &Broker,
    session: Session,
    change: impl FnOnce(&mut LockedSession<'_>) -> Result<T>,
) -> Result<T> {
    with_slot(broker, &session.id.clone(), |slot| {
        transact(broker, slot, Target::New(session.into()), change)
    })
}

/// If this cannot be stored now, it is before anything else in its session, so what has ended never leads to a run.
pub(crate) fn end(broker: &Broker, id: &SessionId, ending: Ending) -> Result<()> {
    let flushed = with_slot(broker, id, |slot| {
        if slot.pending_endings.back() != Some(&ending) {
            slot.pending_endings.push_back(ending);
        }
        flush_endings(broker, id, slot)
    });
    if flushed.is_err() {
        broker.watchers.wake_all();
        broker.chores.catch_up_later(id.clone());
    }
    flushed
}

fn with_slot<T>(broker: &Broker, id: &SessionId, act: impl FnOnce(&mut Slot) -> T) -> T {
    for ticket in broker.slots.sweep() {
        broker.tickets.end(&ticket, GrantState::Void);
    }
    let slot = broker.slots.get(id);
    let mut slot = lock(&slot);
    let result = act(&mut slot);
    slot.last_used = Some(Instant::now());
    result
}

fn flush_endings(broker: &Broker, id: &SessionId, slot: &mut Slot) -> Result<()> {
    while let Some(ending) = slot.pending_endings.front().cloned() {
        match transact(broker, slot, Target::Stored(id), |locked| locked.apply(ending)) {
            Ok(()) => {}
            Err(failure) if failure.code == Code::Unavailable => return Err(failure),
            // Trying again would not help. So that it lets nothing run, all local grants and requests are forgotten.
            Err(failure) => {
                report(failure);
                for grant in std::mem::take(&mut slot.memory).grants {
                    broker.tickets.end(&grant.ticket, GrantState::Void);
                }
            }
        }
        slot.pending_endings.pop_front();
    }
    Ok(())
}

enum Target<'a> {
    Stored(&'a SessionId),
    New(Box<Session>),
}

fn transact<T>(
    broker: &Broker,
    slot: &mut Slot,
    target: Target<'_>,
    change: impl FnOnce(&mut LockedSession<'_>) -> Result<T>,
) -> Result<T> {
    let transaction = broker.database.begin()?;
    let is_new = matches!(target, Target::New(_));
    let (session, may_have_rows) = match (target, &slot.cached) {
        (Target::New(session), _) => (*session, false),
        (Target::Stored(_), Some(cached)) => (cached.session.clone(), cached.may_have_rows),
        (Target::Stored(id), None) => {
            let stored = transaction.lock_session(id)?;
            (stored.ok_or_else(|| Failure::not_found("session", id, "sessions"))?, true)
        }
    };
    let settled = settled_elsewhere(broker, &transaction, &session.id, &slot.memory)?;
    let before = (session.mode, session.provenance);

    let inputs = LiveInputs::new(broker, &transaction);
    let ledger = Ledger::new(session, slot.memory.clone(), &inputs, transaction.now()?);
    let mut locked =
        LockedSession { ledger, inputs: &inputs, may_have_rows, extras: Extras::default() };
    locked.apply(CatchUp { settled })?;
    let value = change(&mut locked)?;
    let LockedSession { ledger, may_have_rows, mut extras, .. } = locked;
    let (mut records, session, memory) = ledger.finish();

    let ended_scopes = ended_scopes(&inputs, &session.id, &records)?;
    // After a loss of power, a scope, a mode or a provenance that came back would allow more.
    if !ended_scopes.is_empty() || before != (session.mode, session.provenance) {
        extras.durability = Durability::Synced;
    }
    for rule in ended_scopes {
        extras.writes.push(Box::new(move |store| store.remove_rule(&rule)));
    }
    if is_new {
        records.retain(|record| !matches!(record, Record::Session(_)));
    }
    let records: Arc<[Record]> = records.into();
    drop(inputs);

    let mut events = Vec::new();
    if is_new || !extras.writes.is_empty() || records.iter().any(Record::is_stored) {
        let (records, writes) = (Arc::clone(&records), extras.writes);
        let (new, owner) = (is_new.then(|| session.clone()), session.owner.clone());
        let write = move |store: &Store| {
            if let Some(new) = &new {
                store.add_session(new, Timestamp::now())?;
            }
            records.iter().try_for_each(|record| store.record(record, &owner))?;
            writes.iter().try_for_each(|write| write(store))
        };
        // If the commit fails, it is not certain what the store has.
        slot.cached = None;
        events = transaction.commit(extras.durability, Box::new(write))?;
        broker.note_change();
    } else {
        drop(transaction);
    }

    slot.memory = memory;
    for record in records.iter() {
        follow(broker, &session, record);
    }
    for act in extras.after_commit {
        act(broker);
    }
    broker.publish(&events);
    if !broker.is_shared() {
        let may_have_rows = may_have_rows || records.iter().any(adds_row);
        slot.cached = Some(Cached { session, may_have_rows });
    }
    Ok(value)
}

fn adds_row(record: &Record) -> bool {
    matches!(record, Record::Requested(..) | Record::Granted(_)) && record.is_stored()
}

/// The requests in memory that another broker has settled.
fn settled_elsewhere(
    broker: &Broker,
    transaction: &Transaction<'_>,
    session: &SessionId,
    memory: &Memory,
) -> Result<Vec<Request>> {
    if !broker.is_shared() || memory.asked.is_empty() {
        return Ok(Vec::new());
    }
    transaction.read(|store| {
        let waiting = store.waiting_in(session)?;
        let settled = memory.asked.iter().filter(|asked| !waiting.contains(&asked.request));
        settled.filter_map(|asked| store.request(&asked.request).transpose()).collect()
    })
}

/// The saved rules whose turn or session ends with these records.
fn ended_scopes(
    inputs: &LiveInputs<'_>,
    session: &SessionId,
    records: &[Record],
) -> Result<Vec<SavedRule>> {
    if !records.iter().any(|record| matches!(record, Record::TurnEnded(_) | Record::SessionEnded)) {
        return Ok(Vec::new());
    }
    let ends = |record: &Record, rule: &SavedRule| match record {
        Record::TurnEnded(turn) => rule.lifetime == Lifetime::Turn && rule.turn == *turn,
        Record::SessionEnded => rule.lifetime != Lifetime::Always,
        _ => false,
    };
    let saved = inputs.saved_rules()?;
    let own = saved.iter().map(|(rule, _)| rule).filter(|rule| rule.session == *session);
    Ok(own.filter(|rule| records.iter().any(|record| ends(record, rule))).cloned().collect())
}

/// Does what follows from a record that has been committed.
fn follow(broker: &Broker, session: &Session, record: &Record) {
    match record {
        Record::Granted(grant) if grant.ask.is_local() => broker.tickets.add(grant, session),
        Record::GrantEnded(grant, state) if grant.ask.is_local() => {
            broker.tickets.end(&grant.ticket, *state)
        }
        Record::SessionEnded => release_session(&broker.home, session),
        _ => {}
    }
}

/// Frees what a session that has ended had on this machine: its supervisor and its `/tmp`.
pub(crate) fn release_session(home: &Home, session: &Session) {
    byleave_protocol::supervisor::retire(home, session);
    let scratch = home::scratch_root().join(&session.id);
    if session.ephemeral || !scratch.exists() || home::make_private(&home::scratch_root()).is_err()
    {
        return;
    }
    // Renamed first, so that a resumed session does not lose its new files.
    let Ok(doomed) = random_id(6).map(|suffix| scratch.with_extension(suffix)) else { return };
    if std::fs::rename(scratch, &doomed).is_ok() {
        let _ = std::thread::Builder::new().spawn(|| std::fs::remove_dir_all(doomed));
    }
}
