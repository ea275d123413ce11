//! The end of the selected job's stored output.

use crate::document::wrap;
use crate::{feed, theme};
use byleave_core::id::JobId;
use byleave_core::text::escape;
use byleave_host::home::Home;
use byleave_protocol::call::Output;
use ratatui::text::Line;
use std::time::{Duration, Instant};

/// More than a screen can show.
const MAX_KEPT: usize = 16 << 10;
/// New output does not change the inbox, so it has to be asked for.
const POLL: Duration = Duration::from_millis(500);

pub struct OutputTail {
    pub job: JobId,
    /// When to read more.
    pub due: Instant,
    offset: u64,
    kept: Vec<u8>,
    problem: Option<String>,
}

impl OutputTail {
    pub fn new(job: JobId, now: Instant) -> Self {
        Self { job, due: now, offset: 0, kept: Vec::new(), problem: None }
    }

    /// Reads one piece at most, so that keys are taken between the pieces of a long output.
    pub fn read_if_due(&mut self, home: &Home, now: Instant) {
        if now < self.due {
            return;
        }
        self.due = now + POLL;
        match feed::call(home, &Output { job: self.job.clone(), offset: self.offset, seconds: 0 }) {
            Ok((_, piece)) => {
                let piece = piece.as_os_str().as_encoded_bytes();
                self.add(piece);
                self.problem = None;
                if !piece.is_empty() {
                    self.due = now;
                }
            }
            Err(failure) => self.problem = Some(failure.cause),
        }
    }

    fn add(&mut self, piece: &[u8]) {
        self.offset += piece.len() as u64;
        self.kept.extend(piece);
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT));
    }

    /// The last rows. Each stands behind a gutter, so that no text of the job's can pass for the dock's own.
    pub fn rows(&self, width: usize, count: usize) -> Vec<Line<'static>> {
        if let Some(problem) = &self.problem {
            return vec![Line::styled(
                format!(" It cannot be read: {}", escape(problem)),
                theme::DANGER,
            )];
        }
        if self.kept.is_empty() {
            return vec![Line::styled(" Nothing yet.", theme::QUIET)];
        }
        let mut rows = Vec::new();
        for line in String::from_utf8_lossy(&self.kept).lines() {
            let line = escape(&without_colours(line).replace('\t', "    "));
            for row in wrap(&line, width.saturating_sub(4)) {
                let gutter = if row.start == 0 { '│' } else { '↪' };
                rows.push(Line::raw(format!(" {gutter} {}", &line[row])));
            }
        }
        rows.split_off(rows.len().saturating_sub(count))
    }
}

/// Any other control sequence stays, to be shown as an escape.
fn without_colours(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(rest) => plain += rest,
            None => plain.extend(["\x1b[", piece]),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_rows_are_shown_as_text_behind_a_gutter() {
        let mut tail = OutputTail::new("job".into(), Instant::now());
        tail.add("earlier\n".repeat(10_000).as_bytes());
        tail.add(b"\x1b[2J\x1b[1;32mok\x1b[m\r\n0123456789abcdefghij");
        let rows: Vec<String> = tail.rows(20, 4).iter().map(Line::to_string).collect();
        assert_eq!(rows, [" │ earlier", r" │ \u{1b}[2Jok", " │ 0123456789abcdef", " ↪ ghij"]);
        assert_eq!((tail.offset, tail.kept.len()), (80_038, MAX_KEPT));
    }
}
