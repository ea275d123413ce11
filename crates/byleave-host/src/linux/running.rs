//! A program that this process has started, and may have to give up on.

use crate::wait;
use byleave_core::{Context, Failure, Result};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// Dropping it kills the program, with what that has started.
pub struct Running {
    child: Child,
    exit: OwnedFd,
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let doing = format!("run {}", command.get_program().display());
        let child = command.process_group(0).spawn().doing(&doing)?;
        let exit = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())
            .doing(&doing)?;
        Ok(Self { child, exit })
    }

    pub fn has_ended(&self) -> bool {
        wait::has_input(self.exit.as_fd())
    }

    /// Returns its status. Gives up when `wanter` is readable, as a connection is once it has closed.
    pub fn wait_while_open(mut self, wanter: BorrowedFd<'_>) -> Result<u8> {
        if let [false, _] =
            wait::for_input([Some(self.exit.as_fd()), Some(wanter)], None).doing("wait")?
        {
            return Err(Failure::new("the command went away"));
        }
        Ok(self.child.wait().doing("wait")?.code().map_or(1, |code| code as u8))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
