//! The machine that byleave runs on: its home there, paths, processes and terminals.
#![forbid(unsafe_code)]

pub mod caller;
pub mod channel;
pub mod file;
pub mod home;
pub mod id;
pub mod listener;
pub mod path;
pub mod programs;
pub mod relay;
pub mod terminal;
pub mod wait;

/// What another operating system would have to do in another way.
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
pub mod os;
