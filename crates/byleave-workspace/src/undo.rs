//! Records what each turn changes, and takes it back.
//!
//! A write guard and a file tool say what they are about to change, which a [`Journal`] notes. For any other action a
//! [`Recorder`] scans the workspace before and after. Both end up in the [`Archive`]. Git is never run.

mod archive;
mod batch;
mod built;
mod disk;
mod git;
mod ignores;
pub mod import;
mod journal;
mod journal_file;
mod plan;
mod recorder;
mod report;
mod restore;
pub mod selection;
mod snapshot;
mod tracker;
pub mod turns;
mod windows;

pub use archive::Archive;
pub use journal::{CannotKeep, Journal, JournalSettings};
pub use recorder::Recorder;
pub use windows::{Recording, Window, WindowId};
