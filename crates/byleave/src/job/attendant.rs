//! Everything that runs beside a job's command.

use super::connections::Connections;
use super::lease::Lease;
use super::output::Output;
use super::scripts::ScriptWatch;
use byleave_dock::Docked;
use byleave_host::os::signals::Signals;
use byleave_host::relay::{EventHandler, Flow};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

pub struct Attendant {
    pub cancellation: Signals,
    pub is_cancelled: bool,
    pub lease: Arc<Lease>,
    pub output: Output,
    pub connections: Option<Arc<Connections>>,
    pub scripts: Option<ScriptWatch>,
    pub dock: Option<Docked>,
}

impl Attendant {
    fn terminal(&mut self, act: impl FnOnce(&mut dyn EventHandler)) {
        match &mut self.dock {
            Some(dock) => act(dock),
            None => act(&mut ()),
        }
    }
}

impl EventHandler for Attendant {
    fn start(&mut self) {
        self.output.start();
        self.lease.keep();
    }

    fn watched(&self) -> Vec<BorrowedFd<'_>> {
        let door = self
            .connections
            .as_ref()
            .map_or(self.cancellation.as_fd(), |connections| connections.door.listener.as_fd());
        [door, self.cancellation.as_fd(), self.output.meter.alarm.as_fd()]
            .into_iter()
            .chain(self.scripts.iter().flat_map(ScriptWatch::sources))
            .chain(self.dock.iter().flat_map(Docked::watched))
            .collect()
    }

    fn timeout(&self) -> Option<Duration> {
        self.dock.as_ref()?.timeout()
    }

    fn step(&mut self, ready: &[bool], typed: &mut Vec<u8>) -> Flow {
        self.connections.iter().filter(|_| ready[0]).for_each(Connections::accept);
        let own_sources = 3 + self.scripts.as_ref().map_or(0, |scripts| scripts.sources().len());
        self.terminal(|terminal| _ = terminal.step(&ready[own_sources..], typed));
        let script_has_changed = self.scripts.as_mut().is_some_and(ScriptWatch::check);
        self.is_cancelled |= self.cancellation.take().is_some();
        if self.is_cancelled || script_has_changed || self.output.meter.is_exceeded() {
            Flow::Kill
        } else {
            Flow::Continue
        }
    }

    fn input(&mut self, bytes: &[u8], typed: &mut Vec<u8>) {
        self.terminal(|terminal| terminal.input(bytes, typed));
    }

    fn output(&mut self, bytes: &[u8]) {
        if self.output.meter.count(bytes.len()) {
            self.terminal(|terminal| terminal.output(bytes));
        }
    }

    fn resized(&mut self) {
        self.terminal(|terminal| terminal.resized());
    }

    fn release(&mut self) {
        self.terminal(|terminal| terminal.release());
    }
}
