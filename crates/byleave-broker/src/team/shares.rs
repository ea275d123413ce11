//! The sessions that users give each other, and who is told of a request.

use super::users::user_named;
use crate::caller::Caller;
use crate::locked;
use crate::sessions::find;
use byleave_core::Result;
use byleave_core::history::Event;
use byleave_protocol::call::{Push, Share};
use byleave_store::Durability;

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
    Push { request, only_to }: Push,
) -> Result<Option<Vec<String>>> {
    caller.broker.change(Durability::Lazy, |store| {
        let Some(request) = store.request(&request)? else { return Ok(None) };
        let Some(session) = store.session(&request.session)? else { return Ok(None) };
        let mut targets = Vec::new();
        let mut names = store.shares(&session.id)?;
        names.push(session.owner);
        for name in names.iter().filter(|name| only_to.as_ref().is_none_or(|only| only == *name)) {
            targets.extend(store.user(name)?.and_then(|user| user.push));
        }
        Ok(store.mark_pushed(&request.id)?.then_some(targets))
    })
}
