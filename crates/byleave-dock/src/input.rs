//! Sorts what a terminal sends into keys, pastes, and its replies to programs' queries.
//!
//! An agent decides which queries its terminal gets, and their replies hold digits. So a key is only ever what is
//! positively known to be one.

use crate::sequence::Sequence;
use std::time::{Duration, Instant};

/// How long a lone escape byte waits for the rest of a sequence before it counts as the Esc key.
const ESCAPE_DELAY: Duration = Duration::from_millis(40);
/// After this much silence an unfinished sequence was typed, not sent by the terminal.
const SILENCE: Duration = Duration::from_secs(1);
const MAX_HELD: usize = 1 << 20;
/// The bits for modifier keys in the keyboard protocols.
const SHIFT: u32 = 1;
const CONTROL: u32 = 4;
const PASTE_END: &[u8] = b"\x1b[201~";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Control(char),
    Enter,
    Tab,
    Backspace,
    Escape,
    Up,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
    Wheel(i8),
    /// Column and row, from zero.
    Click(u16, u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Key(Key),
    Paste(String),
    /// The terminal's reply to a query. It belongs to the program that asked.
    Reply(Vec<u8>),
}

#[derive(Default)]
pub struct Reader {
    sequence: Sequence,
    held: Vec<u8>,
    is_pasting: bool,
    /// The bytes still to come of a report that is not a well-formed sequence.
    mouse_bytes: u8,
    escaped_at: Option<Instant>,
    /// The Esc key was reported, but a sequence may still turn out to follow.
    escape_is_spent: bool,
    read_at: Option<Instant>,
    /// How much of what is held has gone to the program already.
    passed: usize,
}

impl Reader {
    pub fn read(&mut self, bytes: &[u8], now: Instant) -> Vec<Input> {
        let mut inputs = Vec::new();
        let mut plain = 0;
        self.escaped_at = None;
        if self.read_at.replace(now).is_some_and(|last| now >= last + SILENCE) && !self.is_pasting {
            *self = Self { read_at: Some(now), ..Self::default() };
        }
        for &byte in bytes {
            if std::mem::take(&mut self.escape_is_spent) && !b"[]P_^".contains(&byte) {
                self.sequence = Sequence::Outside;
                self.held = Vec::new();
                self.passed = 0;
            }
            if self.held.len() >= MAX_HELD {
                self.held.drain(MAX_HELD / 2..MAX_HELD - PASTE_END.len());
            }
            self.held.push(byte);
            if self.is_pasting {
                if let Some(text) = self.held.strip_suffix(PASTE_END) {
                    inputs.push(Input::Paste(String::from_utf8_lossy(text).into()));
                    self.is_pasting = false;
                    self.held = Vec::new();
                }
                continue;
            }
            if self.mouse_bytes > 0 {
                self.mouse_bytes -= 1;
                self.held.clear();
                continue;
            }
            self.sequence = match (self.sequence.after(byte), self.held.as_slice()) {
                (_, [0xc2, 0x9b]) => Sequence::Control,
                (_, [0xc2, 0x90 | 0x9d | 0x9f]) => Sequence::Text,
                // Alt+] looks like the start of a reply, and must not leave the keyboard dead.
                (
                    Sequence::Text,
                    [.., 0x03] | [0x80..0xa0, .., 0..0x80, 0x9c] | [0xc2, .., 0xc2, 0x9c],
                ) => Sequence::Outside,
                (sequence, _) => sequence,
            };
            if self.sequence == Sequence::Outside {
                let whole = std::mem::take(&mut self.held);
                plain += usize::from(whole[0] != 0x1b && whole[0] != 0x7f);
                let passed = std::mem::take(&mut self.passed);
                inputs.extend(self.sort(whole).map(|input| match input {
                    Input::Reply(reply) => {
                        Input::Reply(reply.get(passed..).unwrap_or_default().into())
                    }
                    other => other,
                }));
            }
        }
        self.escaped_at = (self.sequence == Sequence::Escape && !self.is_pasting).then_some(now);
        if plain > 1 { as_paste(inputs) } else { inputs }
    }

    pub fn note_passed(&mut self) {
        self.passed = if self.is_pasting { 0 } else { self.held.len() };
    }

    pub fn is_in_paste(&self, now: Instant) -> bool {
        self.is_pasting && self.read_at.is_some_and(|last| now < last + SILENCE)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.escaped_at.map(|at| at + ESCAPE_DELAY)
    }

    /// The Esc key, once it is clear that no sequence follows.
    pub fn expire(&mut self, now: Instant) -> Option<Input> {
        self.escaped_at.take_if(|at| now >= *at + ESCAPE_DELAY)?;
        self.escape_is_spent = true;
        Some(Input::Key(Key::Escape))
    }

    fn sort(&mut self, whole: Vec<u8>) -> Option<Input> {
        let key = match whole.as_slice() {
            b"\x1b[200~" => {
                self.is_pasting = true;
                return None;
            }
            b"\x1b[M" => {
                self.mouse_bytes = 3;
                return None;
            }
            [0x1b, b'[' | b'O', parameters @ .., last] => {
                let parameters = String::from_utf8_lossy(parameters);
                match (parameters.strip_prefix('<'), last) {
                    (Some(report), _) => mouse(report, *last),
                    (None, b'u' | b'~' | b'A'..=b'D' | b'H' | b'F' | b'Z')
                        if !parameters.starts_with(['?', '>']) =>
                    {
                        special(&parameters, *last)
                    }
                    _ => return Some(Input::Reply(whole)),
                }
            }
            [0x1b, _] => None,
            [0x1b | 0x80..0xc2, ..] | [0xc2, 0x80..0xa0, ..] => return Some(Input::Reply(whole)),
            text => std::str::from_utf8(text).ok()?.chars().next().map(character),
        };
        key.map(Input::Key)
    }
}

/// Nobody types two keys within one read. Where a terminal does not mark pastes, this is how they arrive.
fn as_paste(inputs: Vec<Input>) -> Vec<Input> {
    let typed = |input: &Input| if let Input::Key(Key::Char(c)) = input { Some(*c) } else { None };
    let text = inputs.iter().filter_map(typed).collect();
    inputs
        .into_iter()
        .filter(|input| !matches!(input, Input::Key(_)))
        .chain([Input::Paste(text)])
        .collect()
}

fn character(c: char) -> Key {
    match c {
        '\r' | '\n' => Key::Enter,
        '\t' => Key::Tab,
        '\x1b' => Key::Escape,
        '\x7f' | '\x08' => Key::Backspace,
        '\0'..' ' => Key::Control(char::from(c as u8 + b'@').to_ascii_lowercase()),
        _ => Key::Char(c),
    }
}

fn mouse(report: &str, last: u8) -> Option<Key> {
    let numbers: Vec<u16> =
        report.split(';').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    match (numbers.as_slice(), last) {
        ([0, column, row], b'M') => Some(Key::Click(column.checked_sub(1)?, row.checked_sub(1)?)),
        ([64, ..], b'M') => Some(Key::Wheel(-3)),
        ([65, ..], b'M') => Some(Key::Wheel(3)),
        _ => None,
    }
}

/// Cursor keys, and the keyboard protocols of kitty and xterm, which agents turn on.
fn special(parameters: &str, last: u8) -> Option<Key> {
    let field =
        |index, part| parameters.split(';').nth(index)?.split(':').nth(part)?.parse::<u32>().ok();
    let modifiers = field(1, 0).unwrap_or(1).saturating_sub(1) & 0b11_1111;
    let modified = |code| match (character(char::from_u32(code)?), modifiers) {
        (key, 0) => Some(key),
        (Key::Char(c), SHIFT) => Some(Key::Char(c.to_ascii_uppercase())),
        (Key::Char(c), CONTROL) => Some(Key::Control(c)),
        _ => None,
    };
    let is_release = field(1, 1) == Some(3);
    match (last, field(0, 0)) {
        _ if is_release => None,
        (b'A', _) => Some(Key::Up),
        (b'B', _) => Some(Key::Down),
        (b'C', _) => Some(Key::Right),
        (b'D', _) => Some(Key::Left),
        (b'H', _) | (b'~', Some(1 | 7)) => Some(Key::Home),
        (b'F', _) | (b'~', Some(4 | 8)) => Some(Key::End),
        (b'~', Some(5)) => Some(Key::PageUp),
        (b'~', Some(6)) => Some(Key::PageDown),
        (b'~', Some(27)) => modified(field(2, 0)?),
        (b'u', Some(code @ ..0xe000)) => modified(code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds the pieces with a long pause after each.
    fn keys<'b>(pieces: impl IntoIterator<Item = &'b [u8]>) -> Vec<Key> {
        let (mut reader, now) = (Reader::default(), Instant::now());
        let inputs = pieces.into_iter().flat_map(|piece| {
            reader.read(piece, now).into_iter().chain(reader.expire(now + Duration::from_secs(1)))
        });
        inputs
            .filter_map(|input| if let Input::Key(key) = input { Some(key) } else { None })
            .collect()
    }

    #[test]
    fn no_reply_or_paste_is_a_key_however_it_is_split() {
        let others: [&[u8]; 13] = [
            "\x1b]lÜ1\x1b\\".as_bytes(),
            b"\x1b[1;1R",
            b"\x1b[?1;2c",
            b"\x1b[?1u",
            b"\x1b]l1\r\x1b\\",
            b"\x1b]11;rgb:1/1/1\x07",
            b"\x1bP1$r1\x1b\\",
            b"\x1b_G1\x1b\\",
            b"\x9b1;1R",
            b"\xc2\x9b1;1R",
            b"\x1b[M 11",
            b"\x1b[200~1\r\x1b[C\x1b[201~",
            b"\x1b[49;1:3u",
        ];
        for other in others {
            for size in 1..=other.len() {
                let found: Vec<Key> = keys(other.chunks(size).chain([&b"3"[..]]))
                    .into_iter()
                    .filter(|key| *key != Key::Escape)
                    .collect();
                assert_eq!(found, [Key::Char('3')], "{} in pieces of {size}", other.escape_ascii());
            }
        }
        assert_eq!(keys([&b"1\r"[..], b"11"]), []);
    }

    #[test]
    fn typing_after_escape_does_not_deafen_the_reader() {
        let (mut reader, now) = (Reader::default(), Instant::now());
        reader.read(b"\x1b", now);
        reader.expire(now + ESCAPE_DELAY);
        reader.read(b"P", now + ESCAPE_DELAY);
        assert_eq!(reader.read(b"1", now + SILENCE * 2), [Input::Key(Key::Char('1'))]);
    }

    #[test]
    fn keys_are_read_in_each_protocol() {
        let pieces: [&[u8]; 10] = [
            b"1",
            b"\x1b[49u",
            b"\x06",
            b"\x1b[102;5u",
            b"\x1b[27;5;102~",
            b"\x1bOC\r",
            b"\x1b",
            "é".as_bytes(),
            b"\x1b[<0;3;4M",
            b"\x1b[6~",
        ];
        let control = Key::Control('f');
        assert_eq!(
            keys(pieces),
            [
                Key::Char('1'),
                Key::Char('1'),
                control,
                control,
                control,
                Key::Right,
                Key::Enter,
                Key::Escape,
                Key::Char('é'),
                Key::Click(2, 3),
                Key::PageDown
            ]
        );
    }
}
