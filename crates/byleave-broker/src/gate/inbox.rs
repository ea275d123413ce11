//! Shows requests. Looking changes nothing.

use crate::caller::Caller;
use crate::sessions::standing;
use crate::state::watchers::Subscription;
use byleave_core::Result;
use byleave_core::page::{Query, items};
use byleave_core::request::{Request, RequestState};
use byleave_core::seal::Terms;
use byleave_core::session::Session;
use byleave_protocol::call::{self, Inbox};
use byleave_store::Store;

const MAX_LISTED: u32 = 20_000;

pub(crate) fn watch(
    caller: &Caller<'_>,
    call::Watch { seen, requests_only }: call::Watch,
) -> Result<Inbox> {
    let subscription = if requests_only { Subscription::Requests } else { Subscription::Inbox };
    caller.wait_for(subscription, None, |_| {
        let editions = caller.broker.watchers.editions();
        let edition = if requests_only { editions.requests } else { editions.inbox };
        if seen == Some(edition) {
            return Ok(None);
        }
        caller.broker.read(|store| {
            let waiting = items(store.page(None, &Query::open(MAX_LISTED))?);
            let rest = if requests_only { Inbox::default() } else { all_but_waiting(store)? };
            Ok(Some(Inbox { edition, waiting, ..rest }))
        })
    })
}

fn all_but_waiting(store: &Store) -> Result<Inbox> {
    let settled = items(store.page(None, &Query { open: Some(false), ..Query::newest(30) })?);
    let mut sessions = items(store.page(None, &Query { open: Some(true), ..Query::newest(1000) })?);
    sessions.reverse();
    let state = |session: &Session| Ok((session.id.clone(), standing::of(store, session)?.state));
    let states = sessions.iter().map(state).collect::<Result<_>>()?;
    Ok(Inbox { settled, sessions, states, jobs: store.open_jobs(None)?, ..Inbox::default() })
}

pub(crate) fn show(
    caller: &Caller<'_>,
    call::Show { request }: call::Show,
) -> Result<(Request, Option<Terms>)> {
    // In this order, so that a request that reads as waiting has its terms.
    let terms = caller.broker.terms_of(&caller.seen_request(&request)?)?;
    let request = caller.seen_request(&request)?;
    let terms = terms.filter(|_| request.state == RequestState::Waiting);
    Ok((request, terms))
}
