//! Takes what the server delivers. That is all that it can do to this machine: answer a request that waits here, and
//! hand over a policy that an admin has signed.

use super::retry;
use crate::gate::answers::end_if_asker_left;
use crate::locked;
use crate::state::Broker;
use byleave_assess::policy::{OrganisationSources, describe_published, read_membership};
use byleave_core::history::{Entry, Event};
use byleave_core::ledger::AnswerRequest;
use byleave_core::machine::{Membership, RelayedAnswer, Software};
use byleave_core::organisation::Organisation;
use byleave_core::request::{Answer, AnswerError, Answerer};
use byleave_core::signed_policy::SignedPolicy;
use byleave_core::text::shorten_end;
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_host::home;
use byleave_protocol::machine::Poll;
use byleave_protocol::server::Server;
use byleave_store::{Durability, Store};
use std::time::Duration;

/// A server that never holds a poll must not keep this machine busy.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) fn software(membership: Option<&Membership>) -> Software {
    let policy = membership.and_then(|it| it.policy.as_ref());
    let about = policy.and_then(|policy| describe_published(&policy.text, "").ok());
    Software {
        version: env!("CARGO_PKG_VERSION").into(),
        policy_version: about.and_then(|about| about.version),
        policy_problem: None,
    }
}

pub(super) fn keep_fetching(broker: &Broker, membership: &Membership) {
    let mut poll = Poll { software: software(Some(membership)), ..Poll::default() };
    let mut server = None;
    let round = || {
        let connected =
            server.take().map_or_else(|| Server::new(&membership.server, &membership.token), Ok)?;
        // After a failure the next call does not wait, so that `status` soon knows that the server is back.
        let delivery = connected.call(&poll).inspect_err(|_| poll.waits = false)?;
        server = Some(connected);
        if !broker.uplink.is_current(membership) {
            return Ok(());
        }
        let take = |relayed: RelayedAnswer| {
            (
                relayed.request.clone(),
                take_answer(broker, membership, relayed).err().map(|it| it.cause),
            )
        };
        let was_quiet = poll.waits && delivery.answers.is_empty();
        poll.taken = delivery.answers.into_iter().map(take).collect();
        poll.waits = true;
        match delivery.policy {
            Some((version, policy)) => {
                poll.seen_policy = Some(version);
                match take_policy(broker, membership, policy) {
                    Ok(taken) => poll.software = software(Some(&taken)),
                    Err(failure) => {
                        poll.software.policy_problem =
                            Some(format!("version {version} is not used: {}", failure.cause))
                    }
                }
                let problem = poll.software.policy_problem.clone();
                broker.uplink.update(membership, |contact| contact.policy_problem = problem);
            }
            // Whatever stood in its way may have been mended since.
            None if was_quiet && poll.software.policy_problem.is_some() => poll.seen_policy = None,
            None => {}
        }
        std::thread::sleep(PAUSE);
        Ok(())
    };
    retry::forever(broker, membership, |contact| &mut contact.poll_problem, round);
}

/// Fails only if the request goes on waiting. If another answer came first, the next report says so.
fn take_answer(broker: &Broker, membership: &Membership, relayed: RelayedAnswer) -> Result<()> {
    let RelayedAnswer { request, seal, answer, person, groups } = relayed;
    let Some(known) = broker.read(|store| store.request(&request))? else { return Ok(()) };
    if known.seal != seal || broker.session(&known.session)?.owner != broker.owner {
        return Err(AnswerError::WrongSeal.into());
    }
    let answer = match answer {
        Answer::Allow { seal, .. } => Answer::Allow { seal, save: None },
        Answer::Reject { message, stop } => Answer::Reject {
            message: message.map(|message| shorten_end(&message, 64 * 1024)),
            stop,
        },
    };
    let is_owner = person == membership.machine.person;
    let by = Answerer { name: &person, groups: if is_owner { &[] } else { &groups } };
    // Nobody but this machine's person is shown a request that needs no second one.
    if !is_owner && known.second_person.is_empty() {
        return Err(Failure::new(format!("{person} is not who has joined this machine")));
    }
    end_if_asker_left(broker, &known)?;
    let answered = locked::change(broker, &known.session, |locked| {
        locked.sync();
        locked.apply(AnswerRequest { request, answer: &answer, by })
    })?;
    match answered {
        Ok(_) | Err(AnswerError::Settled(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Fails unless the policy may take the place of the one that the membership has. `chosen_key` is one that a person has
/// named.
pub(super) fn check_policy(
    broker: &Broker,
    membership: &Membership,
    new: &SignedPolicy,
    chosen_key: Option<&String>,
) -> Result<Organisation> {
    let (_, pinned) = OrganisationSources::read(&broker.home)?.pinned()?;
    let current = membership.policy.as_ref();
    new.verify(
        pinned.as_ref().or(chosen_key).or(current.map(|current| &current.key)).unwrap_or(&new.key),
    )?;
    let about = describe_published(&new.text, &membership.server.url)?;
    let current_version = software(Some(membership)).policy_version;
    if about.version <= current_version {
        let version = current_version.unwrap_or_default();
        return Err(Failure::new(format!(
            "this machine has version {version}, and a version has to rise"
        )));
    }
    Ok(about)
}

pub(super) fn store_membership(broker: &Broker, membership: &Membership) -> Result<()> {
    let text = serde_json::to_string(membership).doing("encode the membership")?;
    home::write_private(&broker.home.membership(), &text)
}

/// Returns the membership as it then is.
fn take_policy(broker: &Broker, joined: &Membership, policy: SignedPolicy) -> Result<Membership> {
    let _file = broker.uplink.lock_file();
    let stored = read_membership(&broker.home)?.filter(|stored| stored.token == joined.token);
    let mut membership = stored.ok_or_else(|| Failure::new("this machine has left the team"))?;
    if membership.policy.as_ref() == Some(&policy) {
        return Ok(membership);
    }
    let about = check_policy(broker, &membership, &policy, None)?;
    membership.policy = Some(policy);
    store_membership(broker, &membership)?;
    note_policy(broker, &about)?;
    Ok(membership)
}

/// Logs a new policy, and tightens the open sessions that it no longer allows as they are.
pub(super) fn note_policy(broker: &Broker, about: &Organisation) -> Result<()> {
    let entry =
        Entry::new(Timestamp::now(), Event::Rule, None, "received", "byleave", about.title());
    broker.change(Durability::Synced, |store| store.log(&entry, &broker.owner))?;
    for session in broker.read(Store::open_sessions)? {
        locked::change(broker, &session.id, |locked| locked.enforce_limits_on_mode())?;
    }
    Ok(())
}
