//! `byleave` by itself: every agent's requests, sessions and jobs.

mod list;

use crate::document::wrapped;
use crate::feed::{self, Feed};
use crate::in_place::Console;
use crate::input::{Input, Key};
use crate::prompt::{Outcome, Prompt, REPEAT_DELAY, rule};
use crate::surface::{self, Surface};
use crate::theme;
use byleave_assess::home::Home;
use byleave_core::mode::Mode;
use byleave_core::text::escape;
use byleave_core::{Result, Timestamp};
use byleave_protocol::call::{Cancel, SetMode};
use list::{Item, List};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use std::time::Instant;

const HINTS: &[&str] = &["↑/↓ list", "n next", "q quit"];

/// A question about the selected session or job.
enum Dialog {
    Mode,
    FullAccess,
    Cancel,
}

struct App {
    home: Home,
    feed: Feed,
    list: List,
    prompt: Option<Prompt>,
    dialog: Option<Dialog>,
    problem: Option<String>,
    /// The next prompt follows an answer at once, whose key may still be down.
    has_answered: bool,
}

/// Runs until the person quits.
pub fn inbox(home: Home) -> Result<()> {
    let _starts_the_broker = byleave_protocol::Client::start(&home)?;
    let mut app = App {
        feed: Feed::new(home.clone(), false),
        home,
        list: List::default(),
        prompt: None,
        dialog: None,
        problem: None,
        has_answered: false,
    };
    let mut console = Console::open()?;
    let mut newest = None;
    loop {
        let (now, screen) = (Instant::now(), surface::screen());
        let surface = console.surface.get_or_insert_with(Surface::whole);
        surface.draw(screen, "", |buffer| app.draw(screen, buffer, now));
        let waiting = &app.feed.inbox.waiting;
        let latest = waiting.last().map(|request| request.created_at);
        surface.set_title(
            &if waiting.is_empty() {
                "byleave".into()
            } else {
                format!("({}) byleave", waiting.len())
            },
            latest > newest,
        );
        newest = newest.max(latest);

        let tick = app
            .prompt
            .as_ref()
            .map(|prompt| prompt.deadline(now))
            .or(latest.map(|_| now + std::time::Duration::from_secs(1)));
        let wakeup = console.wait(app.feed.source(), [tick, app.feed.deadline()])?;
        console.surface.iter_mut().filter(|_| wakeup.is_resized).for_each(Surface::forget);
        // Keys first: they were meant for what is on screen.
        if !wakeup.inputs.iter().all(|input| app.take(input)) {
            return Ok(());
        }
        if app.feed.update(wakeup.is_readable, Instant::now()) {
            app.list.follow(&app.feed.inbox);
            app.follow_selection();
        }
    }
}

impl App {
    fn follow_selection(&mut self) {
        let waiting = &self.feed.inbox.waiting;
        let selected = waiting
            .iter()
            .find(|request| self.list.selected == Some(Item::Request(request.id.clone())));
        if selected.map(|request| &request.id)
            != self.prompt.as_ref().map(|prompt| &prompt.full.request.id)
        {
            self.prompt = selected.and_then(|request| feed::open(&self.home, &request.id, HINTS));
            if let Some(prompt) =
                self.prompt.as_mut().filter(|_| std::mem::take(&mut self.has_answered))
            {
                prompt.guard = REPEAT_DELAY;
            }
        }
    }

    /// False to quit.
    fn take(&mut self, input: &Input) -> bool {
        let is_for_list = matches!(input, Input::Key(Key::Up | Key::Down))
            && self.prompt.as_ref().is_none_or(Prompt::is_choosing);
        let key = match (&mut self.prompt, input) {
            (Some(prompt), _) if !is_for_list => match prompt.take(input, Instant::now()) {
                Some(Outcome::Pass(key)) => key,
                Some(Outcome::Answer(answer)) => {
                    if feed::answer(&self.home, prompt, answer) {
                        // Nothing is selected for a moment, so the next request that the broker lists will be.
                        self.feed
                            .inbox
                            .waiting
                            .retain(|request| request.id != prompt.full.request.id);
                        (self.list.selected, self.has_answered) =
                            (None, !self.feed.inbox.waiting.is_empty());
                        self.follow_selection();
                    }
                    return true;
                }
                None => return true,
            },
            (_, Input::Key(key)) => *key,
            _ => return true,
        };
        self.problem = None;
        let inbox = &self.feed.inbox;
        match (self.dialog.take(), &self.list.selected, key) {
            (_, _, Key::Control('c')) | (None, _, Key::Char('q')) => return false,
            (Some(dialog), ..) => {
                self.problem = self.answer_dialog(dialog, key).err().map(|failure| failure.cause)
            }
            (None, _, Key::Up | Key::Char('k') | Key::Wheel(..0)) => self.list.step(inbox, -1),
            (None, _, Key::Down | Key::Char('j') | Key::Wheel(_)) => self.list.step(inbox, 1),
            (None, _, Key::Char('n') | Key::Tab) => self.list.next_request(inbox),
            (None, _, Key::Click(_, row)) => self.list.click(row),
            (None, Some(Item::Session(_)), Key::Char('m') | Key::Enter) => {
                self.dialog = Some(Dialog::Mode)
            }
            (None, Some(Item::Job(_)), Key::Char('x') | Key::Enter) => {
                self.dialog = Some(Dialog::Cancel)
            }
            _ => {}
        }
        self.follow_selection();
        true
    }

    /// Any other key closes the dialog.
    fn answer_dialog(&mut self, dialog: Dialog, key: Key) -> Result<()> {
        let set = |session: &String, mode| {
            feed::call(&self.home, &SetMode { session: session.clone(), mode, warned: true })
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
            (Dialog::Cancel, Some(Item::Job(job)), Key::Char('y')) => {
                return feed::call(&self.home, &Cancel { job: job.clone() }).map(drop);
            }
            _ => {}
        }
        Ok(())
    }

    fn foot(&self, width: usize) -> Vec<Line<'static>> {
        let text = |text: &str, style| {
            wrapped(&escape(text), width.saturating_sub(2), style)
                .into_iter()
                .map(|line| Line::styled(format!(" {line}"), line.style))
                .collect::<Vec<_>>()
        };
        let mut lines = self
            .problem
            .iter()
            .flat_map(|problem| text(problem, theme::DANGER))
            .collect::<Vec<_>>();
        let hints = match (&self.dialog, &self.list.selected) {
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
            (None, Some(Item::Job(_))) => "x cancel · ↑/↓ move · n next · q quit",
            (None, _) => "↑/↓ move · n next request · q quit",
        };
        [lines, text(hints, theme::QUIET)].concat()
    }

    fn draw(&mut self, screen: Rect, buffer: &mut Buffer, now: Instant) {
        let clock = Timestamp::now();
        let foot = self.foot(screen.width.into());
        let area = match &mut self.prompt {
            Some(prompt) => {
                let wanted = prompt.height(screen.width, now);
                // The list keeps a few rows, unless the prompt needs them to be read.
                let area = surface::bottom(if prompt.is_choosing() {
                    wanted.min(screen.height.saturating_sub(5).max(18))
                } else {
                    wanted
                });
                prompt.draw(area, buffer, now, clock);
                area
            }
            None => {
                let area = surface::bottom(foot.len() as u16);
                area.rows()
                    .zip(&foot)
                    .for_each(|(row, line)| _ = buffer.set_line(0, row.y, line, row.width));
                area
            }
        };
        self.list.draw(
            &self.feed.inbox,
            self.feed.source().is_some(),
            Rect { height: area.y, ..screen },
            buffer,
            clock,
        );
    }
}
