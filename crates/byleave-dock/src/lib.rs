//! The dock: shows requests in a terminal, and answers them. It decides nothing.
//!
//! One [`prompt::Prompt`] serves three places: [`Docked`] under a hosted program, [`ask_in_place`] under a waiting
//! `exec`, and the [`inbox()`] of all agents.
#![forbid(unsafe_code)]

mod docked;
mod document;
mod feed;
mod in_place;
mod inbox;
mod input;
mod prompt;
mod sequence;
mod surface;
mod theme;

pub use docked::Docked;
pub use in_place::ask_in_place;
pub use inbox::inbox;
