//! The calls about a server's users, and about paired devices.

pub(crate) mod devices;
pub(crate) mod shares;
pub(crate) mod users;
