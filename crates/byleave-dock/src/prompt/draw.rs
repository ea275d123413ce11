//! Lays a prompt out. The choices, the scope and the key hints are never cut; the body and the facts give way.

use super::{CHOICES, Prompt, Stage};
use crate::document::wrapped;
use crate::input::Key;
use crate::theme;
use byleave_core::Timestamp;
use byleave_core::action::Confinement;
use byleave_core::display::{Tone, time_left, where_it_runs};
use byleave_core::text::{escape, shorten};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use std::time::Instant;
use unicode_width::UnicodeWidthStr;

/// Below this width the choices stand one under another.
const STACKED_BELOW: usize = 60;
const MIN_BODY: usize = 3;
const MAX_BODY: usize = 14;
/// How each hint that is also a button starts, and its key.
const CLICKABLE_HINTS: [(&str, Key); 3] =
    [("Ctrl+F", Key::Control('f')), ("Enter save", Key::Enter), ("Esc back", Key::Escape)];
const BROKEN_SEAL: &str =
    "What is shown does not match the request's seal, so it can only be rejected.";

/// A heading across the whole width.
pub fn rule(title: &str, width: usize, style: Style) -> Line<'static> {
    let title = shorten(title, width.saturating_sub(5));
    let rest = "━".repeat(width.saturating_sub(title.width() + 4));
    vec![
        Span::styled("━━ ", style),
        Span::styled(title, theme::STRONG),
        Span::styled(format!(" {rest}"), style),
    ]
    .into()
}

/// Some text, and the key that a click on it stands for.
type Piece = (Span<'static>, Option<Key>);

/// Rows, and the buttons in them by row and column.
#[derive(Default)]
struct Block {
    lines: Vec<Line<'static>>,
    buttons: Vec<(Rect, Key)>,
}

impl Block {
    /// Adds an item to the last row. With a key, it is a button.
    fn append(&mut self, item: Span<'static>, key: Option<Key>) {
        let row = self.lines.len() - 1;
        if let Some(key) = key {
            let column = self.lines[row].width() as u16;
            self.buttons.push((Rect::new(column, row as u16, item.width() as u16, 1), key));
        }
        self.lines[row].push_span(item);
    }

    /// Puts items side by side, as many to a row as fit whole.
    fn flow(&mut self, items: impl IntoIterator<Item = Piece>, gap: &'static str, width: usize) {
        for (index, (item, key)) in items.into_iter().enumerate() {
            match self.lines.last_mut() {
                Some(line) if index > 0 && line.width() + gap.width() + item.width() <= width => {
                    line.push_span(Span::styled(gap, theme::QUIET));
                }
                _ => self.lines.push(Line::default()),
            }
            self.append(item, key);
        }
    }

    /// Puts each item in a row of its own.
    fn stack(&mut self, items: impl IntoIterator<Item = Piece>) {
        for (item, key) in items {
            self.lines.push(Line::default());
            self.append(item, key);
        }
    }

    fn hints(&mut self, hints: &[&str], width: usize) {
        let item = |hint: &&str| {
            let style = if hint.starts_with("Ctrl+F") { theme::ACCENT } else { theme::QUIET };
            let button = CLICKABLE_HINTS.iter().find(|(start, _)| hint.starts_with(start));
            (Span::styled((*hint).to_owned(), style), button.map(|(_, key)| *key))
        };
        self.flow(hints.iter().map(item), " · ", width);
    }

    fn numbered<'n>(&mut self, labels: impl IntoIterator<Item = (&'n str, Style)>, width: usize) {
        let items = labels.into_iter().zip('1'..).map(|((label, style), digit)| {
            (Span::styled(format!(" {digit}. {label} "), style), Some(Key::Char(digit)))
        });
        if width < STACKED_BELOW {
            self.stack(items);
        } else {
            self.flow(items, " ", width);
        }
    }
}

impl Prompt {
    fn head(&self, width: usize, clock: Timestamp) -> Vec<Line<'static>> {
        let sheet = &self.document.sheet;
        let request = &self.full.request;
        let style = if sheet.confinement == Some(Confinement::Host) {
            theme::DANGER
        } else {
            theme::ACCENT
        };
        let badge = sheet.confinement.map(|confinement| match confinement {
            Confinement::Host => Span::styled(
                format!(" Runs {} ", where_it_runs(confinement)),
                theme::DANGER.reversed(),
            ),
            Confinement::Sandbox => {
                Span::styled(format!("Runs {}", where_it_runs(confinement)), theme::SAFE)
            }
        });
        let others = (self.others_waiting > 0)
            .then(|| Span::styled(format!("{} more waiting", self.others_waiting), theme::STRONG));
        let time = if self.has_ended() {
            "ended".to_owned()
        } else {
            format!("{} left", time_left(request.expires_at, clock))
        };
        let whose = request.whose();
        let whose = whose.split(" · ").map(|part| Span::raw(shorten(&escape(part), width)));
        let facts = whose.chain([Span::styled(time, theme::QUIET)]);
        let mut block =
            Block { lines: vec![rule(&sheet.title, width + 2, style)], ..Block::default() };
        if sheet.title.width() + 3 > width {
            block.lines.extend(wrapped(&sheet.title, width, theme::STRONG).into_iter().take(8));
        }
        block.flow(
            badge.into_iter().chain(facts).chain(others).map(|span| (span, None)),
            " · ",
            width,
        );
        block.lines
    }

    fn choice_style(&self, choice: usize, now: Instant) -> Style {
        if !self.is_enabled(choice) {
            theme::DISABLED
        } else if !self.is_armed(now) {
            theme::QUIET
        } else if self.selected == Some(choice) {
            theme::SELECTED
        } else {
            theme::STRONG
        }
    }

    fn hints_of_stage(&self) -> Vec<&'static str> {
        match &self.stage {
            Stage::Choose => {
                let mut hints = Vec::new();
                if !self.is_legible && !self.has_ended() {
                    hints.push("too small to allow");
                }
                if self.is_cut {
                    hints.push("Ctrl+F show all");
                }
                if !self.has_ended() {
                    hints.push("1-5, or ←/→ and Enter");
                }
                hints.extend(self.hints);
                hints
            }
            Stage::Whole(_) => vec!["↑/↓ PgUp PgDn Home End", "/ search", "n/N next", "Esc back"],
            Stage::Scope { editing: Some(_), rules, .. } if rules.len() > 1 => {
                vec!["Enter done", "Tab next pattern", "Esc undo"]
            }
            Stage::Scope { editing: Some(_), .. } => vec!["Enter done", "Esc undo"],
            _ if self.has_ended() => vec!["Esc back"],
            Stage::Scope { .. } if self.is_legible => {
                vec!["Enter save and allow", "1-3 choose", "e edit", "Esc back"]
            }
            Stage::Scope { .. } => vec!["too small to save", "Esc back"],
            Stage::Warning { .. } if self.is_legible => vec!["y accept", "Esc back"],
            Stage::Warning { .. } => vec!["too small to accept", "Esc back"],
            Stage::Message(_) => vec!["Enter reject", "Esc back"],
        }
    }

    fn foot(&self, width: usize, now: Instant) -> Block {
        let mut block = Block::default();
        let problem = if self.seal.is_none() { Some(BROKEN_SEAL) } else { self.problem.as_deref() };
        for text in [self.notice.as_deref(), problem].into_iter().flatten() {
            block.lines.extend(wrapped(&escape(text), width, theme::DANGER));
        }
        if let Some(ended) = &self.ended {
            block.lines.extend(wrapped(&escape(&ended.report), width, theme::SELECTED));
        }
        match &self.stage {
            Stage::Choose => {
                let styles = (0..).map(|choice| self.choice_style(choice, now));
                block.numbered(CHOICES.into_iter().zip(styles), width);
            }
            Stage::Scope { lifetime, rules, editing } => {
                let project = escape(&self.full.request.project.to_string());
                block.lines.extend(wrapped(
                    &format!("In {project}, also allow:"),
                    width,
                    theme::PLAIN,
                ));
                for (index, rule) in rules.iter().enumerate() {
                    let text = if *editing == Some(index) {
                        format!("  {} {}█", rule.subject, rule.patterns.concat())
                    } else {
                        format!("  {}", rule.shown())
                    };
                    let style = if rule.host { theme::DANGER } else { theme::ACCENT.bold() };
                    block.lines.extend(wrapped(&escape(&text), width, style));
                }
                let help = "A * stands for any text. Waiting requests that match are allowed too.";
                block.lines.extend(wrapped(help, width, theme::QUIET));
                let styles = (0..)
                    .map(|index| if index == *lifetime { theme::SELECTED } else { theme::PLAIN });
                block.numbered(
                    ["This turn", "This session", "Always"].into_iter().zip(styles),
                    width,
                );
            }
            Stage::Warning { saving, warning } => {
                let lifetime = saving.lifetime.description();
                let text = format!("Save this {lifetime}? Warning: {}.", escape(warning));
                block.lines.extend(wrapped(&text, width, theme::DANGER));
            }
            Stage::Message(text) => {
                block.lines.push(Line::styled("Tell the agent why, or what to do:", theme::STRONG));
                let typed = wrapped(&format!("> {}█", escape(text)), width, theme::PLAIN);
                block.lines.extend_from_slice(&typed[typed.len().saturating_sub(3)..]);
            }
            Stage::Whole(pager) => {
                block.lines.push(Line::styled(pager.status(&self.document), theme::ACCENT));
            }
        }
        block.hints(&self.hints_of_stage(), width);
        block
    }

    /// The body and the facts in at most `room` rows, and whether any of them had to go.
    fn middle(&mut self, room: usize) -> (Vec<Line<'static>>, bool) {
        let document = &mut self.document;
        let (body, all) = (document.body_rows, document.rows.len());
        let facts = if matches!(self.stage, Stage::Choose) { all - body } else { 0 };
        let room = room.saturating_sub(usize::from(facts > 0 && body > 0));
        let for_facts = facts.min(room.saturating_sub(body.min((room / 2).max(MIN_BODY + 1))));
        let for_body = body.min(room - for_facts).min(MAX_BODY);
        // A script that the command names gives way to the command itself.
        let command = document.rows[..body]
            .partition_point(|row| document.sheet.body[row.line].0 == Tone::Command);
        let for_command = command
            .min(for_body.saturating_sub(usize::from(command < body)).max(MIN_BODY))
            .min(for_body);
        let mut lines = Vec::new();
        // The end of a command is where a surprise would be put, so the cut comes out of the middle.
        let mut add = |start: usize, count: usize, shown: usize, tail: usize| {
            let head = if shown < count { shown.saturating_sub(tail + 1) } else { count };
            lines.extend((start..start + head).map(|row| document.draw(row, "")));
            if shown < count && shown > 0 {
                lines.push(Line::styled(
                    format!("⋯ {} more rows not shown ⋯", count - head - tail),
                    theme::ACCENT.bold(),
                ));
                lines.extend(
                    (start + count - tail..start + count).map(|row| document.draw(row, "")),
                );
            }
            if start + count == body && count > 0 && for_facts > 0 {
                lines.push(Line::default());
            }
        };
        add(0, command, for_command, for_command / 3);
        add(command, body - command, for_body - for_command, (for_body - for_command) / 3);
        add(body, facts, for_facts, 0);
        (lines, for_body < body || for_facts < facts)
    }

    /// Enough for the start and end of the body, the mark of a cut, and a fact.
    fn least_room(&self) -> usize {
        let body = self.document.body_rows;
        if self.is_choosing() {
            body.min(MIN_BODY + 1) + usize::from(body > 0) + 1
        } else {
            body.min(MIN_BODY + 1)
        }
    }

    /// How many rows it would like. It gets by with fewer.
    pub fn height(&mut self, width: u16, now: Instant) -> u16 {
        let width = usize::from(width).saturating_sub(2);
        self.document.fit(width);
        let body = self.document.body_rows;
        let all = self.document.rows.len();
        let middle = match self.stage {
            Stage::Whole(_) => return u16::MAX,
            Stage::Choose => {
                body.min(MAX_BODY) + usize::from(body > 0) + (all - body).min(MAX_BODY)
            }
            _ => body.min(MIN_BODY + 1),
        };
        self.is_cut = body > MAX_BODY || all - body > MAX_BODY;
        self.is_legible = true;
        let head = self.head(width, self.full.request.created_at).len();
        let foot = self.foot(width, now).lines.len();
        u16::try_from(head + middle + foot + 2).unwrap_or(u16::MAX)
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, now: Instant, clock: Timestamp) {
        let width = usize::from(area.width).saturating_sub(2);
        let height = usize::from(area.height);
        self.armed_at.get_or_insert(now + self.guard);
        self.document.fit(width);
        let head = self.head(width, clock);
        let mut middle = Vec::new();
        self.is_cut = false;
        self.is_legible = true;
        // The hints depend on what fits, and what fits on the hints, which only grow.
        for _ in 0..3 {
            let room = height.saturating_sub(head.len() + self.foot(width, now).lines.len() + 2);
            self.is_legible &= width >= 24 && room >= self.least_room();
            if let Stage::Whole(pager) = &mut self.stage {
                pager.page = room;
                pager.top = pager.top.min(self.document.rows.len().saturating_sub(room));
                middle = (pager.top..self.document.rows.len())
                    .take(room)
                    .map(|row| self.document.draw(row, &pager.sought))
                    .collect();
            } else {
                let (lines, is_cut) = self.middle(room);
                middle = lines;
                self.is_cut |= is_cut;
            }
        }
        let foot = self.foot(width, now);
        let foot_top = height.saturating_sub(foot.lines.len());
        let mut lines = [head, vec![Line::default()], middle].concat();
        lines.resize(foot_top, Line::default());
        lines.extend(foot.lines);
        for (y, line) in (area.top()..area.bottom()).zip(&lines) {
            let indent = u16::from(y > area.y);
            buffer.set_line(area.x + indent, y, line, area.width.saturating_sub(indent));
        }
        self.buttons = foot.buttons;
        for (button, _) in &mut self.buttons {
            button.x += area.x + 1;
            button.y += area.y + foot_top as u16;
        }
    }
}
