//! The prompt under a command that waits in the user's own shell, and the loop that it shares with the inbox.

use crate::feed;
use crate::input::{Input, Key, Reader};
use crate::prompt::Reaction;
use crate::surface::{self, Surface};
use byleave_core::request::RequestState;
use byleave_core::{Context, Result, Timestamp};
use byleave_host::home::Home;
use byleave_host::os::signals::Signals;
use byleave_host::terminal::RawMode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use std::os::fd::BorrowedFd;
use std::time::Instant;

/// The terminal, for a dock that has it to itself.
pub(crate) struct Console {
    // In this order, so that the screen is restored first and signals are let through last.
    pub surface: Option<Surface>,
    raw: Option<RawMode>,
    signals: Signals,
    reader: Reader,
}

#[derive(Default)]
pub(crate) struct Wakeup {
    pub inputs: Vec<Input>,
    pub is_readable: bool,
    pub is_resized: bool,
}

impl Console {
    pub fn open() -> Result<Self> {
        let signals = Signals::catch(&[
            Signal::WINCH,
            Signal::HUP,
            Signal::INT,
            Signal::TERM,
            Signal::QUIT,
            Signal::TSTP,
        ])
        .doing("catch signals")?;
        Ok(Self {
            surface: None,
            raw: Some(RawMode::enter().doing("set up the terminal")?),
            signals,
            reader: Reader::default(),
        })
    }

    /// Does what the terminal would have done for a key, which is to signal any script around this process too.
    pub fn press(&mut self, signal: Signal) -> Result<()> {
        self.surface = None;
        self.raw = None;
        let _ = rustix::process::kill_current_process_group(signal);
        self.obey(signal)
    }

    /// Gives the terminal back, and lets the signal do what it would have done.
    pub fn obey(&mut self, signal: Signal) -> Result<()> {
        self.surface = None;
        self.raw = None;
        if signal != Signal::TSTP {
            byleave_host::os::signals::die_by(signal.as_raw());
        }
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
        self.raw = Some(RawMode::enter().doing("set up the terminal")?);
        Ok(())
    }

    pub fn wait(
        &mut self,
        source: Option<BorrowedFd<'_>>,
        deadlines: [Option<Instant>; 2],
    ) -> Result<Wakeup> {
        let keyboard = rustix::stdio::stdin();
        let mut fds =
            vec![PollFd::new(&keyboard, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        fds.extend(source.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        let timeout = surface::time_until(deadlines.into_iter().chain([self.reader.deadline()]))
            .and_then(|left| Timespec::try_from(left).ok());
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref())).doing("wait for a key")?;
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut wakeup = Wakeup { is_readable: ready.get(2) == Some(&true), ..Wakeup::default() };
        if ready[0] {
            let mut buffer = [0; 4096];
            match rustix::io::read(keyboard, &mut buffer) {
                Ok(count @ 1..) => {
                    wakeup.inputs = self.reader.read(&buffer[..count], Instant::now())
                }
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {}
                _ => self.obey(Signal::HUP)?,
            }
        }
        wakeup.inputs.extend(self.reader.expire(Instant::now()));
        if wakeup.inputs.contains(&Input::Key(Key::Control('z'))) {
            self.press(Signal::TSTP)?;
            wakeup.inputs.clear();
        }
        while let Some((signal, _)) = self.signals.take() {
            if signal == Signal::WINCH {
                wakeup.is_resized = true;
            } else {
                self.obey(signal)?;
            }
        }
        Ok(wakeup)
    }
}

/// Shows the request until it is answered here, or `outcome` is readable. A request that ends in another way stays a
/// little longer, or the keys that were meant for it would reach the shell or the next command's prompt.
pub fn ask_in_place(home: &Home, request: &str, outcome: BorrowedFd<'_>) -> Result<()> {
    let Some(mut prompt) = feed::open(home, request, &["Ctrl+C cancel"]) else { return Ok(()) };
    let mut console = Console::open()?;
    let mut rows = 0;
    let mut rings = true;
    loop {
        let (now, screen) = (Instant::now(), surface::screen());
        if prompt.can_close(now) {
            return Ok(());
        }
        let area = surface::bottom(prompt.height(screen.width, now));
        if console.surface.is_none() {
            prompt.disarm();
        }
        if std::mem::replace(&mut rows, area.height) != area.height {
            console.surface = None;
        }
        let surface = console.surface.get_or_insert_with(|| {
            if area == screen { Surface::whole() } else { Surface::below_cursor(area.height) }
        });
        surface.draw(area, "", |buffer| prompt.draw(area, buffer, now, Timestamp::now()));
        surface.set_title(&format!("byleave: {}?", prompt.full.request.title));
        if std::mem::take(&mut rings) {
            surface.ring();
        }
        let source = (!prompt.has_ended()).then_some(outcome);
        let wakeup = console.wait(source, [Some(prompt.deadline(now)), None])?;
        if wakeup.is_readable {
            // A command that was allowed elsewhere is held up only for what is open in its prompt.
            let is_allowed =
                feed::show(home, request).is_ok_and(|it| it.state == RequestState::Allowed);
            feed::refresh(home, &mut prompt, Instant::now());
            if !prompt.has_ended() || (is_allowed && prompt.is_choosing()) {
                return Ok(());
            }
            prompt.hints = &["Esc close"];
        }
        if wakeup.is_resized {
            console.surface = None;
        }
        for input in &wakeup.inputs {
            match prompt.take(input, Instant::now()) {
                Some(Reaction::Answer(answer)) => {
                    let has_counted = feed::answer(home, &mut prompt, answer).is_some();
                    if has_counted {
                        return Ok(());
                    }
                }
                Some(Reaction::Pass(Key::Escape)) if prompt.has_ended() => return Ok(()),
                Some(Reaction::Pass(Key::Control('c'))) => console.press(Signal::INT)?,
                _ => {}
            }
        }
    }
}
