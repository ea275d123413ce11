//! A server's side of a team: its users and their devices, the machines that have joined, and their policy.

pub(crate) mod copies;
pub(crate) mod devices;
pub(crate) mod history;
pub(crate) mod machines;
pub(crate) mod policies;
pub(crate) mod reports;
pub(crate) mod shares;
pub(crate) mod sign_ins;
pub(crate) mod users;
