//! Signals, read from a descriptor.

use nix::sys::signal::{self, SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::Signal;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

fn set_of<'s>(signals: impl IntoIterator<Item = &'s Signal>) -> SigSet {
    signals
        .into_iter()
        .filter_map(|signal| signal::Signal::try_from(signal.as_raw()).ok())
        .collect()
}

/// Leaves these signals to the process's other threads. Threads that this one starts do so too.
pub fn leave_to_other_threads(signals: &[Signal]) {
    let _ = set_of(signals).thread_block();
}

/// For a process that a thread has started which leaves them to others.
pub fn take_back(signals: &[Signal]) {
    let _ = set_of(signals).thread_unblock();
}

/// Ends the process as the signal would have, so that a calling shell sees the true cause.
pub fn die_by(signal: i32) -> ! {
    if let Some(signal) = Signal::from_named_raw(signal) {
        let _ = set_of([&signal]).thread_unblock();
        let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    }
    std::process::exit(128 + signal)
}

/// Signals, read from a descriptor instead of delivered, until this is dropped. Threads that are started meanwhile
/// hold them back too.
pub struct Signals {
    fd: SignalFd,
    /// Those that were not held back already. The others are their holder's to let through.
    blocked: SigSet,
}

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let wanted = set_of(signals);
        let before = wanted.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let blocked = wanted.iter().filter(|signal| !before.contains(*signal)).collect();
        let fd = SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { fd, blocked })
    }

    /// Holds back the signals that people and agents end a process with, for work that has to be finished. Those that
    /// nothing takes are discarded.
    pub fn hold() -> io::Result<Self> {
        Self::catch(&[Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM])
    }

    /// The next pending signal, and whether a terminal sent it, in which case its whole process group got it.
    pub fn take(&self) -> Option<(Signal, bool)> {
        let info = self.fd.read_signal().ok()??;
        let signal = Signal::from_named_raw(info.ssi_signo.cast_signed())?;
        Some((signal, info.ssi_code == nix::libc::SI_KERNEL))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.take().is_some() {}
        let _ = self.blocked.thread_unblock();
    }
}
