//! The prompt at the bottom of a hosted program's own terminal.
//!
//! While nothing waits, bytes pass in both directions untouched, and an emulator only follows along. While a prompt is
//! up, the program's output is held back and the emulator shows its screen above the prompt. Closing restores the
//! screen as it was and then plays the held output, so the terminal ends up as if the prompt had never been there.

use crate::feed::{self, Content, Feed};
use crate::input::{Input, Key, Reader};
use crate::prompt::{Prompt, REPEAT, REPEAT_DELAY, Reaction};
use crate::sequence::Sequence;
use crate::surface::{self, Surface};
use byleave_core::Timestamp;
use byleave_core::request::{ClaimState, FullRequest, Request};
use byleave_core::text::shorten;
use byleave_host::home::Home;
use byleave_host::relay::EventHandler;
use byleave_host::terminal;
use ratatui::layout::Rect;
use std::num::NonZeroU16;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

const HINTS: &[&str] = &["Esc hide (Ctrl+] shows)"];
const HINTS_WITH_NEXT: &[&str] = &["Tab next request", "Esc hide (Ctrl+] shows)"];
const HINTS_AT_END: &[&str] = &["Esc close"];
/// Long enough to read why nothing ran.
const REFUSAL_LINGER: Duration = Duration::from_secs(10);
const MAX_HELD: usize = 4 << 20;
/// Makes some terminals type their "answerback" text, which nothing tells from keys.
const ENQUIRY: u8 = 0x05;
/// How long a prompt waits for the program to finish an escape sequence.
const TIMEOUT: Duration = Duration::from_millis(100);
const FRAME: Duration = Duration::from_millis(30);

pub struct Docked {
    home: Home,
    feed: Feed,
    is_ours: Box<dyn Fn(&Request) -> bool>,
    reader: Reader,
    emulator: vt100::Parser,
    output: Sequence,
    /// The sequence that the program is in the middle of.
    unfinished: Vec<u8>,
    held: Vec<u8>,
    prompt: Option<Prompt>,
    surface: Option<Surface>,
    /// The rows above the prompt, as they were last drawn.
    backdrop: Vec<String>,
    is_hidden: bool,
    /// Whether keys belong to the prompt, as they also do while it has stepped aside for a query.
    is_up: bool,
    newest: Option<Timestamp>,
    /// The prompt is to be drawn by then.
    due: Option<Instant>,
    /// Whether the next drawing rings the bell.
    rings: bool,
    /// Until then, keys may be the tail of an answer: one held down, an Enter out of habit, a second click.
    answered_until: Option<Instant>,
    /// What was allowed here, and has not been claimed yet.
    unclaimed: Vec<FullRequest>,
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
            feed: Feed::new(home.clone(), Content::WaitingRequests),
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
            answered_until: None,
            unclaimed: Vec::new(),
            unfinished: Vec::new(),
            is_up: false,
            newest: None,
        }
    }

    fn step_aside(&mut self) {
        if self.surface.take().is_some() {
            let _ = terminal::write(&std::mem::take(&mut self.held));
            self.backdrop.clear();
        }
    }

    fn close(&mut self) {
        self.step_aside();
        self.is_up = false;
    }

    /// A prompt that is up stays on its request, even when that ends. With none, the oldest request gets one.
    fn follow_inbox(&mut self, now: Instant) {
        let waiting: Vec<&Request> =
            self.feed.inbox.waiting.iter().filter(|request| (self.is_ours)(request)).collect();
        if let Some(prompt) = &mut self.prompt {
            let is_listed = waiting.iter().any(|request| request.id == prompt.full.request.id);
            if prompt.has_ended() || (!is_listed && self.is_up) {
                feed::refresh(&self.home, prompt, now);
            } else if !is_listed {
                self.prompt = None;
            }
        }
        if self.prompt.is_none() {
            self.prompt =
                waiting.iter().find_map(|request| feed::open(&self.home, &request.id, HINTS));
            if let Some(prompt) = &mut self.prompt
                && self.is_up
            {
                prompt.guard = REPEAT_DELAY;
            }
            self.is_hidden = false;
        }
        let latest = waiting.last().map(|request| request.created_at);
        if latest > self.newest {
            self.newest = latest;
            self.is_hidden = false;
            self.rings = true;
        }
        self.due = Some(now);
        let Some(prompt) = &mut self.prompt else { return self.close() };
        prompt.others_waiting =
            waiting.iter().filter(|request| request.id != prompt.full.request.id).count();
        prompt.hints = match (prompt.has_ended(), prompt.others_waiting) {
            (false, _) => HINTS,
            (true, 0) => HINTS_AT_END,
            (true, _) => HINTS_WITH_NEXT,
        };
    }

    /// Leaves the prompt's request for the next, or for the program's screen.
    fn move_on(&mut self, now: Instant) {
        if let Some(left) = self.prompt.take() {
            self.feed.inbox.waiting.retain(|request| request.id != left.full.request.id);
        }
        self.follow_inbox(now);
    }

    /// Tells of each approval from here that has come to nothing.
    fn follow_claims(&mut self, now: Instant) {
        for full in std::mem::take(&mut self.unclaimed) {
            match feed::show(&self.home, &full.request.id) {
                Ok(request) if request.claim == Some(ClaimState::Refused) => {
                    self.report_refusal(FullRequest { request, ..full }, now)
                }
                Ok(request) if request.claim != Some(ClaimState::Pending) => {}
                _ => self.unclaimed.push(full),
            }
        }
    }

    fn report_refusal(&mut self, full: FullRequest, now: Instant) {
        let prompt = match &mut self.prompt {
            Some(other) => {
                let summary = shorten(&full.request.summary, 40);
                let report = full.request.claim_report().unwrap_or_default();
                other.notice = Some(format!("Allowed `{summary}`. {report}"));
                other
            }
            None => {
                let report = full.request.ending_report();
                let own = self.prompt.insert(Prompt::new(full, HINTS_AT_END));
                own.end(report, now);
                own
            }
        };
        prompt.linger = REFUSAL_LINGER;
        self.is_hidden = false;
        self.rings = true;
    }

    fn take(&mut self, input: Input, typed: &mut Vec<u8>, now: Instant) {
        if let Input::Reply(reply) = &input {
            return typed.extend(reply);
        }
        let Some(prompt) = &mut self.prompt else { return };
        self.due = Some(now);
        match prompt.take(&input, now) {
            Some(Reaction::Answer(answer)) => {
                let Some(answered) = feed::answer(&self.home, prompt, answer) else { return };
                if answered.claim.is_some() {
                    self.unclaimed.push(prompt.full.clone());
                }
                self.answered_until = Some(Instant::now() + REPEAT_DELAY);
                self.move_on(now);
            }
            Some(Reaction::Pass(Key::Tab)) if prompt.has_ended() => self.move_on(now),
            Some(Reaction::Pass(Key::Escape)) => self.is_hidden = true,
            Some(Reaction::Pass(Key::Control(letter @ ('c' | 'z')))) => {
                self.is_hidden = letter == 'c';
                typed.push(letter as u8 & 0x1f);
            }
            _ => {}
        }
        if self.is_hidden {
            self.close();
            if self.prompt.as_ref().is_some_and(Prompt::has_ended) {
                self.move_on(now);
                self.is_hidden = true;
            }
        }
    }

    fn draw(&mut self, now: Instant) {
        let Some(prompt) = self.prompt.as_mut().filter(|_| !self.is_hidden) else {
            self.due = None;
            return;
        };
        if !self.is_up && self.reader.is_in_paste(now) {
            self.due = Some(now + FRAME);
            return;
        }
        if self.surface.is_none() && self.output != Sequence::Outside {
            if self.due.is_some_and(|due| now < due + TIMEOUT) {
                return;
            }
            // The unfinished sequence is cancelled now, and begun again after the prompt.
            let _ = terminal::write(b"\x18");
            self.held = self.unfinished.clone();
        }
        if !std::mem::replace(&mut self.is_up, true) {
            prompt.disarm();
        }
        let screen = self.emulator.screen();
        let surface = self.surface.get_or_insert_with(|| Surface::over(screen));
        let area = surface::bottom(prompt.height(surface::screen().width, now));
        let shown = rows_above_prompt(screen, area);
        let changed =
            shown.iter().enumerate().filter(|(row, text)| self.backdrop.get(*row) != Some(text));
        let backdrop: String = changed
            .map(|(row, text)| format!("\x1b[{};1H\x1b[m\x1b[2K{}", row + 1, within_row(text)))
            .collect();
        surface.draw(area, &backdrop, |buffer| prompt.draw(area, buffer, now, Timestamp::now()));
        surface.set_title(&format!("byleave: {}?", prompt.full.request.title));
        if std::mem::take(&mut self.rings) {
            surface.ring();
        }
        self.backdrop = shown;
        self.due = Some(prompt.deadline(now));
    }
}

/// The end of the program's screen, as one formatted text for each row above the prompt's area.
fn rows_above_prompt(screen: &vt100::Screen, area: Rect) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for (formatted, plain) in screen.rows_formatted(0, area.width).zip(screen.rows(0, area.width)) {
        rows.push(if plain.trim().is_empty() { String::new() } else { formatted });
    }
    // Agents keep their input box at the bottom, so gaps are closed to leave more of the conversation in view.
    rows.dedup_by(|row, above| row.is_empty() && above.is_empty());
    let room = usize::from(area.y);
    rows.drain(..rows.len().saturating_sub(room));
    rows.resize(room, String::new());
    rows
}

/// The program waits for the terminal's reply to these, so they cannot be held back.
fn is_query(sequence: &[u8]) -> bool {
    matches!(
        sequence,
        [0x1b, b'[', .., b'n' | b'c']
            | [0x1b, b'[', .., b'$', b'p']
            | [0x1b, b'[', b'?', b'u']
            | [0x1b, b'[', b'>', .., b'q']
            | [0x1b, b']', .., b'?', 0x07]
            | [0x1b, b']', .., b'?', 0x1b, b'\\']
    )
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

impl EventHandler for Docked {
    fn watched(&self) -> Vec<BorrowedFd<'_>> {
        self.feed.source().into_iter().collect()
    }

    fn timeout(&self) -> Option<Duration> {
        surface::time_until([self.feed.deadline(), self.reader.deadline(), self.due])
            .map(|left| left.max(Duration::from_millis(1)))
    }

    fn step(&mut self, ready: &[bool], typed: &mut Vec<u8>) {
        let now = Instant::now();
        self.feed.reconnect_if_due(now);
        if ready.first() == Some(&true) {
            self.feed.receive(now);
            self.follow_claims(now);
            self.follow_inbox(now);
        }
        // While another request waits, only the person moves on.
        let is_over = |prompt: &Prompt| prompt.others_waiting == 0 && prompt.can_close(now);
        if self.prompt.as_ref().is_some_and(is_over) {
            self.move_on(now);
        }
        if let Some(escape) = self.reader.expire(now)
            && self.is_up
        {
            self.take(escape, typed, now);
        }
        if self.due.is_some_and(|due| now >= due) {
            self.draw(now);
        }
    }

    fn input(&mut self, bytes: &[u8], typed: &mut Vec<u8>) {
        let now = Instant::now();
        let inputs = self.reader.read(bytes, now);
        let is_mouse = bytes.starts_with(b"\x1b[<");
        let is_release = inputs.is_empty() && bytes.starts_with(b"\x1b[") && bytes.ends_with(b"u");
        let is_answer = is_mouse
            || is_release
            || matches!(inputs[..], [Input::Key(Key::Char('1'..='5') | Key::Enter)]);
        if self.is_up {
            for input in inputs {
                self.take(input, typed, now);
            }
        } else if self.prompt.is_some() && inputs == [Input::Key(Key::Control(']'))] {
            self.is_hidden = false;
            self.due = Some(now);
        } else if let Some(until) =
            self.answered_until.as_mut().filter(|until| now < **until && is_answer)
        {
            *until = (*until).max(if is_mouse { now } else { now + REPEAT });
        } else {
            self.reader.note_passed();
            typed.extend(bytes);
        }
    }

    fn output(&mut self, bytes: &[u8]) {
        // The emulator only paints the backdrop, so a fault in it must not end the program.
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.emulator.process(bytes)))
            .is_err()
        {
            self.emulator = vt100::Parser::new(size().0, size().1, 0);
        }
        let mut asks = false;
        for byte in bytes {
            let before = self.output;
            self.output = before.after(*byte);
            if (before != Sequence::Outside || self.output != Sequence::Outside)
                && self.unfinished.len() < MAX_HELD
            {
                self.unfinished.push(*byte);
            }
            if self.output == Sequence::Outside {
                asks |= is_query(&self.unfinished);
                self.unfinished.clear();
            }
        }
        if self.surface.is_none() {
            let _ = terminal::write(bytes);
            return;
        }

        self.held.extend(bytes.iter().filter(|byte| **byte != ENQUIRY));
        let now = Instant::now();
        self.due = Some(self.due.map_or(now, |due| due.min(now + FRAME)));
        if asks || self.held.len() > MAX_HELD {
            self.step_aside();
            self.due = Some(now);
        }
    }

    fn resized(&mut self) {
        let (rows, columns) = size();
        self.emulator.set_size(rows, columns);
        self.backdrop.clear();
        if let Some(surface) = &mut self.surface {
            surface.forget();
        }
        self.due = Some(Instant::now());
    }

    fn release(&mut self) {
        self.close();
        self.due = Some(Instant::now());
    }
}
