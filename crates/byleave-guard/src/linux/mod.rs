//! The guard on Linux: one thread for each job, which takes that job's calls from a seccomp listener.

mod attributes;
mod caller;
mod calls;
mod drafts;
mod entry;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hard_links;
mod locate;
mod made;
mod moves;
mod opens;
mod recent;
mod redacted;
mod review;
mod serve;
mod sockets;
mod state;
mod thread;
mod watchers;

pub use made::MadeDirectories;
pub use serve::{Guard, GuardSettings};
