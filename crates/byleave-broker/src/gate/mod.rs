//! Submits, answers and claims.

pub(crate) mod claims;
pub(crate) mod follow_ups;
pub(crate) mod inbox;
pub(crate) mod notify;
pub(crate) mod rules;
pub(crate) mod scopes;
pub(crate) mod starts;
pub(crate) mod submit;
