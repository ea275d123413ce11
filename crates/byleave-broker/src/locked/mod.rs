//! The one way to change a session, or its requests, grants and jobs.
//!
//! [`change`] locks the session, and hands out a [`LockedSession`], to which the ledger's transitions are applied. It
//! then commits their records, and only then replaces what the broker remembers.

mod commit;
mod inputs;
mod session;

pub(crate) use commit::{change, create, end, release_session};
pub(crate) use inputs::MAX_WAITING_FOR_OWNER;
pub(crate) use session::LockedSession;
