//! The thread that has made a call, and what the call means to it.

use super::entry::{Entry, Stop};
use super::locate::{Aim, Locator};
use super::recent::Recent;
use super::thread::Thread;
use crate::boundary::AgentBoundary;
use byleave_sandbox::Location;
use rustix::fs::{self, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

/// The thread that has made a call.
pub struct Caller<'a> {
    pub thread: &'a Thread,
    pub recent: &'a Recent,
    pub private_home: Option<&'a Stat>,
    pub agent: &'a AgentBoundary,
    /// Its number can go to another thread once it no longer waits.
    pub is_waiting: &'a dyn Fn() -> bool,
}

impl Caller<'_> {
    pub fn locator(&self) -> Locator<'_> {
        Locator {
            thread: self.thread,
            recent: self.recent,
            private_home: self.private_home,
            agent: self.agent,
            is_rooted_at_base: false,
        }
    }

    pub fn confirm<T>(&self, found: T) -> Result<T, Stop> {
        if (self.is_waiting)() { Ok(found) } else { Err(Stop::LeaveToKernel) }
    }

    pub fn entry(&self, at: &Location, aim: Aim) -> Result<Entry, Stop> {
        self.confirm(self.locator().entry(at, aim)?)
    }

    /// The kernel then treats it, and a default access list, as it would for the caller.
    pub fn lend_umask(&self) -> Result<(), Stop> {
        rustix::process::umask(self.recent.umask_of(self.thread)?);
        Ok(())
    }

    /// Has the kernel hold the path against the limits that `openat2` has set on following it.
    pub fn check_resolution(&self, at: &Location, limits: ResolveFlags) -> Result<(), Stop> {
        let is_rooted = at.path.is_absolute()
            && !limits.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH);
        let (base, limits) = if is_rooted {
            (self.thread.follow("root")?, limits | ResolveFlags::IN_ROOT)
        } else {
            (self.thread.base(at.base)?, limits)
        };
        let last_link = if at.follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        match fs::openat2(
            base,
            &at.path,
            OFlags::PATH | OFlags::CLOEXEC | last_link,
            Mode::empty(),
            limits,
        ) {
            Ok(_) | Err(Errno::NOENT) => Ok(()),
            Err(_) => Err(Stop::LeaveToKernel),
        }
    }
}
