//! The dock's styles. They use only the terminal's own palette and never set a background, so they suit light and
//! dark terminals alike, and whatever matters is also said by weight or by words, for `NO_COLOR`.

use ratatui::style::{Color, Style};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = PLAIN.bold();
pub const QUIET: Style = PLAIN.dim();
pub const SELECTED: Style = PLAIN.reversed().bold();
pub const DISABLED: Style = QUIET.crossed_out();
pub const SAFE: Style = STRONG.fg(Color::Green);
pub const DANGER: Style = STRONG.fg(Color::Red);
pub const ACCENT: Style = PLAIN.fg(Color::Cyan);
pub const MARKED: Style = STRONG.fg(Color::Magenta).underlined();
pub const ADDED: Style = PLAIN.fg(Color::Green);
pub const REMOVED: Style = PLAIN.fg(Color::Red);
