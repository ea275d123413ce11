//! Tells what was found in the history as one story for each session.

use super::search;
use crate::caller::Caller;
use crate::sessions::standing;
use byleave_core::Result;
use byleave_core::history::{Activity, Story};
use byleave_core::id::SessionId;
use byleave_core::session::SessionState;
use byleave_protocol::call::{self, Review};
use std::collections::BTreeMap;

const MAX_ACTIVITIES: u32 = 50_000;

pub(crate) fn review(
    caller: &Caller<'_>,
    call::Stories { search, folding }: call::Stories,
) -> Result<Review> {
    let found = search::activities(
        caller,
        call::Activities { search, after: None, limit: MAX_ACTIVITIES },
    )?;
    let cut_at = found.get(MAX_ACTIVITIES as usize - 1).map(|oldest| oldest.at);
    let mut by_session: BTreeMap<SessionId, Vec<Activity>> = BTreeMap::new();
    for activity in found.into_iter().rev() {
        if let Some(session) = &activity.session {
            by_session.entry(session.clone()).or_default().push(activity);
        }
    }
    let mut stories = Vec::new();
    for (id, activities) in by_session {
        let state = caller.broker.read(|store| match store.session(&id)? {
            Some(session) => Ok(standing::of(store, &session)?.state),
            None => Ok(SessionState::Ended),
        })?;
        stories.extend(Story::tell(activities, state, folding));
    }
    stories.sort_by_key(|story| story.last_active_at);
    Ok(Review { stories, cut_at })
}
