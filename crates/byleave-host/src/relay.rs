//! Stays with a running program to its end, relaying signals and, if it has one, its terminal.

mod handler;
mod pty;

pub use handler::EventHandler;

use crate::os::signals::Signals;
use crate::terminal::TerminalUse;
use crate::wait;
use pty::PtyRelay;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// The status of a program that was killed.
pub const KILLED: u8 = 137;

pub const FORWARDED: &[Signal] = &[
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::WINCH,
];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Control {
    Start,
    Signal(i32),
    /// Its terminal has the keyboard now.
    Foreground,
    /// It has printed more on its terminal than it may.
    TooMuchOutput,
}

pub enum Event {
    Stopped,
    WantsTerminal,
    Ended { status: u8, was_signalled: bool },
}

/// A program that waits for [`Control::Start`]. It is readable when there may be an event.
pub trait Program: AsFd {
    fn control(&self, control: Control);
    fn next_event(&mut self) -> Option<Event>;
}

/// How a program stands to this process's terminal.
pub enum Attachment {
    /// It is in this process's group, and gets the terminal's signals by itself.
    SharedGroup,
    Detached,
    Terminal {
        master: OwnedFd,
        usage: TerminalUse,
        max_output: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// As a shell reports it: 128 plus the number for a signal.
    pub status: u8,
    /// The signal that this process received, passed on, and saw the program die of.
    pub interrupted_by: Option<i32>,
}

impl Exit {
    /// Ends this process as the program did, or returns the status to end it with.
    pub fn imitate(self) -> u8 {
        match self.interrupted_by {
            Some(signal) => crate::os::signals::die_by(signal),
            None => self.status,
        }
    }
}

struct Relay<'a> {
    program: &'a mut dyn Program,
    handler: &'a mut dyn EventHandler,
    // In this order, so that the terminal is restored first and signals are let through last.
    pty: Option<PtyRelay>,
    signals: Signals,
    shares_group: bool,
    received: Vec<Signal>,
}

pub fn run(
    program: &mut dyn Program,
    attachment: Attachment,
    handler: &mut dyn EventHandler,
) -> io::Result<Exit> {
    let signals = Signals::catch(FORWARDED)?;
    let shares_group = matches!(attachment, Attachment::SharedGroup);
    let pty = match attachment {
        Attachment::Terminal { master, usage, max_output } => {
            Some(PtyRelay::new(master, usage, max_output)?)
        }
        _ => None,
    };
    program.control(Control::Start);
    let mut relay = Relay { program, handler, pty, signals, shares_group, received: Vec::new() };
    let exit = loop {
        if let Some(exit) = relay.step().transpose() {
            break exit;
        }
    };
    relay.handler.release();
    exit
}

impl Relay<'_> {
    fn step(&mut self) -> io::Result<Option<Exit>> {
        let watched = self.handler.watched();
        let mut fds = vec![
            PollFd::from_borrowed_fd(self.program.as_fd(), PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        fds.extend(watched.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        fds.extend(self.pty.iter().flat_map(PtyRelay::interests));
        let timeouts = [self.handler.timeout(), self.pty.as_ref().and_then(PtyRelay::timeout)];
        let ready = wait::for_events(&mut fds, timeouts.into_iter().flatten().min())?;
        let (for_handler, for_pty) = ready[2..].split_at(watched.len());

        // Before the keys, so that those typed after a resize find the new size.
        self.forward_signals();
        match &mut self.pty {
            Some(pty) => {
                if let Some(control) = pty.pump(for_pty, self.handler) {
                    self.program.control(control);
                }
                self.handler.step(for_handler, &mut pty.typed);
            }
            None => self.handler.step(for_handler, &mut Vec::new()),
        }
        match ready[0].then(|| self.program.next_event()).flatten() {
            Some(event) => self.follow(event),
            None => Ok(None),
        }
    }

    fn forward_signals(&mut self) {
        while let Some((signal, is_from_terminal)) = self.signals.take() {
            match &self.pty {
                Some(pty) if signal == Signal::WINCH => pty.resize(self.handler),
                _ if is_from_terminal && self.shares_group => {}
                _ => self.program.control(Control::Signal(signal.as_raw())),
            }
            if !self.received.contains(&signal) {
                self.received.push(signal);
            }
        }
    }

    fn follow(&mut self, event: Event) -> io::Result<Option<Exit>> {
        if let Some(pty) = &mut self.pty {
            pty.drain(self.handler);
        }
        let has_keyboard = self.pty.as_ref().is_some_and(PtyRelay::has_keyboard);
        match event {
            Event::Ended { status, was_signalled } => {
                let cause = i32::from(status) - 128;
                let was_ours = self.received.iter().any(|signal| signal.as_raw() == cause)
                    || (has_keyboard && cause == Signal::INT.as_raw());
                let interrupted_by = (was_signalled && was_ours).then_some(cause);
                return Ok(Some(Exit { status, interrupted_by }));
            }
            Event::WantsTerminal => {
                if let Some(pty) = self.pty.as_mut().filter(|_| !has_keyboard) {
                    pty.take_keyboard()?;
                }
                self.program.control(Control::Foreground);
            }
            Event::Stopped if has_keyboard || self.received.contains(&Signal::TSTP) => {
                self.stop_too()?
            }
            Event::Stopped => {}
        }
        Ok(None)
    }

    /// Returns when this process has been continued.
    fn stop_too(&mut self) -> io::Result<()> {
        self.handler.release();
        let had_keyboard = self.pty.as_mut().is_some_and(PtyRelay::give_keyboard_back);
        if had_keyboard {
            // The key went to the program's own terminal, so a script around this process missed it.
            let _ = rustix::process::kill_current_process_group(Signal::TSTP);
        }
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
        self.received.retain(|signal| *signal != Signal::TSTP);
        if let Some(pty) = &mut self.pty {
            if had_keyboard {
                pty.take_keyboard()?;
            }
            pty.resize(self.handler);
        }
        self.program.control(Control::Signal(Signal::CONT.as_raw()));
        Ok(())
    }
}
