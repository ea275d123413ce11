//! Tells where escape sequences begin and end in a stream of bytes, in either direction.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sequence {
    #[default]
    Outside,
    /// Inside a character, with this many bytes to come.
    Character(u8),
    Escape,
    /// After `ESC O`, or an intermediate byte.
    Short,
    Control,
    /// OSC, DCS, APC, PM or SOS.
    Text,
    TextEscape,
}

impl Sequence {
    /// An agent can switch the terminal to 8-bit replies, whose introducers are one byte.
    #[must_use]
    pub fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Text, 0x1b) => Self::TextEscape,
            (Self::Text, 0x07 | 0x18) | (Self::TextEscape, b'\\') => Self::Outside,
            (Self::Text, _) => Self::Text,
            (_, 0x1b) => Self::Escape,
            (Self::Character(1), 0x80..0xc0) => Self::Outside,
            (Self::Character(left), 0x80..0xc0) => Self::Character(left - 1),
            (Self::Escape | Self::TextEscape, b'[') | (_, 0x9b) => Self::Control,
            (Self::Escape | Self::TextEscape, b']' | b'P' | b'_' | b'^' | b'X')
            | (_, 0x90 | 0x9d | 0x9f) => Self::Text,
            (Self::Escape, b'O') | (Self::Escape | Self::Short, 0x20..0x30) => Self::Short,
            (Self::Control, 0x20..0x40) => Self::Control,
            (_, 0xc2..0xf5) => Self::Character(byte.leading_ones() as u8 - 1),
            _ => Self::Outside,
        }
    }
}
