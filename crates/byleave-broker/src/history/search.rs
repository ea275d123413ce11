//! Searches the history.

use super::index;
use crate::caller::Caller;
use crate::sessions::find;
use byleave_core::history::{Activity, ActivityDetails, Entry, Search};
use byleave_core::page::{Page, Query, items};
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;
use std::collections::HashMap;

/// Activities in one query, for which a decision may have to wait.
const PAGE: u32 = 1000;

/// The search with its session's id, where it has a name. One that was pruned is still known by its id.
fn with_session_id(caller: &Caller<'_>, mut search: Search) -> Result<Search> {
    if let Some(given) = &mut search.session {
        match find::seen(caller, given) {
            Ok(session) => *given = session.id.into(),
            Err(failure) if failure.code != Code::NotFound => return Err(failure),
            Err(failure) => {
                let of_it = Query { session: Some(given.clone()), ..Query::newest(1) };
                if entries(caller, &of_it)?.is_empty() {
                    return Err(failure);
                }
            }
        }
    }
    Ok(search)
}

/// The newest first.
pub(crate) fn activities(
    caller: &Caller<'_>,
    call::Activities { search, mut after, limit }: call::Activities,
) -> Result<Vec<Activity>> {
    let search = with_session_id(caller, search)?;
    index::before_reading(caller.broker)?;
    let mut found = Vec::new();
    loop {
        let wanted = PAGE.min(limit - found.len() as u32);
        let page =
            caller.broker.read(|store| store.search(caller.viewer(), &search, after, wanted))?;
        let is_last = page.len() < PAGE as usize;
        after = page.last().map(|activity| activity.number);
        found.extend(page);
        if is_last {
            return Ok(found);
        }
    }
}

pub(crate) fn show(
    caller: &Caller<'_>,
    call::ShowActivity { number }: call::ShowActivity,
) -> Result<ActivityDetails> {
    index::before_reading(caller.broker)?;
    let is_seen =
        |details: &ActivityDetails, owner: &str| match (caller.viewer(), &details.activity.session)
        {
            (Some(viewer), Some(session)) if viewer.name != owner => caller.sees(session),
            (viewer, _) => Ok(viewer.is_none_or(|viewer| viewer.name == owner)),
        };
    match caller.broker.read(|store| store.activity(number))? {
        Some((details, owner)) if is_seen(&details, &owner)? => Ok(details),
        _ => Err(Failure::not_found("row", &number.to_string(), "log")),
    }
}

pub(crate) fn entries(caller: &Caller<'_>, query: &Query) -> Result<Page<Entry>> {
    caller.broker.read(|store| {
        let (mut page, mut sessions) = (store.page(caller.viewer(), query)?, HashMap::new());
        page.iter_mut().try_for_each(|(_, entry)| store.complete(entry, &mut sessions))?;
        Ok(page)
    })
}

/// Oldest first.
pub(crate) fn history(
    caller: &Caller<'_>,
    call::History { search, limit }: call::History,
) -> Result<Vec<Entry>> {
    let search = with_session_id(caller, search)?;
    let session = search.session.clone();
    // This needs no index, so an export works on a full disk too.
    let mut found = if search == (Search { session: session.clone(), ..Search::default() }) {
        entries(caller, &Query { session, ..Query::newest(limit) })?
    } else {
        entries_of(
            caller,
            &activities(caller, call::Activities { search, after: None, limit })?,
            limit,
        )?
    };
    found.sort_by_key(|(number, _)| *number);
    Ok(items(found.split_off(found.len().saturating_sub(limit as usize))))
}

/// `activities` are the newest first. It stops with the one that reaches the limit.
fn entries_of(caller: &Caller<'_>, activities: &[Activity], limit: u32) -> Result<Page<Entry>> {
    let (mut found, mut sessions) = (Vec::new(), HashMap::new());
    for activity in activities {
        if found.len() >= limit as usize {
            break;
        }
        caller.broker.read(|store| {
            let mut own = store.entries_of(activity.number, limit.into())?;
            own.iter_mut().try_for_each(|(_, entry)| store.complete(entry, &mut sessions))?;
            found.extend(own);
            Ok(())
        })?;
    }
    Ok(found)
}
