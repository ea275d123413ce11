//! The prompt at the bottom of a hosted program's own terminal.
//!
//! While nothing waits, bytes pass in both directions untouched, and an emulator only follows along. While a prompt is
//! up, the program's output is held back and the emulator shows its screen above the prompt. Closing restores the
//! screen as it was and then plays the held output, so the terminal ends up as if the prompt had never been there.

use crate::feed::{self, Feed};
use crate::input::{Input, Key, Reader};
use crate::prompt::{GUARD, Outcome, Prompt};
use crate::sequence::Sequence;
use crate::surface::{self, Surface};
use byleave_assess::home::Home;
use byleave_core::Timestamp;
use byleave_core::request::Request;
use byleave_sandbox::{Companion, Flow, terminal};
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

const HINTS: &[&str] = &["Esc hide (Ctrl+] shows)"];
const MAX_HELD: usize = 4 << 20;
/// The program waits for the terminal to reply to these, so they cannot be held back.
const QUERIES: &[&[u8]] = &[
    b"[6n",
    b"[5n",
    b"\x1b[c",
    b"\x1b[0c",
    b"\x1b[>c",
    b"\x1b[?u",
    b"\x1b[>q",
    b"\x1b[>0q",
    b"$p",
    b";?\x07",
    b";?\x1b",
];
/// Makes some terminals type their "answerback" text, which nothing tells from keys.
const ENQUIRY: u8 = 0x05;
/// How long a prompt waits for the program to finish an escape sequence.
const PATIENCE: Duration = Duration::from_millis(100);
const FRAME: Duration = Duration::from_millis(30);

pub struct Docked {
    home: Home,
    feed: Feed,
    is_ours: Box<dyn Fn(&Request) -> bool>,
    reader: Reader,
    emulator: vt100::Parser,
    output: Sequence,
    held: Vec<u8>,
    prompt: Option<Prompt>,
    surface: Option<Surface>,
    /// The rows above the prompt, as they were last drawn.
    backdrop: Vec<String>,
    is_hidden: bool,
    /// The prompt is to be drawn by then.
    due: Option<Instant>,
    rings: bool,
    closed_at: Option<Instant>,
}

fn size() -> (NonZeroU16, NonZeroU16) {
    let screen = surface::screen();
    // The emulator needs room for a wide character.
    let at_least_two = |count: u16| NonZeroU16::MIN.saturating_add(count.max(2) - 1);
    (at_least_two(screen.height), at_least_two(screen.width))
}

impl Docked {
    /// Shows the requests that `is_ours` picks.
    pub fn new(home: Home, is_ours: impl Fn(&Request) -> bool + 'static) -> Self {
        let (rows, columns) = size();
        Self {
            feed: Feed::new(home.clone(), true),
            home,
            is_ours: Box::new(is_ours),
            reader: Reader::default(),
            emulator: vt100::Parser::new(rows, columns, 0),
            output: Sequence::Outside,
            held: Vec::new(),
            prompt: None,
            surface: None,
            backdrop: Vec::new(),
            is_hidden: false,
            due: None,
            rings: false,
            closed_at: None,
        }
    }

    fn close(&mut self) {
        if self.surface.take().is_some() {
            let _ = terminal::write(&std::mem::take(&mut self.held));
            self.backdrop.clear();
            self.closed_at = Some(Instant::now());
        }
    }

    /// Keeps the prompt on its request for as long as that waits, and then moves to the oldest.
    fn follow_inbox(&mut self, now: Instant) {
        let waiting: Vec<&Request> =
            self.feed.inbox.waiting.iter().filter(|request| (self.is_ours)(request)).collect();
        if !self.prompt.as_ref().is_some_and(|prompt| {
            waiting.iter().any(|request| request.id == prompt.full.request.id)
        }) {
            self.prompt =
                waiting.iter().find_map(|request| feed::open(&self.home, &request.id, HINTS));
            (self.is_hidden, self.rings) = (false, true);
        }
        self.due = Some(now);
        match &mut self.prompt {
            Some(prompt) => prompt.others_waiting = waiting.len() - 1,
            None => self.close(),
        }
    }

    fn take(&mut self, input: Input, typed: &mut Vec<u8>, now: Instant) {
        if let Input::Reply(reply) = &input {
            return typed.extend(reply);
        }
        let Some(prompt) = &mut self.prompt else { return };
        self.due = Some(now);
        match prompt.take(&input, now) {
            Some(Outcome::Answer(answer)) => _ = feed::answer(&self.home, prompt, answer),
            Some(Outcome::Pass(Key::Escape)) => self.is_hidden = true,
            Some(Outcome::Pass(Key::Control(letter @ ('c' | 'z')))) => {
                self.is_hidden = letter == 'c';
                typed.push(letter as u8 & 0x1f);
            }
            _ => {}
        }
        if self.is_hidden {
            self.close();
        }
    }

    fn draw(&mut self, now: Instant) {
        let Some(prompt) = self.prompt.as_mut().filter(|_| !self.is_hidden) else {
            self.due = None;
            return;
        };
        if self.surface.is_none() && self.output != Sequence::Outside {
            if self.due.is_some_and(|due| now < due + PATIENCE) {
                return;
            }
            let _ = terminal::write(b"\x18");
        }
        let screen = self.emulator.screen();
        let surface = self.surface.get_or_insert_with(|| {
            prompt.disarm();
            Surface::over(screen)
        });
        let area = surface::bottom(prompt.height(surface::screen().width, now));
        let rows: Vec<String> = screen.rows_formatted(0, area.width).collect();
        let used = screen
            .rows(0, area.width)
            .enumerate()
            .filter(|(_, row)| !row.trim().is_empty())
            .last()
            .map_or(0, |(row, _)| row + 1);
        let shown: Vec<String> = rows
            .into_iter()
            .skip(used.saturating_sub(area.y.into()))
            .chain(std::iter::repeat(String::new()))
            .take(area.y.into())
            .collect();
        let changed =
            shown.iter().enumerate().filter(|(row, text)| self.backdrop.get(*row) != Some(text));
        let backdrop: String = changed
            .map(|(row, text)| format!("\x1b[{};1H\x1b[m\x1b[2K{}", row + 1, within_row(text)))
            .collect();
        surface.draw(area, &backdrop, |buffer| prompt.draw(area, buffer, now, Timestamp::now()));
        surface.set_title(
            &format!("byleave: {}?", prompt.full.request.title),
            std::mem::take(&mut self.rings),
        );
        (self.backdrop, self.due) = (shown, Some(prompt.deadline(now)));
    }
}

/// A row of the emulator's, less any move to another row, which could write over the prompt.
fn within_row(formatted: &str) -> String {
    let mut pieces = formatted.split("\x1b[");
    let start = pieces.next().unwrap_or_default().to_owned();
    let kept = pieces.map(|piece| match piece.find(|c: char| c.is_ascii_alphabetic()) {
        Some(end) if piece[end..].starts_with('H') => format!(
            "\x1b[{}G{}",
            piece[..end].split_once(';').map_or("1", |(_, column)| column),
            &piece[end + 1..]
        ),
        _ => format!("\x1b[{piece}"),
    });
    [start].into_iter().chain(kept).collect::<String>().replace(['\r', '\n'], "")
}

impl Companion for Docked {
    fn watched(&self) -> Vec<BorrowedFd<'_>> {
        self.feed.source().into_iter().collect()
    }

    fn timeout(&self) -> Option<Duration> {
        surface::time_until([self.feed.deadline(), self.reader.deadline(), self.due])
            .map(|left| left.max(Duration::from_millis(1)))
    }

    fn step(&mut self, ready: &[bool], typed: &mut Vec<u8>) -> Flow {
        let now = Instant::now();
        if self.feed.update(ready.first() == Some(&true), now) {
            self.follow_inbox(now);
        }
        if let Some(escape) = self.reader.expire(now).filter(|_| self.surface.is_some()) {
            self.take(escape, typed, now);
        }
        if self.due.is_some_and(|due| now >= due) {
            self.draw(now);
        }
        Flow::Continue
    }

    fn input(&mut self, bytes: &[u8], typed: &mut Vec<u8>) {
        let now = Instant::now();
        let inputs = self.reader.read(bytes, now);
        // A key that is held down, or an Enter out of habit, is still part of the answer.
        let is_late_answer = || {
            self.closed_at.is_some_and(|at| now < at + GUARD)
                && !self.is_hidden
                && matches!(inputs[..], [Input::Key(Key::Char('1'..='5') | Key::Enter)])
        };
        if self.surface.is_some() {
            inputs.into_iter().for_each(|input| self.take(input, typed, now));
        } else if self.prompt.is_some() && inputs == [Input::Key(Key::Control(']'))] {
            (self.is_hidden, self.due) = (false, Some(now));
        } else if !is_late_answer()
            && !(bytes.starts_with(b"\x1b[<")
                && self.emulator.screen().mouse_protocol_mode() == vt100::MouseProtocolMode::None)
        {
            typed.extend(bytes);
        }
    }

    fn output(&mut self, bytes: &[u8]) {
        self.emulator.process(bytes);
        self.output = bytes.iter().fold(self.output, |sequence, byte| sequence.after(*byte));
        if self.surface.is_none() {
            let _ = terminal::write(bytes);
            return;
        }
        let recent = self.held.len().saturating_sub(8);
        self.held.extend(bytes.iter().filter(|byte| **byte != ENQUIRY));
        let now = Instant::now();
        self.due = Some(self.due.map_or(now, |due| due.min(now + FRAME)));
        let asks = QUERIES
            .iter()
            .any(|query| self.held[recent..].windows(query.len()).any(|window| window == *query));
        if asks || self.held.len() > MAX_HELD {
            // The prompt is drawn again at once, and what arrives until then is nobody's key.
            self.close();
            self.due = Some(now);
        }
    }

    fn resized(&mut self) {
        let (rows, columns) = size();
        self.emulator.set_size(rows, columns);
        self.backdrop.clear();
        self.surface.iter_mut().for_each(Surface::forget);
        self.due = Some(Instant::now());
    }

    fn release(&mut self) {
        self.close();
        self.due = Some(Instant::now());
    }
}
