//! The process itself: its socket, its connections and its chores.

pub(crate) mod connection;
pub(crate) mod listen;
pub(crate) mod reaper;
pub(crate) mod recovery;
pub(crate) mod routes;
