//! Joins a program's own terminal to this process's. A program never gets the real one, which it or a service could
//! go on reading after the command has ended.

use super::{Control, EventHandler};
use crate::terminal::{self, RawMode, TerminalUse};
use crate::wait;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, OutputModes};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

/// How much typed text may wait for a program that is not reading.
const MAX_TYPED: usize = 1 << 20;
/// A program that waits for input without reading is not stopped for it, so it gets the keys that nobody else takes.
const TIME_FOR_OTHERS: Duration = Duration::from_millis(200);

pub struct PtyRelay {
    master: OwnedFd,
    usage: TerminalUse,
    keyboard: OwnedFd,
    screen: OwnedFd,
    /// While the program has the keyboard.
    raw: Option<RawMode>,
    /// Since when keys have been waiting for one of the others that share the terminal.
    keys_seen: Option<Instant>,
    pub typed: Vec<u8>,
    is_reading: bool,
    is_open: bool,
    output_left: Option<u64>,
    has_printed_too_much: bool,
}

impl PtyRelay {
    pub fn new(master: OwnedFd, usage: TerminalUse, max_output: u64) -> io::Result<Self> {
        let [is_input, is_output, is_errors] = usage.streams;
        let controlling = || terminal::open_controlling();
        let screen = match (is_output, is_errors) {
            (true, _) => stdout().try_clone_to_owned(),
            (_, true) => stderr().try_clone_to_owned(),
            _ => controlling().or_else(|_| stdin().try_clone_to_owned()),
        }?;
        let keyboard = if is_input {
            stdin().try_clone_to_owned()
        } else {
            controlling().or_else(|_| screen.try_clone())
        }?;
        // The other programs of a pipeline may have changed the terminal's settings for themselves.
        let mut settings =
            termios::tcgetattr(if usage.is_interactive { &keyboard } else { &master })?;
        if !usage.is_interactive {
            // The real terminal goes on doing that.
            settings.output_modes.remove(OutputModes::OPOST);
        }
        termios::tcsetattr(&master, OptionalActions::Now, &settings)?;
        termios::tcsetwinsize(&master, termios::tcgetwinsize(&screen)?)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let mut relay = Self {
            master,
            usage,
            keyboard,
            screen,
            raw: None,
            keys_seen: None,
            typed: Vec::new(),
            is_reading: true,
            is_open: true,
            output_left: Some(max_output),
            has_printed_too_much: false,
        };
        if usage.is_interactive {
            relay.take_keyboard()?;
        }
        Ok(relay)
    }

    pub fn has_keyboard(&self) -> bool {
        self.raw.is_some()
    }

    /// In the background this stops the process until it is brought forward, as the program would have been.
    pub fn take_keyboard(&mut self) -> io::Result<()> {
        self.raw = Some(if self.usage.is_interactive {
            RawMode::enter()
        } else {
            RawMode::for_input_only(self.keyboard.as_fd())
        }?);
        self.keys_seen = None;
        Ok(())
    }

    /// Says whether it had it.
    pub fn give_keyboard_back(&mut self) -> bool {
        self.raw.take().is_some()
    }

    /// The program's terminal, then ours.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        if !self.is_open {
            return Vec::new();
        }
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, !self.typed.is_empty());
        let mut fds = vec![PollFd::new(&self.master, events)];
        let wants_keys = self.has_keyboard() || (self.usage.streams[0] && self.keys_seen.is_none());
        if wants_keys && self.is_reading && self.typed.len() < MAX_TYPED {
            fds.push(PollFd::new(&self.keyboard, PollFlags::IN));
        }
        fds
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.keys_seen.map(|seen| TIME_FOR_OTHERS.saturating_sub(seen.elapsed()))
    }

    /// `ready` is for the interests. Returns what the program has to be told.
    pub fn pump(&mut self, ready: &[bool], handler: &mut dyn EventHandler) -> Option<Control> {
        match ready.get(1) {
            Some(true) if self.has_keyboard() => self.read_keys(handler),
            Some(true) => self.keys_seen = Some(Instant::now()),
            _ => {}
        }
        if !self.typed.is_empty()
            && let Ok(count) = rustix::io::write(&self.master, &self.typed)
        {
            self.typed.drain(..count);
        }
        self.read_output(handler);
        if self.output_left.is_none() && !self.has_printed_too_much {
            self.has_printed_too_much = true;
            return Some(Control::TooMuchOutput);
        }
        if self.keys_seen.take_if(|seen| seen.elapsed() >= TIME_FOR_OTHERS).is_some()
            && terminal::is_in_foreground(self.keyboard.as_fd())
            && wait::has_input(self.keyboard.as_fd())
        {
            // A terminal that has been closed is readable too, and a command that was disowned goes on without it.
            self.is_reading = self.take_keyboard().is_ok();
            return self.is_reading.then_some(Control::Foreground);
        }
        None
    }

    fn read_keys(&mut self, handler: &mut dyn EventHandler) {
        let mut buffer = [0; 4096];
        match rustix::io::read(&self.keyboard, &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.is_reading = false,
            Ok(count) => handler.input(&buffer[..count], &mut self.typed),
        }
    }

    /// Says whether there may be more.
    fn read_output(&mut self, handler: &mut dyn EventHandler) -> bool {
        let mut buffer = [0; 16384];
        let bytes = match rustix::io::read(&self.master, &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            Ok(0) | Err(_) => &[][..],
            Ok(count) => &buffer[..count],
        };
        self.is_open = !bytes.is_empty();
        self.output_left = self.output_left.and_then(|left| left.checked_sub(bytes.len() as u64));
        match self.output_left {
            Some(_) if self.is_open && self.usage.is_interactive => handler.output(bytes),
            Some(_) => _ = terminal::write_to(self.screen.as_fd(), bytes),
            None => {}
        }
        self.is_open
    }

    /// Bounded, since a process that the program left behind may never stop writing.
    pub fn drain(&mut self, handler: &mut dyn EventHandler) {
        for _ in 0..256 {
            if !self.read_output(handler) {
                return;
            }
        }
    }

    pub fn resize(&self, handler: &mut dyn EventHandler) {
        handler.resized();
        if let Ok(size) = termios::tcgetwinsize(&self.screen) {
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }
}
