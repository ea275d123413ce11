//! The machines that have joined this server: how they come and go, and what they fetch.

use super::copies;
use super::devices::refuse_device;
use crate::caller::Caller;
use crate::state::Broker;
use byleave_core::event::Topic;
use byleave_core::history::{Entry, Event};
use byleave_core::label::MachineLabel;
use byleave_core::machine::{Machine, MachineState, Software};
use byleave_core::page::{Page, items};
use byleave_core::text::{digest, escape, one_line, shorten_end};
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::{random_id, token_secret};
use byleave_protocol::call;
use byleave_protocol::machine::{Delivery, MAX_COPIES, Poll, Register, Registration};
use byleave_store::{Durability, Store};

/// Of one user: those that are joined now, and all that ever were.
const MAX_JOINED: usize = 100;
const MAX_EVER: u32 = 10_000;
const MAX_NAME: usize = 60;
const MAX_PATH: usize = 4096;
/// Noting each contact would be a write for each call.
const CONTACT_PRECISION: jiff::SignedDuration = jiff::SignedDuration::from_secs(25);

/// Fails unless the machine is joined now.
pub(super) fn joined(machine: Option<Machine>) -> Result<Machine> {
    let cause = match machine {
        Some(machine) if machine.state == MachineState::Joined => return Ok(machine),
        Some(machine) if machine.state == MachineState::Revoked => "this machine has been revoked",
        _ => "the server does not know this machine",
    };
    Err(Failure::refusal(cause).hint("run `byleave join` again").code(Code::Unauthorized))
}

pub(super) fn with_token(broker: &Broker, token: &str) -> Result<Machine> {
    joined(broker.read(|store| store.machine_with_token(&digest(token)))?)
}

pub(crate) fn identify(caller: &Caller<'_>, call: call::IdentifyMachine) -> Result<MachineLabel> {
    with_token(caller.broker, &call.token).map(|machine| machine.label())
}

/// It goes into the history of the machine's person.
pub(super) fn log(
    store: &Store,
    machine: &Machine,
    outcome: &str,
    by: &str,
    more: &str,
) -> Result<()> {
    let summary = format!("{} ({}){more}", machine.name, machine.id);
    let entry = Entry::new(Timestamp::now(), Event::User, None, outcome, by, summary);
    store.log(&Entry { machine: Some(machine.label()), ..entry }, &machine.person)
}

/// What a machine says of itself is kept short, since an admin's list shows it.
fn shortened(Software { version, policy_version, policy_problem }: Software) -> Software {
    let policy_problem = policy_problem.map(|problem| shorten_end(&problem, 500));
    Software { version: shorten_end(&version, MAX_NAME), policy_version, policy_problem }
}

pub(crate) fn register(
    caller: &Caller<'_>,
    call::RegisterMachine { register }: call::RegisterMachine,
) -> Result<Registration> {
    let Register { name, home, software, head, previous } = register;
    caller.require(Role::Approver, "join a machine")?;
    refuse_device(caller, "join a machine")?;
    let (person, name) = (caller.name(), shorten_end(&escape(&one_line(&name)), MAX_NAME));
    if name.is_empty() || home.as_os_str().len() > MAX_PATH || !head.is_plausible() {
        return Err(
            Failure::refusal("a machine needs a name, a home and a head").code(Code::Invalid)
        );
    }
    let token = token_secret()?;
    caller.broker.change(Durability::Synced, |store| {
        store.lock_name("users")?;
        super::users::user_named(store, person)?;
        let earlier = previous.map(|token| store.machine_with_token(&digest(token))).transpose()?;
        let earlier = earlier.flatten().filter(|machine| machine.person == person);
        let earlier =
            earlier.map(|it| end(store, &it.id, MachineState::Left, person)).transpose()?;
        check_room(store, person)?;
        let (head, breaks) = earlier.map_or((head, Vec::new()), |it| (it.head, it.breaks));
        let now = store.now()?;
        let machine = Machine {
            id: random_id(8)?,
            name,
            person: person.into(),
            home,
            state: MachineState::Joined,
            joined_at: now,
            last_contact_at: now,
            software: shortened(software),
            head,
            breaks,
            part: 1,
        };
        store.add_machine(&machine, &digest(&token))?;
        store.begin_chain(&machine.chain(), person, machine.head.position)?;
        log(store, &machine, "machine joined", person, "")?;
        let policy = store.policy()?.map(|policy| policy.signed);
        Ok(Registration { machine: machine.label(), token, policy })
    })
}

fn check_room(store: &Store, person: &str) -> Result<()> {
    let all = items(store.machines(Some(person), 0, MAX_EVER)?);
    let joined = all.iter().filter(|machine| machine.state == MachineState::Joined).count();
    if joined < MAX_JOINED && all.len() < MAX_EVER as usize {
        return Ok(());
    }
    Err(Failure::refusal(format!(
        "a user can have {MAX_JOINED} machines at once, and {MAX_EVER} in all"
    ))
    .hint("revoke those that are no longer used")
    .code(Code::TooMany))
}

/// Its history stays. Does nothing to a machine that has left or been revoked already.
pub(super) fn end(store: &Store, id: &str, state: MachineState, by: &str) -> Result<Machine> {
    let mut machine = store.lock_machine(id)?.ok_or_else(|| not_found(id))?;
    if machine.state == MachineState::Joined {
        machine.state = state;
        store.put_machine(&machine)?;
        store.note(Topic::Machine, id, "", state.name());
        for copy in store.waiting_on(id)? {
            copies::abandon(store, copy)?;
        }
        log(store, &machine, &format!("machine {state}"), by, "")?;
    }
    Ok(machine)
}

fn not_found(id: &str) -> Failure {
    Failure::not_found("machine", id, "team machines")
        .hint("give its ID, which `byleave team machines` lists")
}

pub(crate) fn leave(caller: &Caller<'_>, call: call::MachineLeaves) -> Result<()> {
    let Machine { id, person, .. } = with_token(caller.broker, &call.token)?;
    caller
        .broker
        .change(Durability::Synced, |store| end(store, &id, MachineState::Left, &person).map(drop))
}

pub(crate) fn revoke(caller: &Caller<'_>, call: call::RevokeMachine) -> Result<Machine> {
    let id = call.id.to_ascii_lowercase();
    caller.require_approver("revoke a machine")?;
    let machine = caller.broker.read(|store| store.machine(&id))?;
    machine
        .filter(|it| it.person == caller.name() || caller.is_auditor())
        .ok_or_else(|| not_found(&id))?;
    caller.broker.change(Durability::Synced, |store| {
        end(store, &id, MachineState::Revoked, &caller.person())
    })
}

pub(crate) fn list(caller: &Caller<'_>, call: call::Machines) -> Result<Page<Machine>> {
    let owner = (!caller.is_auditor()).then(|| caller.name());
    caller.broker.read(|store| store.machines(owner, call.after, call.limit))
}

pub(crate) fn poll(
    caller: &Caller<'_>,
    call::TakePoll { token, poll }: call::TakePoll,
) -> Result<Delivery> {
    let Poll { software, seen_policy, taken, .. } = poll;
    let (broker, software) = (caller.broker, shortened(software));
    let machine = with_token(broker, &token)?;
    let is_news = !taken.is_empty()
        || software != machine.software
        || Timestamp::now().duration_since(machine.last_contact_at) > CONTACT_PRECISION;
    if is_news {
        broker.change(Durability::Lazy, |store| {
            let machine = joined(store.lock_machine(&machine.id)?)?;
            for (request, problem) in taken.iter().take(MAX_COPIES) {
                copies::note_taken(store, &machine, request, problem.as_deref())?;
            }
            store.put_machine(&Machine { software, last_contact_at: Timestamp::now(), ..machine })
        })?;
    }
    broker.read(|store| {
        let policy = store.policy_other_than(seen_policy)?.map(|it| (it.version, it.signed));
        Ok(Delivery { answers: store.answers_for(&machine.id)?, policy })
    })
}
