//! A workspace as it is on disk: what in it a sandbox has to hide or protect, and what each turn has changed.
#![forbid(unsafe_code)]

pub mod scan;
mod tree;
mod undo;
mod workspaces;

pub use undo::{CannotKeep, Journal, JournalSettings, Window};
pub use workspaces::Workspaces;
