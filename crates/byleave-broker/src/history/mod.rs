//! The history as people read it: searched, told as stories, and weighed for rules that would save prompts.

pub(crate) mod index;
pub(crate) mod search;
pub(crate) mod stories;
pub(crate) mod suggestions;
pub(crate) mod verify;
