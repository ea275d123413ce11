//! A request's text, wrapped into rows and styled one row at a time, so that its size does not slow scrolling.

use crate::theme;
use byleave_core::display::{Sheet, Tone};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use std::ops::Range;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

const LABEL_WIDTH: usize = 11;
const GUTTER_WIDTH: usize = 2;

/// Breaks text into rows, after a space where one is near. No byte is dropped.
pub fn wrap(text: &str, width: usize) -> Vec<Range<usize>> {
    let (mut rows, mut start) = (Vec::new(), 0);
    loop {
        let rest = &text[start..];
        let mut used = 0;
        let overflows = |(_, grapheme): &(usize, &str)| {
            used += grapheme.width();
            used > width
        };
        let fits = match rest.as_bytes().get(..=width) {
            None => None,
            Some(ascii) if ascii.is_ascii() => Some(width.max(1)),
            Some(_) => rest
                .grapheme_indices(true)
                .find(overflows)
                .map(|(at, grapheme)| if at == 0 { grapheme.len() } else { at }),
        };
        let Some(fits) = fits.filter(|fits| *fits < rest.len()) else { break };
        let length = rest[..fits]
            .rfind(' ')
            .filter(|space| *space >= fits / 2)
            .map_or(fits, |space| space + 1);
        rows.push(start..start + length);
        start += length;
    }
    rows.push(start..text.len());
    rows
}

pub fn wrapped(text: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    wrap(text, width).into_iter().map(|row| Line::styled(text[row].to_owned(), style)).collect()
}

#[derive(Clone, Copy)]
pub enum Direction {
    Forwards,
    Backwards,
}

#[derive(Clone)]
pub struct Row {
    /// An index into the body, or past it into the facts.
    pub line: usize,
    range: Range<usize>,
}

pub struct Document {
    pub sheet: Sheet,
    /// The body's rows, then the facts'.
    pub rows: Vec<Row>,
    pub body_rows: usize,
    width: usize,
    /// The styles of the command line that was last drawn, byte by byte.
    highlighted: (usize, Vec<Style>),
}

impl Document {
    pub fn new(sheet: Sheet) -> Self {
        Self {
            sheet,
            rows: Vec::new(),
            body_rows: 0,
            width: 0,
            highlighted: (usize::MAX, Vec::new()),
        }
    }

    fn text(&self, line: usize) -> &str {
        self.sheet
            .body
            .get(line)
            .map_or_else(|| &self.sheet.facts[line - self.sheet.body.len()].1, |(_, text)| text)
    }

    fn lines(&self) -> usize {
        self.sheet.body.len() + self.sheet.facts.len()
    }

    pub fn fit(&mut self, width: usize) {
        if std::mem::replace(&mut self.width, width) == width {
            return;
        }
        let margin = |line| if line < self.sheet.body.len() { GUTTER_WIDTH } else { LABEL_WIDTH };
        let rows_of = |line| {
            wrap(self.text(line), width.saturating_sub(margin(line)))
                .into_iter()
                .map(move |range| Row { line, range })
        };
        self.rows = (0..self.lines()).flat_map(rows_of).collect();
        self.body_rows = self.rows.partition_point(|row| row.line < self.sheet.body.len());
    }

    /// The first row at or after `from` in which a match begins, going round at the end. Letter case is ignored.
    pub fn find(&self, wanted: &str, from: usize, direction: Direction) -> Option<usize> {
        let wanted = wanted.to_ascii_lowercase();
        let count = self.rows.len();
        let begins_in = |row: &Row| {
            let text = self.text(row.line);
            let least = row.range.end + wanted.len().saturating_sub(1);
            let end =
                (least..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len());
            text[row.range.start..end].to_ascii_lowercase().contains(&wanted)
        };
        let row_after = |steps: usize| match direction {
            Direction::Forwards => (from + steps) % count,
            Direction::Backwards => (from + count - steps) % count,
        };
        (0..count).map(row_after).find(|index| begins_in(&self.rows[*index]))
    }

    /// Every row of the body stands behind a gutter, so that no text of the agent's can pass for the dock's own.
    pub fn draw(&mut self, index: usize, sought: &str) -> Line<'static> {
        let Row { line, range } = self.rows[index].clone();
        let is_first = range.start == 0;
        let tone = self.sheet.body.get(line).map(|(tone, _)| *tone);
        let (margin, style) = match tone {
            None => {
                let label = self.sheet.facts[line - self.sheet.body.len()].0;
                let style = match label {
                    "Warning" | "Session" | "May change" | "May read" => theme::STRONG,
                    "Agent says" => theme::PLAIN.italic(),
                    _ => theme::PLAIN,
                };
                (format!("{:LABEL_WIDTH$}", if is_first { label } else { "" }), style)
            }
            Some(tone) => {
                let (gutter, style) = match tone {
                    Tone::Command if line == 0 => ("$ ", theme::PLAIN),
                    Tone::Heading => ("■ ", theme::STRONG),
                    Tone::Added => ("│ ", theme::ADDED),
                    Tone::Removed => ("│ ", theme::REMOVED),
                    Tone::Hunk => ("│ ", theme::ACCENT),
                    Tone::Command | Tone::Plain => ("│ ", theme::PLAIN),
                };
                (if is_first { gutter } else { "↪ " }.to_owned(), style)
            }
        };
        if tone == Some(Tone::Command) && self.highlighted.0 != line {
            self.highlighted = (line, highlight(self.text(line), &self.sheet.marked));
        }
        let text = &self.text(line)[range.clone()];
        let mut styles = if tone == Some(Tone::Command) {
            self.highlighted.1[range].to_vec()
        } else {
            vec![style; text.len()]
        };
        for (at, found) in text.to_ascii_lowercase().match_indices(&sought.to_ascii_lowercase()) {
            styles[at..at + found.len()].fill(theme::SELECTED);
        }
        let mut spans = vec![Span::styled(margin, theme::QUIET)];
        spans.extend(
            text.grapheme_indices(true)
                .map(|(at, grapheme)| Span::styled(grapheme.to_owned(), styles[at])),
        );
        spans.into()
    }
}

/// Colour is only an aid to reading, so a rough lexer will do.
fn highlight(line: &str, marked: &[Vec<String>]) -> Vec<Style> {
    let mut quote = None;
    let mut in_program = true;
    let mut before = b' ';
    let mut style_of = |byte: u8| {
        let before = std::mem::replace(&mut before, byte);
        match (quote, byte) {
            (Some(open), _) => {
                quote = (open != byte).then_some(open);
                theme::ADDED
            }
            (None, b'\'' | b'"') => {
                quote = Some(byte);
                theme::ADDED
            }
            (None, b'|' | b'&' | b';' | b'(' | b')' | b'`' | b'<' | b'>') => {
                in_program = !b"<>)".contains(&byte) && before != b'>';
                theme::ACCENT
            }
            (None, _) => {
                in_program &= byte != b' ' || b" |&;(`".contains(&before);
                if in_program { theme::STRONG } else { theme::PLAIN }
            }
        }
    };
    let mut styles: Vec<Style> = line.bytes().map(&mut style_of).collect();
    for words in marked.iter().take(32) {
        let Some((first, rest)) = words.split_first().filter(|(first, _)| !first.is_empty()) else {
            continue;
        };
        for (start, _) in line.match_indices(first.as_str()).take(64) {
            let follows = |end: usize, word: &String| {
                line[end..]
                    .trim_start_matches([' ', '\'', '"'])
                    .strip_prefix(word.as_str())
                    .map(|after| line.len() - after.len())
            };
            let in_word = line[..start].ends_with(char::is_alphanumeric);
            if let Some(end) = rest.iter().try_fold(start + first.len(), follows)
                && !in_word
            {
                styles[start..end].fill(theme::MARKED);
            }
        }
    }
    styles
}
