//! Searches the history.

use super::index;
use crate::caller::Caller;
use crate::sessions::find;
use byleave_core::history::{Activity, ActivityDetails, Entry, ExportedEntry, Search};
use byleave_core::page::{Page, Query, items};
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;
use byleave_store::Viewer;
use std::collections::HashMap;

/// Activities in one query, for which a decision may have to wait.
const PAGE: u32 = 1000;

/// Who the search is limited to. `None` is everyone.
fn viewer<'c>(caller: &'c Caller<'_>, search: &Search) -> Result<Option<Viewer<'c>>> {
    if !search.everyone {
        return Ok(caller.viewer());
    }
    caller.require(Role::Auditor, "read everyone's history").map(|()| None)
}

/// The search with its session's id, where it has a name. One that was pruned is still known by its id.
fn with_session_id(caller: &Caller<'_>, mut search: Search) -> Result<Search> {
    let viewer = viewer(caller, &search)?;
    if let Some(given) = &mut search.session {
        match find::seen(caller, given) {
            Ok(session) => *given = session.id.into(),
            Err(failure) if failure.code != Code::NotFound => return Err(failure),
            Err(failure) => {
                let of_it = Query { session: Some(given.clone()), ..Query::newest(1) };
                if caller.broker.read(|store| store.page::<Entry>(viewer, &of_it))?.is_empty() {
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
    let (viewer, mut found) = (viewer(caller, &search)?, Vec::new());
    loop {
        let wanted = PAGE.min(limit - found.len() as u32);
        let page = caller.broker.read(|store| store.search(viewer, &search, after, wanted))?;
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
    let is_seen = |activity: &Activity| match &activity.session {
        _ if caller.is_auditor() || activity.owner.as_deref() == Some(caller.name()) => Ok(true),
        Some(session) => caller.sees(session),
        None => Ok(false),
    };
    match caller.broker.read(|store| store.activity(number))? {
        Some(details) if is_seen(&details.activity)? => Ok(details),
        _ => Err(Failure::not_found("row", &number.to_string(), "log")),
    }
}

pub(crate) fn export(
    caller: &Caller<'_>,
    call::Export { after, limit }: call::Export,
) -> Result<Vec<ExportedEntry>> {
    caller.require(Role::Auditor, "export everyone's history")?;
    index::before_reading(caller.broker)?;
    caller.broker.read(|store| store.export(after, limit))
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
