//! Reads a stream of server-sent events.

use std::io::{BufRead, Error, Result};
use std::time::Duration;

/// What a stream has said about how to take it up again.
#[derive(Default)]
pub struct Position {
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

pub struct Events<R> {
    stream: R,
    /// The most bytes that one event may have.
    limit: usize,
    /// A line ends with CR, LF or both, and waiting to see which would hold an event back.
    is_after_cr: bool,
}

impl<R: BufRead> Events<R> {
    pub fn new(stream: R, limit: usize) -> Self {
        Self { stream, limit, is_after_cr: false }
    }

    /// The next event's data, which is empty if it holds no message. `None` at the stream's end.
    pub fn next(&mut self, position: &mut Position) -> Result<Option<String>> {
        let mut data = String::new();
        let mut id = None;
        let mut is_message = true;
        while let Some(line) = self.line(self.limit.saturating_sub(data.len()))? {
            if line.is_empty() {
                position.last_id = id.or(position.last_id.take());
                return Ok(Some(if is_message { data } else { String::new() }));
            }
            let line = line.trim_start_matches('\u{feff}');
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "data" => data.extend([value, "\n"]),
                "event" => is_message = value.is_empty() || value == "message",
                "id" => id = Some(value.to_owned()),
                "retry" => position.retry = value.parse().ok().map(Duration::from_millis),
                _ => {}
            }
        }
        Ok(None)
    }

    fn line(&mut self, limit: usize) -> Result<Option<String>> {
        let mut line = Vec::new();
        loop {
            let available = self.stream.fill_buf()?;
            let Some(first) = available.first() else { return Ok(None) };
            if std::mem::take(&mut self.is_after_cr) && *first == b'\n' {
                self.stream.consume(1);
                continue;
            }
            let end = available.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
            let length = end.unwrap_or(available.len());
            if line.len() + length > limit {
                return Err(Error::new(std::io::ErrorKind::FileTooLarge, "an event is too large"));
            }
            line.extend(&available[..length]);
            self.is_after_cr = available.get(length) == Some(&b'\r');
            self.stream.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(String::from_utf8_lossy(&line).into_owned()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_read_with_any_line_ending_and_in_any_pieces() {
        let text = ": alive\r\n\r\nid: 7\rretry: 20\rdata: a\rdata:b\r\r\
            event: other\ndata: c\n\nid: 8\ndata: cut off";
        for piece in [1, 100] {
            let mut events =
                Events::new(std::io::BufReader::with_capacity(piece, text.as_bytes()), 50);
            let mut position = Position::default();
            let all = Vec::from_iter(std::iter::from_fn(|| events.next(&mut position).unwrap()));
            assert_eq!(all, ["", "a\nb\n", ""]);
            assert_eq!(position.last_id.as_deref(), Some("7"));
            assert_eq!(position.retry, Some(Duration::from_millis(20)));
        }
    }

    #[test]
    fn an_event_of_many_lines_is_limited_too() {
        let text = "data: 123456789\n".repeat(10) + "\n";
        let error = Events::new(text.as_bytes(), 50).next(&mut Position::default()).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::FileTooLarge);
    }
}
