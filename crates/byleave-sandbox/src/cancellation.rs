//! Tells a job's holder to kill the job.

use rustix::process::{Signal, pidfd_send_signal};
use std::os::fd::OwnedFd;

/// A signal still reaches a holder after a restart of the broker, nothing else sends this one, and a holder that is not
/// yet listening dies of it.
pub const CANCEL_SIGNAL: Signal = Signal::POWER;

pub fn send_cancellation(holder: &OwnedFd, _token: u64) {
    let _ = pidfd_send_signal(holder, CANCEL_SIGNAL);
    let _ = pidfd_send_signal(holder, Signal::CONT);
}
