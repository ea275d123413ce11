//! What the broker's threads share. Each part owns its data, and never holds its lock while it waits.

pub(crate) mod askers;
mod broker;
pub(crate) mod chores;
mod notify;
pub(crate) mod policies;
pub(crate) mod processes;
pub(crate) mod rulebook;
pub(crate) mod slots;
pub(crate) mod tickets;
pub(crate) mod uplink;
pub(crate) mod usage;
pub(crate) mod watchers;
pub(crate) mod workers;

pub(crate) use broker::Broker;
