//! Git's remotes and signatures, without the user's keys and tokens in the sandbox.
//!
//! In the sandbox, this program stands in for the ones that git starts: `ssh`, `git-remote-https`, `gpg` and so on.
//! Such a [`helper`] hands its task to the supervisor, where [`Remotes`] carries it out with the user's own
//! configuration. Nothing that a helper says is trusted: not an address, a key's name or a list of commits.
#![forbid(unsafe_code)]

mod address;
pub mod helper;
mod host;
mod messages;

pub use address::Address;
#[cfg(feature = "fuzzing")]
pub use host::fuzzing;
pub use host::{Gate, Remotes, Setting};
