//! Runs a prepared program to its end, relaying signals and, if it has one, its terminal.

use crate::child::{Child, Exit};
use crate::link::{Order, Report};
use crate::{Error, Step};
use byleave_host::os::signals::Signals;
use byleave_host::relay::{EventHandler, Flow};
use byleave_host::terminal::RawMode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio::stdin;
use rustix::termios;
use std::os::fd::OwnedFd;

pub(crate) const FORWARDED: &[Signal] = &[
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::WINCH,
];

/// How much typed text may wait for a program that is not reading.
const MAX_TYPED: usize = 1 << 20;
const KILLED: i32 = 128 + libc::SIGKILL;

impl Child {
    pub fn has_terminal(&self) -> bool {
        self.master.is_some()
    }

    pub fn run(self, companion: &mut dyn EventHandler) -> Result<Exit, Error> {
        let signals = Signals::catch(FORWARDED).step("catch signals")?;
        let enter_raw =
            || self.has_terminal().then(RawMode::enter).transpose().step("set up the terminal");
        let mut raw = enter_raw()?;
        let mut relay = self.master.as_ref().map(|master| Relay {
            master,
            typed: Vec::new(),
            reading: true,
            open: true,
        });
        let mut received = Vec::new();
        // In this order, or the first output of both streams would wait for its relays, and could change places.
        companion.start();
        self.order(Order::Start);
        let exit = loop {
            let watched = companion.watched();
            let mut fds =
                vec![PollFd::new(&self.link, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
            fds.extend(watched.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
            fds.extend(relay.iter().flat_map(Relay::interests));
            let timeout = companion.timeout().and_then(|timeout| Timespec::try_from(timeout).ok());
            rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))
                .step("wait for the program")?;
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let (for_companion, for_relay) = ready[2..].split_at(watched.len());

            // Before the keys, so that those typed after a resize find the new size.
            while let Some((signal, from_terminal)) = signals.take() {
                match &relay {
                    Some(relay) if signal == Signal::WINCH => relay.resize(companion),
                    _ if from_terminal && self.shares_group => {}
                    _ => self.order(Order::Signal(signal)),
                }
                if !received.contains(&signal) {
                    received.push(signal);
                }
            }
            if let Some(relay) = &mut relay {
                relay.pump(for_relay.get(1) == Some(&true), companion);
            }
            let mut unused = Vec::new();
            if companion
                .step(for_companion, relay.as_mut().map_or(&mut unused, |relay| &mut relay.typed))
                == Flow::Kill
            {
                break Exit { status: KILLED, ..Exit::default() };
            }
            if !ready[0] {
                continue;
            }
            let report = Report::receive(&self.link);
            relay.iter_mut().for_each(|relay| relay.drain(companion));
            match report {
                Some(Report::Exited { status, signalled, left_processes }) => {
                    let cause = i32::from(status) - 128;
                    let was_ours = received.iter().any(|signal| signal.as_raw() == cause)
                        || (raw.is_some() && cause == libc::SIGINT);
                    break Exit {
                        status: status.into(),
                        interrupted_by: (signalled && was_ours).then_some(cause),
                        left_processes,
                        breach: None,
                    };
                }
                Some(Report::Breached(breach)) => {
                    break Exit { status: KILLED, breach: Some(breach), ..Exit::default() };
                }
                Some(Report::Stopped) if raw.is_some() || received.contains(&Signal::TSTP) => {
                    companion.release();
                    if raw.take().is_some() {
                        // The key went to the program's own terminal, so a script around this process missed it.
                        let _ = rustix::process::kill_current_process_group(Signal::TSTP);
                    }
                    let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
                    received.retain(|signal| *signal != Signal::TSTP);
                    raw = enter_raw()?;
                    relay.iter().for_each(|relay| relay.resize(companion));
                    self.order(Order::Signal(Signal::CONT));
                }
                Some(Report::Stopped) => {}
                _ => break Exit { status: KILLED, ..Exit::default() },
            }
        };
        companion.release();
        Ok(exit)
    }
}

struct Relay<'a> {
    master: &'a OwnedFd,
    typed: Vec<u8>,
    reading: bool,
    open: bool,
}

impl<'a> Relay<'a> {
    /// The program's terminal, then ours.
    fn interests(&self) -> Vec<PollFd<'a>> {
        let events =
            if self.typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        let ours = (self.reading && self.typed.len() < MAX_TYPED)
            .then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN));
        if self.open {
            [PollFd::new(self.master, events)].into_iter().chain(ours).collect()
        } else {
            Vec::new()
        }
    }

    fn pump(&mut self, has_input: bool, companion: &mut dyn EventHandler) {
        if has_input {
            let mut buffer = [0; 4096];
            match rustix::io::read(stdin(), &mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => self.reading = false,
                Ok(count) => companion.input(&buffer[..count], &mut self.typed),
            }
        }
        if !self.typed.is_empty()
            && let Ok(count) = rustix::io::write(self.master, &self.typed)
        {
            self.typed.drain(..count);
        }
        self.read(companion);
    }

    fn read(&mut self, companion: &mut dyn EventHandler) -> bool {
        let mut buffer = [0; 16384];
        match rustix::io::read(self.master, &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            Ok(0) | Err(_) => self.open = false,
            Ok(count) => companion.output(&buffer[..count]),
        }
        self.open
    }

    /// Bounded, since a process that the program left behind may never stop writing.
    fn drain(&mut self, companion: &mut dyn EventHandler) {
        (0..256).all(|_| self.read(companion));
    }

    fn resize(&self, companion: &mut dyn EventHandler) {
        companion.resized();
        let _ = termios::tcgetwinsize(stdin())
            .and_then(|size| termios::tcsetwinsize(self.master, size));
    }
}
