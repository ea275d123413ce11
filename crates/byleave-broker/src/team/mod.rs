//! A server's users.

pub(crate) mod users;
