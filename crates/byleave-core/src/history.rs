//! The record of what was decided and done.
//!
//! It is stored as [`Entry`]s, which are only ever added. A person reads it as [`Activity`]s, in which the entries of
//! one action are one row, and as a [`Story`] for each session.

mod activity;
mod chain;
mod entry;
mod kind;
mod search;
mod story;

pub use activity::{Activity, ActivityDetails, Outcome};
pub use chain::{Chain, ChainedEntry, Fault, Head, StoredEntry, Tampering};
pub use entry::{Basis, Entry, Event, ExportedEntry};
pub use kind::Kind;
pub use search::{Search, parse_time};
pub use story::{Folding, Part, Story, StoryTurn};
