//! What each of a server's users can have. Past a quota, new work is refused, and nothing that is stored is lost.

use crate::caller::Caller;
use byleave_core::settings::Quota;
use byleave_core::{Code, Failure, Result};
use std::collections::HashMap;

const HOW_TO_RAISE: &str = "an admin can raise that under [quota] in the server's policy";

/// One person's requests that wait for a second person. More would crowd everyone else's out of their inbox.
const MAX_WAITING_FOR_OTHERS: u64 = 25;

/// Says why a person who has this many can have no more, if that is so.
pub(crate) fn no_room_for_others(waiting: u64) -> Option<String> {
    let why = format!(
        "It needs a second person, and one person can have {MAX_WAITING_FOR_OTHERS} such requests waiting. \
         Ask again once some are answered."
    );
    (waiting >= MAX_WAITING_FOR_OTHERS).then_some(why)
}

/// `stored` has the owner's bytes.
pub(crate) fn check_storage(
    stored: &HashMap<String, i64>,
    owner: &str,
    quota: Quota,
) -> Result<()> {
    if stored.get(owner).copied().unwrap_or(0) < i64::from(quota.storage_mib) << 20 {
        return Ok(());
    }
    let cause = format!("{owner} has used up the {} MiB that a user can store", quota.storage_mib);
    Err(Failure::refusal(cause)
        .hint(format!("room comes back as old history is pruned; {HOW_TO_RAISE}"))
        .code(Code::TooMany))
}

/// The broker's own user has no quota.
pub(crate) fn check_storage_of(caller: &Caller<'_>) -> Result<()> {
    let Some(user) = &caller.user else { return Ok(()) };
    let quota = caller.broker.policies.own_settings().quota;
    check_storage(
        &caller.broker.read(|store| store.stored_bytes(&[&user.name]))?,
        &user.name,
        quota,
    )
}

pub(crate) fn check_open_jobs(caller: &Caller<'_>) -> Result<()> {
    let Some(user) = &caller.user else { return Ok(()) };
    let most = caller.broker.policies.own_settings().quota.open_jobs;
    if caller.broker.read(|store| store.count_open_jobs(&user.name))? < u64::from(most) {
        return Ok(());
    }
    Err(Failure::refusal(format!("a user can have {most} jobs that are queued or running"))
        .hint(format!("wait for some, or cancel them; {HOW_TO_RAISE}"))
        .code(Code::TooMany))
}
