//! Which of the requests the inbox lists, and in which order.

use crate::input::{Input, Key};
use byleave_core::Timestamp;
use byleave_core::request::{Grouping, Request};

const MAX_FILTER: usize = 200;

#[derive(Default)]
pub struct Arrangement {
    pub filter: String,
    /// While this is set, every key is text.
    pub is_editing: bool,
    pub grouping: Option<Grouping>,
}

impl Arrangement {
    /// By project, by session, by agent, and not at all.
    pub fn next_grouping(&mut self) {
        let mut rest =
            Grouping::ALL.iter().skip_while(|it| self.grouping.is_some_and(|now| **it != now));
        self.grouping = rest.nth(usize::from(self.grouping.is_some())).copied();
    }

    pub fn edit(&mut self, input: &Input) {
        match input {
            Input::Key(Key::Char(c)) => self.filter.push(*c),
            Input::Paste(text) => self.filter.push_str(text),
            Input::Key(Key::Backspace) => drop(self.filter.pop()),
            Input::Key(Key::Control('u')) => self.filter.clear(),
            Input::Key(Key::Enter) => self.is_editing = false,
            Input::Key(Key::Escape) => (self.filter, self.is_editing) = (String::new(), false),
            _ => {}
        }
        while self.filter.len() > MAX_FILTER {
            self.filter.pop();
        }
    }

    pub fn shows(&self, request: &Request) -> bool {
        self.filter.is_empty() || request.matches(&self.filter)
    }

    /// Groups are in the order of their names, so that a new request moves none of them.
    pub fn place(&self, request: &Request) -> (Option<String>, Timestamp) {
        (self.grouping.map(|grouping| request.group(grouping)), request.created_at)
    }

    /// `waiting` are the oldest first.
    pub fn arrange<'r>(&self, waiting: &'r [Request]) -> Vec<&'r Request> {
        let mut shown = Vec::from_iter(waiting.iter().filter(|request| self.shows(request)));
        shown.sort_by_cached_key(|request| self.place(request).0);
        shown
    }

    /// For the inbox's first row. Not escaped.
    pub fn description(&self, waiting: &[Request]) -> String {
        let mut parts = Vec::from_iter(self.grouping.map(|grouping| format!("by {grouping}")));
        if self.is_editing || !self.filter.is_empty() {
            let shown = waiting.iter().filter(|request| self.shows(request)).count();
            let cursor = if self.is_editing { "▏" } else { "" };
            parts.push(format!("{shown} with /{}{cursor}", self.filter));
        }
        parts.join(" · ")
    }
}
