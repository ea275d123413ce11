//! How a sandbox's writes are kept in bounds on this machine.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// The workspace is read-only, and a write guard makes each change.
    Guarded,
    /// The workspace is writable, but for the protected files that exist.
    Plain,
}

impl Tier {
    /// For the commands that this process starts.
    pub fn here() -> Self {
        if byleave_sandbox::why_no_listener().is_some() { Self::Plain } else { Self::Guarded }
    }
}

/// For the user, if this is the plain tier.
pub fn warning() -> Option<String> {
    let why = byleave_sandbox::why_no_listener()?;
    Some(format!(
        "the sandbox runs in its plain tier, without the write guard, because {why}. \
         Protected files that exist are read-only, git's configuration too; a new one is only reported afterwards; \
         only programs that follow $HTTPS_PROXY have a network, and none reaches your localhost; \
         and undo covers only the workspace's files that git does not ignore"
    ))
}

/// For the first command that a supervisor runs.
pub(crate) fn warning_once() -> Option<String> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    warning().filter(|_| !HAS_WARNED.swap(true, Ordering::Relaxed))
}
