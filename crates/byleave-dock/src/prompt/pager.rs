//! The whole of a request, to scroll through and search.

use crate::document::Document;
use crate::input::Key;

#[derive(Default)]
pub struct Pager {
    pub top: usize,
    /// How many rows were last drawn.
    pub page: usize,
    pub sought: String,
    pub is_typing: bool,
    pub is_missing: bool,
    found: Option<usize>,
}

impl Pager {
    /// False when the key closes it.
    pub fn take(&mut self, key: Key, document: &Document) -> bool {
        let page = self.page.max(2) as isize - 1;
        let step = match key {
            Key::Escape if self.is_typing => {
                (self.is_typing, self.sought) = (false, String::new());
                0
            }
            Key::Escape | Key::Char('q') | Key::Control('f') => return false,
            Key::Char('/') => {
                *self = Self { top: self.top, page: self.page, is_typing: true, ..Self::default() };
                0
            }
            Key::Enter | Key::Char('n' | 'N') if self.is_typing || !self.sought.is_empty() => {
                let backwards = key == Key::Char('N');
                let from = self.found.map_or(self.top, |found| {
                    if backwards { found + document.rows.len() - 1 } else { found + 1 }
                });
                self.found = document.find(&self.sought, from, backwards);
                (self.is_typing, self.is_missing) = (false, self.found.is_none());
                self.top = self.found.map_or(self.top, |found| found.saturating_sub(2));
                0
            }
            Key::Up | Key::Char('k') => -1,
            Key::Down | Key::Char('j') => 1,
            Key::Wheel(rows) => rows.into(),
            Key::PageUp | Key::Char('b') => -page,
            Key::PageDown | Key::Char(' ') => page,
            Key::Home | Key::Char('g') => isize::MIN,
            Key::End | Key::Char('G') => isize::MAX,
            _ => 0,
        };
        self.top =
            self.top.saturating_add_signed(step).min(document.rows.len().saturating_sub(self.page));
        true
    }
}
