//! The sandbox on Linux.
//!
//! ```text
//! supervisor ─ spawner ─┬─ init ─┬─ monitor ─ program        one PID namespace
//!                       │        └─ monitor ─ program
//!                       └─ monitor ─ program                 on the host
//! ```
//!
//! Only a process with one thread can fork safely, so the *spawner* is forked before the supervisor has more. *Init* is
//! PID 1 of a sandbox, and holds its prepared root. A *monitor* starts one program, and adopts whatever that leaves
//! running. Each of them ends when its channel to the supervisor closes, and takes its programs with it.

mod cancellation;
pub mod courier;
mod covers;
mod file_calls;
mod hidden_reads;
mod init;
mod input;
mod inside;
mod layers;
mod limits;
mod listener;
mod messages;
mod monitor;
mod network;
mod other_calls;
mod pending;
mod processes;
mod program;
mod restrict;
mod root;
mod sandbox;
mod shown;
mod spawner;
#[expect(unsafe_code, reason = "the one module that makes raw system calls")]
mod sys;

pub use cancellation::{HolderSignal, HolderSignals, ReadLease, send_cancellation};
pub use file_calls::{Attribute, FileCall, Location, NewEntry};
pub use listener::{GuardLink, Listener, Reply, TrappedCall, why_no_listener};
pub use network::{GitListener, Network, ProxyListener};
pub use other_calls::OtherCall;
pub use pending::{PendingConnection, ProgramsSocket, copy_descriptor};
pub use program::Program;
pub use restrict::{has_landlock_scopes, keep_only_a_commands_capabilities};
pub use sandbox::Sandbox;
pub use spawner::Spawner;
pub use sys::{KillTimer, daemonize, release_memory, use_built_in_name_services};
