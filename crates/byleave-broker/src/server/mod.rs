//! The process itself: its socket, its connections and its chores.

mod connection;
pub(crate) mod listen;
mod lists;
mod peers;
mod reaper;
mod recovery;
mod routes;
