//! The calls that submit an action, answer its request and claim its grant.

pub(crate) mod answers;
pub(crate) mod claims;
pub(crate) mod follow_ups;
pub(crate) mod inbox;
pub(crate) mod rules;
pub(crate) mod scopes;
pub(crate) mod submit;
