//! The whole of a request, to scroll through and search.

use crate::document::{Direction, Document};
use crate::input::Key;
use byleave_core::text::escape;

#[derive(Default)]
pub struct Pager {
    pub top: usize,
    /// How many rows were last drawn.
    pub page: usize,
    pub sought: String,
    pub is_typing: bool,
    is_missing: bool,
    found: Option<usize>,
}

impl Pager {
    pub fn status(&self, document: &Document) -> String {
        if self.is_typing {
            format!("/{}█", escape(&self.sought))
        } else if self.is_missing {
            "Not found".to_owned()
        } else {
            let total = document.rows.len();
            format!("Rows {}-{} of {total}", self.top + 1, (self.top + self.page).min(total))
        }
    }

    fn search(&mut self, document: &Document, direction: Direction) {
        let from = match (self.found, direction) {
            (None, _) => self.top,
            (Some(found), Direction::Forwards) => found + 1,
            (Some(found), Direction::Backwards) => found + document.rows.len() - 1,
        };
        self.found = document.find(&self.sought, from, direction);
        self.is_typing = false;
        self.is_missing = self.found.is_none();
        if let Some(found) = self.found {
            self.top = found.saturating_sub(2);
        }
    }

    /// Says whether the pager stays open after this key.
    pub fn take(&mut self, key: Key, document: &Document) -> bool {
        let page = self.page.max(2) as isize - 1;
        let step = match key {
            Key::Escape if self.is_typing => {
                self.is_typing = false;
                self.sought = String::new();
                0
            }
            Key::Escape | Key::Char('q') | Key::Control('f') => return false,
            Key::Char('/') => {
                *self = Self { top: self.top, page: self.page, is_typing: true, ..Self::default() };
                0
            }
            Key::Enter | Key::Char('n' | 'N') if self.is_typing || !self.sought.is_empty() => {
                let direction =
                    if key == Key::Char('N') { Direction::Backwards } else { Direction::Forwards };
                self.search(document, direction);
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
