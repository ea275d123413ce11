//! A joined machine's side of a team. One thread reports its requests and history, and another fetches answers and
//! the policy. Both only ever call out, and neither holds a lock while it does, so no decision waits for the server.

mod batch;
pub(crate) mod comparison;
mod deliveries;
pub(crate) mod membership;
mod reports;
mod retry;
