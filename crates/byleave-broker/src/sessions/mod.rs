//! The calls that open, change and end sessions.

pub(crate) mod endings;
pub(crate) mod files;
pub(crate) mod find;
pub(crate) mod launches;
pub(crate) mod modes;
pub(crate) mod open;
pub(crate) mod standing;
