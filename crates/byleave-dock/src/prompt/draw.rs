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

/// Rows, and the buttons in them by row and column.
#[derive(Default)]
struct Block {
    lines: Vec<Line<'static>>,
    buttons: Vec<(Rect, Key)>,
}

impl Block {
    /// Puts items side by side, as many to a row as fit whole.
    fn flow(
        &mut self,
        items: impl IntoIterator<Item = (Span<'static>, Option<Key>)>,
        gap: &'static str,
        width: usize,
        stacked: bool,
    ) {
        for (index, (item, key)) in items.into_iter().enumerate() {
            match self.lines.last_mut().filter(|line| {
                index > 0 && !stacked && line.width() + gap.width() + item.width() <= width
            }) {
                Some(line) => line.push_span(Span::styled(gap, theme::QUIET)),
                None => self.lines.push(Line::default()),
            }
            let row = self.lines.len() - 1;
            self.buttons.extend(key.map(|key| {
                (Rect::new(self.lines[row].width() as u16, row as u16, item.width() as u16, 1), key)
            }));
            self.lines[row].push_span(item);
        }
    }

    fn hints(&mut self, hints: &[&str], width: usize) {
        let key = |hint: &str| {
            [("Ctrl+F", Key::Control('f')), ("Enter save", Key::Enter), ("Esc back", Key::Escape)]
                .into_iter()
                .find(|(start, _)| hint.starts_with(start))
                .map(|(_, key)| key)
        };
        self.flow(
            hints.iter().map(|hint| {
                (
                    Span::styled(
                        (*hint).to_owned(),
                        if hint.starts_with("Ctrl+F") { theme::ACCENT } else { theme::QUIET },
                    ),
                    key(hint),
                )
            }),
            " · ",
            width,
            false,
        );
    }

    fn numbered<'n>(&mut self, labels: impl IntoIterator<Item = (&'n str, Style)>, width: usize) {
        let items = labels.into_iter().zip('1'..).map(|((label, style), digit)| {
            (Span::styled(format!(" {digit}. {label} "), style), Some(Key::Char(digit)))
        });
        self.flow(items, " ", width, width < STACKED_BELOW);
    }
}

impl Prompt {
    fn head(&self, width: usize, clock: Timestamp) -> Vec<Line<'static>> {
        let (sheet, request) = (&self.document.sheet, &self.full.request);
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
        let facts = [Span::raw(escape(&request.agent)), Span::styled(time, theme::QUIET)];
        let mut block =
            Block { lines: vec![rule(&sheet.title, width + 2, style)], ..Block::default() };
        if sheet.title.width() + 3 > width {
            block.lines.extend(wrapped(&sheet.title, width, theme::STRONG).into_iter().take(8));
        }
        block.flow(
            badge.into_iter().chain(facts).chain(others).map(|span| (span, None)),
            " · ",
            width,
            false,
        );
        block.lines
    }

    fn foot(&self, width: usize, now: Instant) -> Block {
        let mut block = Block::default();
        let broken = self.seal.is_none().then_some(
            "What is shown does not match the request's seal, so it can only be rejected.",
        );
        for problem in [self.notice.as_deref(), broken.or(self.problem.as_deref())].iter().flatten()
        {
            block.lines.extend(wrapped(&escape(problem), width, theme::DANGER));
        }
        if let Some(ended) = &self.ended {
            block.lines.extend(wrapped(&escape(&ended.report), width, theme::SELECTED));
        }
        match &self.stage {
            Stage::Choose => {
                let style = |choice| match () {
                    () if !self.is_enabled(choice) => theme::DISABLED,
                    () if !self.is_armed(now) => theme::QUIET,
                    () if self.selected == Some(choice) => theme::SELECTED,
                    () => theme::STRONG,
                };
                block.numbered(
                    CHOICES.iter().enumerate().map(|(choice, label)| (*label, style(choice))),
                    width,
                );
                let small = (!self.is_legible && !self.has_ended()).then_some("too small to allow");
                let hints: Vec<&str> = small
                    .into_iter()
                    .chain(self.is_cut.then_some("Ctrl+F show all"))
                    .chain((!self.has_ended()).then_some("1-5, or ←/→ and Enter"))
                    .chain(self.hints.iter().copied())
                    .collect();
                block.hints(&hints, width);
            }
            Stage::Scope { lifetime, rules, editing } => {
                block.lines.extend(wrapped(
                    &format!("In {}, also allow:", escape(&self.full.request.project.to_string())),
                    width,
                    theme::PLAIN,
                ));
                for (index, rule) in rules.iter().enumerate() {
                    let text = if *editing == Some(index) {
                        format!("  {} {}█", rule.subject, rule.patterns.concat())
                    } else {
                        format!("  {}", rule.shown())
                    };
                    block.lines.extend(wrapped(
                        &escape(&text),
                        width,
                        if rule.host { theme::DANGER } else { theme::ACCENT.bold() },
                    ));
                }
                block.lines.push(Line::default());
                block.numbered(
                    ["This turn", "This session", "Always"].into_iter().enumerate().map(
                        |(index, label)| {
                            (label, if index == *lifetime { theme::SELECTED } else { theme::PLAIN })
                        },
                    ),
                    width,
                );
                let hints: &[&str] = match editing {
                    Some(_) if rules.len() > 1 => &["Enter done", "Tab next pattern", "Esc undo"],
                    Some(_) => &["Enter done", "Esc undo"],
                    None if self.has_ended() => &["Esc back"],
                    None if self.is_legible => {
                        &["Enter save and allow", "1-3 choose", "e edit", "Esc back"]
                    }
                    None => &["too small to save", "Esc back"],
                };
                block.hints(hints, width);
            }
            Stage::Warning { saving, warning } => {
                let lifetime = saving.lifetime.description();
                let text = format!("Save this {lifetime}? Warning: {}.", escape(warning));
                block.lines.extend(wrapped(&text, width, theme::DANGER));
                let hints: &[&str] = match () {
                    () if self.has_ended() => &["Esc back"],
                    () if self.is_legible => &["y accept", "Esc back"],
                    () => &["too small to accept", "Esc back"],
                };
                block.hints(hints, width);
            }
            Stage::Message(text) => {
                block.lines.push(Line::styled("Tell the agent why, or what to do:", theme::STRONG));
                let typed = wrapped(&format!("> {}█", escape(text)), width, theme::PLAIN);
                block.lines.extend_from_slice(&typed[typed.len().saturating_sub(3)..]);
                let hints: &[&str] =
                    if self.has_ended() { &["Esc back"] } else { &["Enter reject", "Esc back"] };
                block.hints(hints, width);
            }
            Stage::Whole(pager) => {
                let total = self.document.rows.len();
                let status = match () {
                    () if pager.is_typing => format!("/{}█", escape(&pager.sought)),
                    () if pager.is_missing => "Not found".to_owned(),
                    () => format!(
                        "Rows {}-{} of {total}",
                        pager.top + 1,
                        (pager.top + pager.page).min(total)
                    ),
                };
                block.lines.push(Line::styled(status, theme::ACCENT));
                block.hints(&["↑/↓ PgUp PgDn Home End", "/ search", "n/N next", "Esc back"], width);
            }
        }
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
            lines.extend((start + count == body && count > 0 && for_facts > 0).then(Line::default));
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
        let (body, all) = (self.document.body_rows, self.document.rows.len());
        let middle = match self.stage {
            Stage::Whole(_) => return u16::MAX,
            Stage::Choose => {
                body.min(MAX_BODY) + usize::from(body > 0) + (all - body).min(MAX_BODY)
            }
            _ => body.min(MIN_BODY + 1),
        };
        (self.is_cut, self.is_legible) = (body > MAX_BODY || all - body > MAX_BODY, true);
        u16::try_from(
            self.head(width, self.full.request.created_at).len()
                + middle
                + self.foot(width, now).lines.len()
                + 2,
        )
        .unwrap_or(u16::MAX)
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, now: Instant, clock: Timestamp) {
        let (width, height) = (usize::from(area.width).saturating_sub(2), usize::from(area.height));
        self.armed_at.get_or_insert(now + self.guard);
        self.document.fit(width);
        let head = self.head(width, clock);
        let mut middle = Vec::new();
        (self.is_cut, self.is_legible) = (false, true);
        // The hints depend on what fits, and what fits on the hints, which only grow.
        for _ in 0..3 {
            let room = height.saturating_sub(head.len() + self.foot(width, now).lines.len() + 2);
            self.is_legible &= width >= 24 && room >= self.least_room();
            if let Stage::Whole(pager) = &mut self.stage {
                (pager.page, pager.top) =
                    (room, pager.top.min(self.document.rows.len().saturating_sub(room)));
                middle = (pager.top..self.document.rows.len())
                    .take(room)
                    .map(|row| self.document.draw(row, &pager.sought))
                    .collect();
            } else {
                let (lines, is_cut) = self.middle(room);
                (middle, self.is_cut) = (lines, self.is_cut || is_cut);
            }
        }
        let foot = self.foot(width, now);
        let foot_top = height.saturating_sub(foot.lines.len());
        let top =
            head.into_iter().chain([Line::default()]).chain(middle).take(foot_top).enumerate();
        for (row, line) in top
            .chain(foot.lines.into_iter().enumerate().map(|(row, line)| (foot_top + row, line)))
            .filter(|(row, _)| *row < height)
        {
            let indent = u16::from(row > 0);
            buffer.set_line(
                area.x + indent,
                area.y + row as u16,
                &line,
                area.width.saturating_sub(indent),
            );
        }
        self.buttons = foot
            .buttons
            .into_iter()
            .map(|(button, key)| {
                (
                    Rect {
                        x: area.x + 1 + button.x,
                        y: area.y + foot_top as u16 + button.y,
                        ..button
                    },
                    key,
                )
            })
            .collect();
    }
}
