//! A timer on the wall clock. Unlike a timeout, it counts the time that the machine sleeps.

use byleave_core::{Context, Result};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// It becomes readable when its time has come, and when the clock is set.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        timerfd_create(TimerfdClockId::Realtime, flags).map(Self).doing("make a timer")
    }

    /// Replaces the time that was set before.
    pub fn ring_in(&self, delay: Duration) -> Result<()> {
        // A change of the clock that has not been read would fail the next call.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
        let delay = Timespec::try_from(delay).doing("set a timer")?;
        let time = Itimerspec {
            it_interval: Timespec::default(),
            it_value: clock_gettime(ClockId::Realtime) + delay,
        };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        timerfd_settime(&self.0, flags, &time).map(drop).doing("set a timer")
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
