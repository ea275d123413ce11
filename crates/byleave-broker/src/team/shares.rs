//! The sessions that users give each other, and who is told of a request.

use super::users::user_named;
use crate::caller::Caller;
use crate::locked;
use crate::sessions::find;
use byleave_core::Result;
use byleave_core::history::Event;
use byleave_core::user::{Role, User};
use byleave_protocol::call::{Push, Share};
use byleave_store::{Durability, Store};
use std::collections::BTreeSet;

/// Returns who has the session.
pub(crate) fn share(
    caller: &Caller<'_>,
    Share { session, user, is_given }: Share,
) -> Result<Vec<String>> {
    let (broker, session) = (caller.broker, caller.own_session(&find::seen(caller, &session)?.id)?);
    caller.require_approver("share a session")?;
    let user = broker.read(|store| user_named(store, &user))?.name;
    if user != session.owner {
        locked::change(broker, &session.id, |locked| {
            let outcome = if is_given { "given" } else { "taken back" };
            locked.sync();
            locked.ledger.log(locked.ledger.entry(Event::User, outcome, &caller.person(), &user));
            let session = locked.session().clone();
            locked.write(move |store| {
                if is_given {
                    store.mark_unpushed(&session.id)?;
                }
                store.share(&session, &user, is_given)
            });
            Ok(())
        })?;
    }
    broker.read(|store| store.shares(&session.id))
}

/// Where those who can answer a request want to be told of it.
pub(crate) fn push(
    caller: &Caller<'_>,
    Push { request, only_to, has_own_targets }: Push,
) -> Result<Option<Vec<String>>> {
    let mut users = caller.broker.read(|store| who_can_answer(store, &request))?;
    users.retain(|user| only_to.as_ref().is_none_or(|only| *only == user.name));
    let targets = BTreeSet::from_iter(users.into_iter().filter_map(|user| user.push));
    // An instance with nobody to tell must not take the request from one that has.
    if targets.is_empty() && !has_own_targets {
        return Ok(None);
    }
    let is_first = caller.broker.change(Durability::Lazy, |store| store.mark_pushed(&request))?;
    Ok(is_first.then(|| targets.into_iter().collect()))
}

fn who_can_answer(store: &Store, request: &str) -> Result<Vec<User>> {
    let Some(request) = store.request(request)? else { return Ok(Vec::new()) };
    let mut names = store.shares(&request.session)?;
    names.extend(store.session(&request.session)?.map(|session| session.owner));
    names.extend(request.machine.map(|machine| machine.person));
    let mut users = match request.second_person.first() {
        Some(group) => store.members_of(group)?,
        None => Vec::new(),
    };
    users.retain(|user| user.role.includes(Role::Approver));
    for name in names {
        users.extend(store.user(&name)?);
    }
    Ok(users)
}
