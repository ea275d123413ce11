//! Joins a server, leaves it, and says how things stand.

use super::{comparison, deliveries, reports};
use crate::caller::Caller;
use crate::log::report;
use crate::state::Broker;
use crate::state::uplink::{Contact, News};
use byleave_assess::policy::{OrganisationSources, SYSTEM_FILE, is_same_server, read_membership};
use byleave_core::history::{Entry, Event};
use byleave_core::machine::Membership;
use byleave_core::signed_policy::SignedPolicy;
use byleave_core::{Code, Context, Failure, Result, Timestamp};
use byleave_protocol::call::{self, TeamStatus};
use byleave_protocol::machine::{Leave, Register, Registration};
use byleave_protocol::server::Server;
use byleave_store::Durability;
use std::sync::Arc;
use std::time::Duration;

/// How long `status` waits for a broker that has just started to try its server.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
const LAST_REPORT: Duration = Duration::from_secs(20);

/// For a broker that starts.
pub(crate) fn resume(broker: &Arc<Broker>) -> Result<()> {
    match read_membership(&broker.home) {
        Ok(Some(membership)) if !broker.is_shared() => return start(broker, membership),
        Ok(_) => {}
        // Each action is refused for the same reason, and `join` and `leave` need a broker to mend it.
        Err(failure) => report(failure),
    }
    Ok(())
}

fn start(broker: &Arc<Broker>, membership: Membership) -> Result<()> {
    let membership = Arc::new(membership);
    broker.uplink.replace(Some(Arc::clone(&membership)));
    for work in [reports::keep_sending, deliveries::keep_fetching] {
        let (broker, membership) = (Arc::clone(broker), Arc::clone(&membership));
        std::thread::Builder::new()
            .spawn(move || work(&broker, &membership))
            .doing("start a thread")?;
    }
    Ok(())
}

fn log(caller: &Caller<'_>, outcome: &str, url: &str) -> Result<()> {
    let entry = Entry::new(Timestamp::now(), Event::User, None, outcome, &caller.person(), url);
    caller.broker.change(Durability::Synced, |store| store.log(&entry, &caller.broker.owner))
}

/// The server that the machine's administrator has chosen.
fn required_server(broker: &Broker) -> Result<Option<String>> {
    Ok(OrganisationSources::read(&broker.home)?.pinned()?.0)
}

pub(crate) fn join(
    caller: &Caller<'_>,
    call::Join { server, token, name, home, key }: call::Join,
) -> Result<TeamStatus> {
    let broker = caller.broker;
    caller.require_approver("join a server")?;
    if broker.is_shared() {
        return Err(Failure::new(
            "this home uses PostgreSQL, and a joined machine keeps a database of its own",
        )
        .hint("run `byleave broker stop`, then join with `--database sqlite`"));
    }
    let required = required_server(broker)?;
    if let Some(required) = required.as_ref().filter(|it| !is_same_server(it, &server.url)) {
        return Err(Failure::refusal(format!(
            "{SYSTEM_FILE} lets this machine join only {required}"
        )));
    }
    let earlier = broker.uplink.membership();
    let same = earlier.as_ref().filter(|it| is_same_server(&it.server.url, &server.url));
    if let (Some(other), None, None) = (&earlier, same, required) {
        return Err(Failure::refusal(format!("this machine has joined {}", other.server.url))
            .hint("run `byleave leave` first"));
    }
    let (head, now) = (comparison::own_chain(broker)?.head, Timestamp::now());
    let (joined_after, joined_at) =
        same.map_or((head.clone(), now), |it| (it.joined_after.clone(), it.joined_at));
    let previous = same.map(|it| it.token.clone());
    let register = Register { name, home, software: deliveries::software(None), head, previous };
    let Registration { machine, token, policy } = Server::new(&server, &token)?.call(&register)?;
    // Joining again must not be a way to shed a policy, to go back to an older one, or to trust another key unasked.
    let kept = current_policy(broker).filter(|_| same.is_some());
    let mut membership =
        Membership { server, machine, token, joined_after, joined_at, policy: kept };
    let checked =
        policy.as_ref().map(|it| deliveries::check_policy(broker, &membership, it, key.as_ref()));
    let has_chosen_key =
        |chosen: &String| policy.as_ref().is_some_and(|it| it.verify(chosen).is_ok());
    if let Some(chosen) = key.as_ref().filter(|chosen| !has_chosen_key(chosen) && same.is_none()) {
        Server::new(&membership.server, &membership.token)?.call(&Leave {})?;
        return Err(Failure::refusal(format!(
            "the server has no policy that is signed with the key {chosen}"
        )));
    }
    // One that cannot be used is delivered again, and `status` then says why.
    let about = checked.and_then(Result::ok);
    if about.is_some() {
        membership.policy = policy;
    }
    let url = membership.server.url.clone();
    {
        let _file = broker.uplink.lock_file();
        deliveries::store_membership(broker, &membership)?;
        start(broker, membership)?;
    }
    log(caller, "joined a team", &url)?;
    about.iter().try_for_each(|about| deliveries::note_policy(broker, about))?;
    status(broker)?.ok_or_else(|| Failure::new("the machine has left again meanwhile"))
}

fn current_policy(broker: &Broker) -> Option<SignedPolicy> {
    read_membership(&broker.home).ok()??.policy.filter(|policy| policy.verify(&policy.key).is_ok())
}

pub(crate) fn leave(caller: &Caller<'_>, call::Leave { is_forced }: call::Leave) -> Result<()> {
    let broker = caller.broker;
    caller.require_approver("leave a server")?;
    if let Some(required) = required_server(broker)? {
        return Err(Failure::refusal(format!(
            "{SYSTEM_FILE} keeps this machine joined to {required}"
        ))
        .hint("only the machine's administrator can change that"));
    }
    let file = broker.home.membership();
    if let Some(membership) = broker.uplink.membership() {
        match say_goodbye(broker, &membership) {
            Err(failure) if !is_forced && failure.code != Code::Unauthorized => {
                return Err(failure
                    .hint("it is still joined; try again later, or leave anyway with --force"));
            }
            _ => log(caller, "left a team", &membership.server.url)?,
        }
    } else if !file.exists() {
        return Err(Failure::new("this machine has joined no server"));
    }
    let _file = broker.uplink.lock_file();
    broker.uplink.replace(None);
    std::fs::remove_file(&file).doing(format_args!("remove {}", file.display()))
}

/// Gives the server the rest of the history, and tells it that the machine leaves.
fn say_goodbye(broker: &Broker, membership: &Membership) -> Result<()> {
    let server = Server::new(&membership.server, &membership.token)?;
    comparison::first_report(&server)?;
    let last = comparison::own_chain(broker)?.head.position;
    let has_all = |contact: &Contact| contact.sent_until >= Some(last);
    broker.uplink.note(News::Requests);
    let contact = broker.uplink.wait_until(LAST_REPORT, has_all)?;
    if !has_all(&contact) {
        let cause = contact.problem().map_or("it is still being sent", |problem| &problem.cause);
        return Err(Failure::new(format!(
            "the server does not have all of the history yet: {cause}"
        )));
    }
    server.call(&Leave {})
}

pub(crate) fn show(caller: &Caller<'_>, _: call::ShowTeam) -> Result<Option<TeamStatus>> {
    status(caller.broker)
}

fn status(broker: &Broker) -> Result<Option<TeamStatus>> {
    let Some(membership) = broker.uplink.membership() else { return Ok(None) };
    let has_tried = |contact: &Contact| contact.sent_until.is_some() || contact.problem().is_some();
    let contact = broker.uplink.wait_until(FIRST_CONTACT, has_tried)?;
    let last = comparison::own_chain(broker)?.head.position;
    Ok(Some(TeamStatus {
        server: membership.server.clone(),
        machine: membership.machine.clone(),
        key: current_policy(broker).map(|policy| policy.key),
        last_contact_at: contact.last_at,
        problem: contact.problem().cloned(),
        unsent: contact.sent_until.map(|sent| last.saturating_sub(sent)),
        policy_problem: contact.policy_problem,
    }))
}
