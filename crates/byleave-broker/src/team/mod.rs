//! The calls about a server's users.

pub(crate) mod shares;
pub(crate) mod users;
