//! Sandboxes, and the programs that run in them or on the host. All of byleave's `unsafe` is here.
//!
//! A [`Spawner`] makes a [`Sandbox`], which lasts until it is dropped, and can run many a [`Program`]. What is exported
//! here is all that another operating system would have to provide.

mod error;
mod spec;
mod view;

#[cfg(target_os = "linux")]
mod linux;

pub use error::Error;
pub use spec::{Breach, Confinement, Limits, Report, Spec, Streams, Traps};
pub use view::{Extension, Layered, Mount, View, is_in_vain};

#[cfg(target_os = "linux")]
pub use linux::{
    Attribute, FileCall, GitListener, GuardLink, HolderSignal, HolderSignals, KillTimer, Listener,
    Location, Network, NewEntry, OtherCall, PendingConnection, Program, ProgramsSocket,
    ProxyListener, ReadLease, Reply, Sandbox, Spawner, TrappedCall, copy_descriptor, courier,
    daemonize, has_landlock_scopes, keep_only_a_commands_capabilities, release_memory,
    send_cancellation, use_built_in_name_services, why_no_listener,
};
