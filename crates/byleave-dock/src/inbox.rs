//! `byleave` by itself: every agent's requests, sessions and jobs.

mod arrangement;
mod list;
mod output;
mod ports;
mod reports;
mod typing;

use crate::document::wrapped;
use crate::feed::{self, Content, Feed};
use crate::in_place::Console;
use crate::input::{Input, Key};
use crate::prompt::{Prompt, REPEAT_DELAY, Reaction, rule};
use crate::surface::{self, Surface};
use crate::theme;
use byleave_core::id::SessionId;
use byleave_core::job::Job;
use byleave_core::mode::Mode;
use byleave_core::request::{Request, RequestState};
use byleave_core::text::escape;
use byleave_core::{Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::call::{Cancel, SetMode};
use list::{Item, List};
use output::OutputTail;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use reports::Reports;
use std::time::{Duration, Instant};
use typing::Typing;

const HINTS: &[&str] = &["↑/↓ list", "n next", "/ filter", "g group", "q quit"];

const KEYS_ARE_OFF: &str = "Keys are off, because this looks like typing. Esc turns them on.";

/// A question about the selected session or job.
enum Dialog {
    Mode,
    FullAccess,
    Cancel,
}

#[derive(PartialEq, Eq)]
enum Next {
    GoOn,
    Quit,
}

struct App {
    home: Home,
    feed: Feed,
    list: List,
    prompt: Option<Prompt>,
    /// Of the selected job, if its output is stored.
    output: Option<OutputTail>,
    dialog: Option<Dialog>,
    problem: Option<String>,
    /// The selection moves past it once the broker lists what is left, since an answer can settle others too.
    just_answered: Option<Request>,
    reports: Reports,
    typing: Typing,
}

/// Runs until the person quits.
pub fn inbox(home: Home) -> Result<()> {
    let _starts_the_broker = byleave_protocol::Client::start(&home)?;
    let mut app = App {
        feed: Feed::new(home.clone(), Content::Everything),
        home,
        list: List::default(),
        prompt: None,
        output: None,
        dialog: None,
        problem: None,
        just_answered: None,
        reports: Reports::default(),
        typing: Typing::default(),
    };
    let mut console = Console::open()?;
    let mut newest = None;
    loop {
        let (now, screen) = (Instant::now(), surface::screen());
        if let Some(output) = &mut app.output {
            output.read_if_due(&app.home, now);
        }
        let surface = console.surface.get_or_insert_with(Surface::whole);
        surface.draw(screen, "", |buffer| app.draw(screen, buffer, now));
        let waiting = &app.feed.inbox.waiting;
        let latest = waiting.last().map(|request| request.created_at);
        match waiting.len() {
            0 => surface.set_title("byleave"),
            count => surface.set_title(&format!("({count}) byleave")),
        }
        if latest > newest {
            surface.ring();
            newest = latest;
        }

        let wakeup =
            console.wait(app.feed.source(), [app.next_drawing(now), app.feed.deadline()])?;
        if wakeup.is_resized
            && let Some(surface) = &mut console.surface
        {
            surface.forget();
        }
        // Keys come first, because they were meant for what is on screen.
        for input in &wakeup.inputs {
            if app.take(input) == Next::Quit {
                return Ok(());
            }
        }
        app.feed.reconnect_if_due(Instant::now());
        if wakeup.is_readable {
            app.feed.receive(Instant::now());
            app.follow_inbox();
        }
    }
}

fn paragraph(text: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    let lines = wrapped(&escape(text), width.saturating_sub(2), style);
    lines.into_iter().map(|line| Line::styled(format!(" {line}"), line.style)).collect()
}

/// Draws lines just above a row, and returns the first row that they take.
fn draw_above(row: u16, lines: &[Line<'_>], buffer: &mut Buffer) -> u16 {
    let top = row.saturating_sub(lines.len() as u16);
    for (y, line) in (top..row).zip(lines) {
        buffer.set_line(0, y, line, buffer.area.width);
    }
    top
}

impl App {
    /// When the screen changes by itself, as it does while a request's time runs out or a job prints.
    fn next_drawing(&self, now: Instant) -> Option<Instant> {
        if let Some(output) = &self.output {
            return Some(output.due);
        }
        match &self.prompt {
            Some(prompt) => Some(prompt.deadline(now)),
            None if self.feed.inbox.waiting.is_empty() => None,
            None => Some(now + Duration::from_secs(1)),
        }
    }

    fn follow_inbox(&mut self) {
        let inbox = &self.feed.inbox;
        let is_listed = |id: &str| inbox.waiting.iter().any(|request| request.id == id);
        self.reports.update(&self.home);
        if let Some(prompt) = &mut self.prompt
            && (prompt.has_ended() || !is_listed(&prompt.full.request.id))
        {
            feed::refresh(&self.home, prompt, Instant::now());
        }
        let answered = self.just_answered.take_if(|answered| !is_listed(&answered.id));
        if let Some(answered) = &answered {
            self.list.move_past(inbox, answered);
        }
        self.list.follow(inbox);
        self.follow_selection();
        if let Some(prompt) = &mut self.prompt
            && answered.is_some()
        {
            // The answer's key may still be down.
            prompt.guard = REPEAT_DELAY;
        }
    }

    /// A prompt stays for as long as its request is selected, even when that ends.
    fn follow_selection(&mut self) {
        let is_selected = |request: &Request| self.list.selected == Some(Item::request(request));
        self.just_answered.take_if(|answered| !is_selected(answered));
        if !self.prompt.as_ref().is_some_and(|prompt| is_selected(&prompt.full.request)) {
            let waiting = self.feed.inbox.waiting.iter().find(|request| is_selected(request));
            self.prompt = waiting.and_then(|request| feed::open(&self.home, &request.id, HINTS));
        }
        let job =
            self.list.selected_job(&self.feed.inbox).filter(|job| job.service || job.submitted);
        if self.output.as_ref().map(|output| &output.job) != job.map(|job| &job.id) {
            self.output = job.map(|job| OutputTail::new(job.id.clone(), Instant::now()));
        }
    }

    fn shows_ended_request(&self) -> bool {
        matches!(self.list.selected, Some(Item::Request(_)))
            && self.prompt.as_ref().is_none_or(Prompt::has_ended)
    }

    fn take(&mut self, input: &Input) -> Next {
        let now = Instant::now();
        match input {
            Input::Key(Key::Control('c')) => return Next::Quit,
            _ if self.list.arrangement.is_editing => self.edit_filter(input, now),
            Input::Key(key) if self.prompt.as_ref().is_none_or(Prompt::is_choosing) => {
                return self.take_key(*key, now);
            }
            _ => {
                self.pass_to_prompt(input, now);
            }
        }
        Next::GoOn
    }

    fn edit_filter(&mut self, input: &Input, now: Instant) {
        self.list.arrangement.edit(input);
        if !self.list.arrangement.is_editing {
            self.list.follow_filter(&self.feed.inbox);
            self.follow_selection();
            // The slash may have been part of a sentence, which goes on.
            if let Some(prompt) = &mut self.prompt {
                prompt.note_typing(now);
            }
        }
    }

    /// For a key that is not for something open in the prompt.
    fn take_key(&mut self, key: Key, now: Instant) -> Next {
        match key {
            Key::Char(_) | Key::Backspace | Key::Enter if self.typing.is_under_way(now) => {
                self.note_stray(now);
                return Next::GoOn;
            }
            Key::Escape | Key::Tab | Key::Up | Key::Down | Key::Click(..) => {
                self.typing = Typing::default()
            }
            Key::Char('g' | 'j' | 'k' | 'n') => self.typing.note_command(now),
            _ => {}
        }
        self.problem = None;
        if let Some(dialog) = self.dialog.take() {
            self.problem = self.answer_dialog(dialog, key).err().map(|failure| failure.cause);
            if matches!(key, Key::Char(c) if !matches!(c, '1'..='5' | 'y' | 'n')) {
                self.note_stray(now);
            }
            return Next::GoOn;
        }
        let inbox = &self.feed.inbox;
        match (&self.list.selected, key) {
            (_, Key::Char('q')) => return Next::Quit,
            (_, Key::Escape) => self.reports.dismiss(),
            (_, Key::Up | Key::Char('k') | Key::Wheel(..0)) => self.list.step(inbox, -1),
            (_, Key::Down | Key::Char('j') | Key::Wheel(_)) => self.list.step(inbox, 1),
            (_, Key::Char('n') | Key::Tab) => self.list.next_request(inbox),
            (Some(Item::Session(_)), Key::Char('m') | Key::Enter) => {
                self.dialog = Some(Dialog::Mode)
            }
            (Some(Item::Job(_)), Key::Char('x') | Key::Enter)
            | (Some(Item::Port(..)), Key::Char('x')) => {
                self.dialog = self.list.selected_job(inbox).map(|_| Dialog::Cancel)
            }
            (_, Key::Char('/')) => self.list.arrangement.is_editing = true,
            (_, Key::Char('g')) => self.list.arrangement.next_grouping(),
            (_, Key::Char('o')) => self.change_port(ports::open, now),
            (_, Key::Char('c')) => self.change_port(ports::close, now),
            // What follows it is a message, which now has nowhere to go.
            (_, Key::Char('4')) if self.shows_ended_request() => self.note_stray(now),
            (_, Key::Char(c)) if !matches!(c, '1'..='5') => self.note_stray(now),
            _ => {
                if let Some(Key::Click(_, row)) = self.pass_to_prompt(&Input::Key(key), now) {
                    self.list.click(row);
                }
            }
        }
        self.follow_selection();
        Next::GoOn
    }

    /// Opens or closes the selected port. With none, the key was no command.
    fn change_port(&mut self, change: fn(&Home, &Job, u16) -> Result<()>, now: Instant) {
        let Some((job, port)) = self.list.selected_port(&self.feed.inbox) else {
            return self.note_stray(now);
        };
        self.typing.note_command(now);
        if let Err(failure) = change(&self.home, job, port.number) {
            self.problem = Some(match failure.hint {
                Some(hint) => format!("{}; {hint}", failure.cause),
                None => failure.cause,
            });
        }
    }

    fn note_stray(&mut self, now: Instant) {
        self.typing.note_stray(now);
        // The person has not seen that the request ended, so no pause shows that they are done.
        self.typing.is_locked |= self.shows_ended_request();
        if let Some(prompt) = &mut self.prompt {
            prompt.note_typing(now);
        }
    }

    /// Returns a key that is not the prompt's.
    fn pass_to_prompt(&mut self, input: &Input, now: Instant) -> Option<Key> {
        let Some(prompt) = &mut self.prompt else {
            return if let Input::Key(key) = input { Some(*key) } else { None };
        };
        match prompt.take(input, now)? {
            Reaction::Pass(key) => Some(key),
            Reaction::Answer(answer) => {
                let answered = feed::answer(&self.home, prompt, answer)?;
                self.reports.add(answered.clone());
                self.prompt = None;
                self.just_answered = Some(answered);
                None
            }
        }
    }

    /// Any other key closes the dialog.
    fn answer_dialog(&mut self, dialog: Dialog, key: Key) -> Result<()> {
        let set = |session: &SessionId, mode| {
            feed::call(&self.home, &SetMode { session: session.to_string(), mode, warned: true })
                .map(drop)
        };
        match (dialog, &self.list.selected, key) {
            (Dialog::Mode, Some(Item::Session(session)), Key::Char(digit @ '1'..='5')) => {
                match Mode::ALL[usize::from(digit as u8 - b'1')] {
                    Mode::FullAccess => self.dialog = Some(Dialog::FullAccess),
                    mode => return set(session, mode),
                }
            }
            (Dialog::FullAccess, Some(Item::Session(session)), Key::Char('y')) => {
                return set(session, Mode::FullAccess);
            }
            (Dialog::Cancel, Some(Item::Job(job) | Item::Port(job, _)), Key::Char('y')) => {
                return feed::call(&self.home, &Cancel { job: job.clone() }).map(drop);
            }
            _ => {}
        }
        Ok(())
    }

    fn foot(&self, width: usize) -> Vec<Line<'static>> {
        let text = |text: &str, style| paragraph(text, width, style);
        let mut lines = match &self.problem {
            Some(problem) => text(problem, theme::DANGER),
            None => Vec::new(),
        };
        let hints = match (&self.dialog, &self.list.selected) {
            _ if self.list.arrangement.is_editing => "Type to filter · Enter keep · Esc clear",
            (Some(Dialog::Mode), _) => {
                lines.push(rule("Change the mode", width, theme::ACCENT));
                lines.extend(Mode::ALL.iter().zip(1..).flat_map(|(mode, number)| {
                    text(&format!("{number}. {mode:<12} {}", mode.description()), theme::PLAIN)
                }));
                "1-5 choose · Esc back"
            }
            (Some(Dialog::FullAccess), _) => {
                lines.push(rule("Give this session full access?", width, theme::DANGER));
                lines.extend(text(&format!("{}.", Mode::FULL_ACCESS_WARNING), theme::DANGER));
                "y accept · Esc back"
            }
            (Some(Dialog::Cancel), _) => {
                lines.push(rule("Kill this command?", width, theme::ACCENT));
                "y kill it · Esc back"
            }
            (None, Some(Item::Session(_))) => "m change mode · ↑/↓ move · n next · q quit",
            (None, Some(Item::Job(_) | Item::Port(..)))
                if self.list.selected_job(&self.feed.inbox).is_some() =>
            {
                match self.list.selected_port(&self.feed.inbox).map(|(_, port)| port.opened_as) {
                    Some(None) => "o open the port · x cancel · ↑/↓ move · n next · q quit",
                    Some(Some(_)) => "c close the port · x cancel · ↑/↓ move · n next · q quit",
                    None => "x cancel · ↑/↓ move · n next · q quit",
                }
            }
            (None, _) => {
                if let Some(request) = self.list.selected_request(&self.feed.inbox)
                    && request.state != RequestState::Waiting
                {
                    lines.extend(text(&request.ending_report(), theme::STRONG));
                }
                "↑/↓ move · n next request · / filter · g group · q quit"
            }
        };
        [lines, text(hints, theme::QUIET)].concat()
    }

    fn draw(&mut self, screen: Rect, buffer: &mut Buffer, now: Instant) {
        let clock = Timestamp::now();
        let width = usize::from(screen.width);
        let mut foot = Vec::new();
        if let Some(output) = &self.output {
            foot.push(rule("Output", width, theme::QUIET));
            foot.extend(output.rows(width, usize::from(screen.height / 3)));
        }
        foot.extend(self.foot(width));
        // A prompt would offer keys that the filter takes.
        let top = match self.prompt.as_mut().filter(|_| !self.list.arrangement.is_editing) {
            Some(prompt) => {
                let wanted = prompt.height(screen.width, now);
                // The list keeps a few rows, unless the prompt needs them to be read.
                let area = surface::bottom(if prompt.is_choosing() {
                    wanted.min(screen.height.saturating_sub(5).max(18))
                } else {
                    wanted
                });
                prompt.draw(area, buffer, now, clock);
                area.y
            }
            None => draw_above(screen.height, &foot, buffer),
        };
        let mut sentences = self.reports.sentences();
        if self.typing.is_locked {
            sentences.push((KEYS_ARE_OFF.to_owned(), theme::SELECTED));
        }
        let notes: Vec<Line<'_>> =
            sentences.iter().flat_map(|(text, style)| paragraph(text, width, *style)).collect();
        let top = draw_above(top, &notes, buffer);
        self.list.draw(&self.feed, Rect { height: top, ..screen }, buffer, clock);
    }
}
