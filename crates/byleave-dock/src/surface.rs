//! Borrows part of the terminal to draw on, and gives it back as it was.

use byleave_core::text::{escape, shorten};
use byleave_host::terminal;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use std::time::{Duration, Instant};

/// Saves the title, hides the cursor, marks pastes, reports clicks, and asks for plain keys.
const TAKE: &str = "\x1b[22;0t\x1b[?25l\x1b[?2004h\x1b[?1000h\x1b[?1006h\x1b[>0u";
const GIVE_BACK: &str = "\x1b[<u\x1b[?1006l\x1b[?1000l\x1b[?2004l\x1b[?25h\x1b[23;0t\x1b[m";
/// Undoes what a program could have left on to garble the prompt: attributes and another character set.
const PLAIN_TEXT: &str = "\x1b[m\x1b(B\x0f";

pub fn screen() -> Rect {
    let size = rustix::termios::tcgetwinsize(rustix::stdio::stdin())
        .ok()
        .filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or(Rect::new(0, 0, 80, 24), |size| Rect::new(0, 0, size.ws_col, size.ws_row))
}

/// The last rows of the screen.
pub fn bottom(height: u16) -> Rect {
    let screen = screen();
    Rect { y: screen.height.saturating_sub(height), height: height.min(screen.height), ..screen }
}

pub fn time_until(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Duration> {
    deadlines
        .into_iter()
        .flatten()
        .min()
        .map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

pub struct Surface {
    give_back: String,
    /// Where the cursor waits between drawings. A resize moves it with its text, as it does not a saved position.
    rest: &'static str,
    drawn: Option<Buffer>,
    title: String,
    has_colour: bool,
}

impl Surface {
    fn new(take: &str, give_back: String) -> Self {
        let _ = terminal::write(format!("{take}{PLAIN_TEXT}{TAKE}").as_bytes());
        Self {
            give_back,
            rest: "",
            drawn: None,
            title: String::new(),
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    /// The alternate screen, so that the terminal itself keeps the main one and its scrollback.
    pub fn whole() -> Self {
        Self::new("\x1b[?1049h\x1b[2J", "\x1b[?1049l".into())
    }

    /// The last rows, freed by scrolling.
    pub fn below_cursor(rows: u16) -> Self {
        Self::new(&format!("\r{}\x1b[{rows}A\x1b7", "\n".repeat(rows.into())), "\r\x1b[J".into())
            .resting("\x1b8")
    }

    fn resting(mut self, rest: &'static str) -> Self {
        self.rest = rest;
        self
    }

    /// Over a program's screen. If the program has the alternate screen itself, only repainting can restore it.
    pub fn over(program: &vt100::Screen) -> Self {
        let mut surface = if program.alternate_screen() {
            Self::new("", program.contents_formatted())
        } else {
            Self::whole()
        };
        surface.give_back += &program.input_mode_formatted();
        if program.hide_cursor() {
            surface.give_back += "\x1b[?25l";
        }
        surface
    }

    /// For after a resize, when the terminal has moved what was drawn.
    pub fn forget(&mut self) {
        self.drawn = None;
    }

    pub fn set_title(&mut self, title: &str) {
        if self.title != title {
            self.title = title.to_owned();
            let shown = shorten(&escape(title), 100);
            let _ = terminal::write(format!("\x1b]2;{shown}\x1b\\").as_bytes());
        }
    }

    pub fn ring(&self) {
        let _ = terminal::write(b"\x07");
    }

    /// Writes `backdrop` as it is, then whatever has changed in the area.
    pub fn draw(&mut self, area: Rect, backdrop: &str, draw: impl FnOnce(&mut Buffer)) {
        let mut buffer = Buffer::empty(area);
        draw(&mut buffer);
        if !self.has_colour {
            for cell in &mut buffer.content {
                cell.fg = Color::Reset;
            }
        }
        let mut bytes = format!("\x1b[?2026h{backdrop}{PLAIN_TEXT}").into_bytes();
        let before = self.drawn.take().filter(|drawn| drawn.area == area).unwrap_or_else(|| {
            bytes.extend(format!("\x1b[{};1H\x1b[J", area.y + 1).bytes());
            Buffer::empty(area)
        });
        let changes = before.diff(&buffer);
        if !changes.is_empty() || !backdrop.is_empty() {
            let _ = CrosstermBackend::new(&mut bytes).draw(changes.into_iter());
            bytes.extend(self.rest.bytes().chain(*b"\x1b[?2026l"));
            let _ = terminal::write(&bytes);
        }
        self.drawn = Some(buffer);
    }
}

impl Drop for Surface {
    fn drop(&mut self) {
        let _ = terminal::write(format!("{GIVE_BACK}{}", self.give_back).as_bytes());
    }
}
