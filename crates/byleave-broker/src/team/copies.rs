//! A server's copies of the requests that wait on machines.
//!
//! The machine alone settles its request. An answer here is only passed on, and the copy follows what the machine says.

use crate::caller::Caller;
use crate::state::Broker;
use byleave_core::history::{Entry, Event};
use byleave_core::machine::{Machine, RelayedAnswer};
use byleave_core::request::{Answer, Answerer, MAX_WAIT_SECONDS, Request, RequestState};
use byleave_core::seal::Terms;
use byleave_core::text::{shorten, shorten_end};
use byleave_core::user::is_group_name;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::machine::{MAX_LISTED, MAX_RAISED, size_of};
use byleave_store::{Durability, Store};
use jiff::SignedDuration;

const MAX_TEXT: usize = 2000;
const UNHEARD: &str = "Its machine has not said how it ended there.";

/// An id of the machine's own making, which cannot be taken for another machine's once its own is put before it.
pub(super) fn id_on_server(machine: &Machine, id: &str) -> Result<String> {
    if !(1..=64).contains(&id.len()) || !id.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(Failure::refusal("an id has 1 to 64 letters and digits").code(Code::Invalid));
    }
    Ok(machine.id_on_server(id))
}

/// It names nothing of the server's own, and offers no rule to save.
fn as_copy(machine: &Machine, request: Request) -> Result<Request> {
    Ok(Request {
        id: id_on_server(machine, &request.id)?.into(),
        session: id_on_server(machine, &request.session)?.into(),
        launch: None,
        call: Default::default(),
        job: None,
        scope: Vec::new(),
        machine: Some(machine.label()),
        ..request
    })
}

/// `machines_now` is the time by the machine's clock, which may be wrong.
pub(super) fn add(
    store: &Store,
    machine: &Machine,
    (request, terms): (Request, Option<Terms>),
    machines_now: Timestamp,
) -> Result<()> {
    if size_of(&request) > MAX_LISTED || size_of(&(&request, &terms)) > MAX_RAISED {
        return Err(Failure::refusal("a request is too large").code(Code::TooLarge));
    }
    if !request.second_person.iter().all(|group| is_group_name(group)) {
        return Err(Failure::refusal("that is no group's name").code(Code::Invalid));
    }
    let (copy, now) = (as_copy(machine, request)?, store.now()?);
    if store.request(&copy.id)?.is_some() {
        return Ok(());
    }
    let most = SignedDuration::from_secs(MAX_WAIT_SECONDS.into());
    let by_own_clock = |at: Timestamp| now + at.duration_since(machines_now).clamp(-most, most);
    let copy = Request {
        state: RequestState::Waiting,
        created_at: by_own_clock(copy.created_at).min(now),
        expires_at: by_own_clock(copy.expires_at),
        ..copy
    };
    store.add_copy(machine, &copy, terms)
}

/// The machine's word also replaces what the server had to assume while it was silent.
pub(super) fn settle(store: &Store, machine: &Machine, request: Request) -> Result<()> {
    let told = as_copy(machine, request)?;
    let Some(stored) = store.request(&told.id)?.filter(|_| told.state != RequestState::Waiting)
    else {
        return Ok(());
    };
    // No quota is checked for this, so the copy may grow only a little.
    let short = |text: Option<String>| text.map(|text| shorten(&text, MAX_TEXT));
    let has_room = size_of(&told.effects) <= size_of(&stored.effects);
    let copy = Request {
        state: told.state,
        summary: shorten(&told.summary, MAX_TEXT),
        effects: if has_room { told.effects } else { Vec::new() },
        reasons: Vec::new(),
        answered_by: short(told.answered_by),
        message: short(told.message),
        stop: told.stop,
        claim: told.claim,
        claim_reason: short(told.claim_reason),
        settled_at: Some(stored.settled_at.map_or_else(|| store.now(), Ok)?),
        ..stored.clone()
    };
    store.replace_copy(&stored, &copy)
}

fn end_unheard(store: &Store, stored: Request, state: RequestState) -> Result<()> {
    let (message, settled_at) = (Some(UNHEARD.into()), Some(store.now()?));
    // Only the machine can strike its secrets, so nothing of the action stays.
    let (summary, effects, reasons) = (stored.title.clone(), Vec::new(), Vec::new());
    let copy = Request { state, message, settled_at, summary, effects, reasons, ..stored.clone() };
    store.replace_copy(&stored, &copy)
}

/// Its machine will say no more about it.
pub(super) fn abandon(store: &Store, copy: Request) -> Result<()> {
    end_unheard(store, copy, RequestState::Disconnected)
}

pub(super) fn waiting(store: &Store, id: &str) -> Result<Option<Request>> {
    Ok(store.request(id)?.filter(|copy| copy.state == RequestState::Waiting))
}

pub(crate) fn expire(broker: &Broker, copy: &Request) -> Result<()> {
    broker.change(Durability::Lazy, |store| {
        store.lock_machine(copy.machine.as_ref().map_or("", |machine| &machine.id))?;
        waiting(store, &copy.id)?
            .map_or(Ok(()), |copy| end_unheard(store, copy, RequestState::Expired))
    })
}

/// `problem` says why the machine could not use the answer, though its request still waits.
pub(super) fn note_taken(
    store: &Store,
    machine: &Machine,
    request: &str,
    problem: Option<&str>,
) -> Result<()> {
    let id = id_on_server(machine, request)?;
    match (problem, waiting(store, &id)?) {
        (Some(problem), Some(stored)) => {
            let message = Some(format!(
                "{} could not use the answer: {}",
                machine.name,
                shorten_end(problem, 500)
            ));
            store.replace_copy(&stored, &Request { message, answered_by: None, ..stored.clone() })
        }
        _ => store.mark_answer_taken(&id),
    }
}

/// Returns the copy, which goes on waiting until the machine has said which answer came first.
pub(crate) fn answer(caller: &Caller<'_>, known: Request, answer: Answer) -> Result<Request> {
    let (Some(user), Some(machine)) = (&caller.user, &known.machine) else {
        return Err(Failure::refusal("this request waits on another machine")
            .hint("sign in to the tray, and answer it there")
            .code(Code::Forbidden));
    };
    let by = Answerer { name: &user.name, groups: caller.groups_beside(&machine.person) };
    caller.broker.change(Durability::Synced, |store| {
        store.lock_machine(&machine.id)?;
        let stored = store.request(&known.id)?.unwrap_or(known.clone());
        let state = stored.answered(&answer, by, store.now()?)?;
        if let Some(first) = store.answer_to(&stored.id)? {
            let cause = format!(
                "{} has answered already, and that is on its way to {}",
                first.person, machine.name
            );
            return Err(Failure::refusal(cause).code(Code::Settled));
        }
        if state == RequestState::Allowed && store.ask(&stored.id)?.is_none() {
            return Err(machine.withheld());
        }
        let copy =
            Request { answered_by: Some(user.name.clone()), message: None, ..stored.clone() };
        store.replace_copy(&stored, &copy)?;
        // The machine logs the answer too, but this entry does not depend on its word.
        let summary =
            format!("{state} request {} of {} on {}", copy.id, machine.person, machine.name);
        let entry =
            Entry::new(Timestamp::now(), Event::User, None, "answer sent", &user.name, summary);
        store.log(&Entry { seal: Some(copy.seal.clone()), ..entry }, &user.name)?;
        let relayed = RelayedAnswer {
            request: Machine::own_id(&copy.id).into(),
            seal: copy.seal.clone(),
            answer,
            person: user.name.clone(),
            groups: copy
                .second_person
                .iter()
                .filter(|it| by.groups.contains(it))
                .cloned()
                .collect(),
        };
        store.add_answer(&machine.id, &copy.id, &relayed).map(|()| copy)
    })
}
