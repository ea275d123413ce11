//! A program that is ready to run, seen from the process that asked for it.

use super::listener::GuardLink;
use super::messages::{self, MonitorOrder};
use super::network::{GitListener, Network, ProxyListener};
use super::{monitor, sys};
use crate::error::{Error, Step};
use crate::spec::{Confinement, Report, Spec, Streams};
use byleave_host::channel::Channel;
use byleave_host::relay::{self, Control, Event};
use byleave_host::wait;
use rustix::process::Signal;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Processes that are not gone by then, as those of a fork bomb may not be, take their whole sandbox with them.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Dropping it kills the sandbox.
pub(super) struct InitProcess(OwnedFd);

impl InitProcess {
    pub fn new(pidfd: OwnedFd) -> Self {
        Self(pidfd)
    }

    pub fn is_alive(&self) -> bool {
        !wait::has_input(self.0.as_fd())
    }

    fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.0, Signal::KILL);
    }

    /// Init exits last, when every process of its sandbox is gone.
    fn kill_and_wait(&self) {
        self.kill();
        let _ = wait::for_input([Some(self.0.as_fd())], Some(TIME_TO_DIE));
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Dropping it kills the program, and what that has left running. It is readable when there is a report.
pub struct Program {
    channel: Channel,
    init: Option<Arc<InitProcess>>,
    /// Whether there is nothing left to kill.
    is_over: bool,
    /// The master of its own terminal.
    pub terminal: Option<OwnedFd>,
    /// These three only in a sandbox.
    pub network: Option<Arc<Network>>,
    pub proxy: Option<ProxyListener>,
    pub git: Option<GitListener>,
    /// Only if it is guarded. It cannot change a file until a guard has taken this.
    pub guard: Option<GuardLink>,
}

impl Program {
    /// `channel` leads to a monitor that has no program yet.
    pub(super) fn prepare(
        channel: Channel,
        spec: Spec,
        streams: Streams,
        init: Option<Arc<InitProcess>>,
    ) -> Result<Self, Error> {
        if (spec.confinement == Confinement::Sandbox) != init.is_some() {
            return Err(Error::Setup("the command is not meant to run where it would".into()));
        }
        let (has_terminal, is_guarded) = (spec.terminal.is_some(), spec.traps.is_some());
        if channel.send_with(&spec, &streams.borrowed()).is_err() {
            // A monitor that has failed has said why. Any other must not go on waiting.
            channel.hang_up();
        }
        drop(streams);
        let (monitor, fds) = match channel.receive_with() {
            Ok((Report::Ready { monitor }, fds)) => (monitor, fds),
            Ok((Report::Failed(error), _)) => return Err(error),
            _ => return Err(Error::Setup("the process that sets the command up has died".into())),
        };
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or_else(messages::too_many_descriptors);
        let terminal = has_terminal.then(&mut next).transpose()?;
        let proxy = match init {
            Some(_) => Some(ProxyListener::new(next()?, next()?, monitor)),
            None => None,
        };
        let git = init.is_some().then(&mut next).transpose()?.map(GitListener::new);
        let guard = is_guarded.then(&mut next).transpose()?.map(GuardLink::new);
        Ok(Self { channel, init, is_over: false, terminal, network: None, proxy, git, guard })
    }

    /// For a program on the host that stands in for this process, which must have one thread. It also gets the
    /// descriptors that this process was given on purpose, as by `--mcp-config <(…)`.
    pub fn prepare_here(spec: Spec) -> Result<Self, Error> {
        let streams = Streams::of_this_process().step("pass the standard streams on")?;
        let (channel, theirs) = Channel::pair().step("make a socket pair")?;
        monitor::fork_on_host(theirs, sys::inherited_descriptors())?;
        Self::prepare(channel, spec, streams, None)
    }

    /// `None` once all of its processes are gone, if that is not of their own or their monitor's doing.
    pub fn next_report(&mut self) -> Option<Report> {
        let report = self.channel.receive().ok();
        // An init that is the monitor itself closes the channel before the kernel kills the processes below it.
        if report.is_none()
            && let Some(init) = self.init.as_ref().filter(|init| Arc::strong_count(init) == 1)
        {
            init.kill_and_wait();
        }
        self.is_over |= matches!(
            report,
            None | Some(
                Report::Exited { left_processes: false, .. }
                    | Report::Finished { .. }
                    | Report::Breached(_)
            )
        );
        report
    }

    /// A monitor that is gone is noticed when its report is read.
    fn order(&self, order: &MonitorOrder) {
        let _ = self.channel.send(order);
    }

    /// Lets what the program has left on the host go its own way.
    pub fn release(&mut self) {
        self.order(&MonitorOrder::Release);
        self.is_over |= self.init.is_none();
    }

    /// Returns when all of its processes are gone.
    pub fn kill(&mut self) {
        self.channel.hang_up();
        let deadline = Instant::now() + TIME_TO_DIE;
        while !self.is_over {
            let left = deadline.saturating_duration_since(Instant::now());
            if wait::for_input([Some(self.channel.as_fd())], Some(left)).is_ok_and(|[has]| has) {
                self.next_report();
                continue;
            }
            if let Some(init) = &self.init {
                init.kill_and_wait();
            }
            self.is_over = true;
        }
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Report {
    /// What a relay has to know of it. With no report, the program is gone.
    pub fn into_event(report: Option<Self>) -> Option<Event> {
        match report {
            Some(Self::Stopped) => Some(Event::Stopped),
            Some(Self::WantsTerminal) => Some(Event::WantsTerminal),
            Some(Self::Listening(_) | Self::ReadHidden(_)) => None,
            Some(Self::Exited { status, was_signalled, .. }) => {
                Some(Event::Ended { status, was_signalled })
            }
            _ => Some(Event::Ended { status: relay::KILLED, was_signalled: false }),
        }
    }
}

impl relay::Program for Program {
    fn control(&self, control: Control) {
        self.order(&match control {
            Control::Start => MonitorOrder::Start,
            Control::Signal(signal) => MonitorOrder::Signal(signal),
            Control::Foreground => MonitorOrder::Foreground,
            Control::TooMuchOutput => MonitorOrder::Signal(libc::SIGKILL),
        });
    }

    fn next_event(&mut self) -> Option<Event> {
        Report::into_event(self.next_report())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.kill();
    }
}
