//! Opens, changes and ends sessions.

pub(crate) mod endings;
pub(crate) mod launches;
pub(crate) mod modes;
pub(crate) mod open;
