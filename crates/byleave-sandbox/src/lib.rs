//! The Linux sandbox, and the rest of byleave's dealings with the kernel that need `unsafe`.
//!
//! A [`Child`] is started by a *keeper*: a forked process that is PID 1 of the sandbox, builds it, and reports back
//! over a socket. When that socket closes the keeper exits, and the kernel kills everything in the sandbox.

mod cancellation;
mod child;
mod input;
mod keeper;
mod link;
mod network;
mod restrict;
mod root;
mod supervise;
#[expect(unsafe_code, reason = "the one module that makes raw system calls")]
mod sys;
mod view;
mod watch;

pub use cancellation::{CANCEL_SIGNAL, send_cancellation};
pub use child::{Child, Confinement, Exit, Spec, Unfinished};
pub use network::{Door, Network};
pub use restrict::has_landlock_scopes;
pub use sys::{KillTimer, daemonize, release_memory, take_read_lease, use_built_in_name_services};
pub use view::{Mount, View};
pub use watch::{Breach, Limits};

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system withholds user namespaces, or the rights that come with them.
    #[error("cannot build the sandbox: this system does not let byleave use user namespaces ({0})")]
    Namespaces(String),
    #[error("{0}")]
    Setup(String),
}

trait Step<T> {
    /// Names what was being done.
    fn step(self, doing: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, doing: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::Setup(format!("cannot {doing}: {error}")))
    }
}
