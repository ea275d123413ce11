//! The signals that a holder of jobs gets: that one of them is cancelled, and that a file which one runs is about to be
//! written to.

use super::sys;
use rustix::process::{Signal, pidfd_send_signal};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// A signal still reaches a holder after a restart of the broker, and a holder that is not listening dies of it. This
/// one is queued, with the lease's token as its value. The number is the same with every C library.
const CANCELLATION: libc::c_int = 40;

/// Tells a holder to kill the job that it has this lease on.
pub fn send_cancellation(holder: &OwnedFd, token: u64) {
    // The user's queue of signals can be full, and the job must not go on.
    if sys::queue_signal(holder.as_fd(), CANCELLATION, token).is_err() {
        let _ = pidfd_send_signal(holder, Signal::KILL);
    }
    let _ = pidfd_send_signal(holder, Signal::CONT);
}

pub enum HolderSignal {
    Cancel {
        token: u64,
    },
    /// One of this process's [`ReadLease`]s is being broken.
    LeaseBroken,
}

pub struct HolderSignals(OwnedFd);

impl HolderSignals {
    /// Call before any thread starts, or that would die of them.
    pub fn catch() -> io::Result<Self> {
        sys::catch_signals(&[CANCELLATION, libc::SIGIO]).map(Self)
    }

    pub fn wait(&self) -> io::Result<HolderSignal> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut info))?;
        if info.starts_with(&libc::SIGIO.to_ne_bytes()) {
            return Ok(HolderSignal::LeaseBroken);
        }
        let value = info[std::mem::offset_of!(libc::signalfd_siginfo, ssi_ptr)..].first_chunk();
        Ok(HolderSignal::Cancel { token: value.copied().map_or(0, u64::from_ne_bytes) })
    }
}

/// Until it is dropped, whoever opens the file for writing is held up.
pub struct ReadLease(File);

impl ReadLease {
    pub fn take(file: File) -> io::Result<Self> {
        sys::take_read_lease(file.as_fd()).map(|()| Self(file))
    }

    pub fn is_broken(&self) -> bool {
        !sys::has_read_lease(self.0.as_fd())
    }
}
