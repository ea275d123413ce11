//! The sessions that users give each other, and who is told of a request.

use super::users::user_named;
use crate::caller::Caller;
use crate::locked;
use byleave_core::Result;
use byleave_core::history::Event;
use byleave_protocol::call::{Push, Share};
use byleave_store::Durability;

/// Returns who has the session.
pub(crate) fn share(
    caller: &Caller<'_>,
    Share { session, user, is_given }: Share,
) -> Result<Vec<String>> {
    let (broker, session) = (caller.broker, caller.own_session(&session)?);
    caller.require_approver("share a session")?;
    let user = broker.read(|store| user_named(store, &user))?.name;
    if user != session.owner {
        locked::change(broker, &session.id, |locked| {
            let outcome = if is_given { "given" } else { "taken back" };
            locked.sync();
            locked.ledger.log(locked.ledger.entry(Event::User, outcome, caller.name(), &user));
            let session = locked.session().clone();
            locked.write(move |store| store.share(&session, &user, is_given));
            Ok(())
        })?;
    }
    broker.read(|store| store.shares(&session.id))
}

/// Where those who can answer a request want to be told of it.
pub(crate) fn push(caller: &Caller<'_>, Push { request }: Push) -> Result<Option<Vec<String>>> {
    caller.broker.change(Durability::Lazy, |store| {
        let Some(request) = store.request(&request)? else { return Ok(None) };
        let Some(session) = store.session(&request.session)? else { return Ok(None) };
        let mut targets = Vec::new();
        for name in store.shares(&session.id)?.iter().chain([&session.owner]) {
            targets.extend(store.user(name)?.and_then(|user| user.push));
        }
        Ok(store.mark_pushed(&request.id)?.then_some(targets))
    })
}
