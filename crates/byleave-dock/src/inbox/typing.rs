//! Tells a sentence from commands, since the inbox's keys are letters and digits.

use crate::prompt::TYPING;
use std::time::Instant;

#[derive(Default)]
pub struct Typing {
    last_stray: Option<Instant>,
    last_command: Option<Instant>,
    /// No pause ends the sentence. Only a key that cannot be part of one does.
    pub is_locked: bool,
}

fn is_recent(at: Option<Instant>, now: Instant) -> bool {
    at.is_some_and(|at| now < at + TYPING)
}

impl Typing {
    pub fn is_under_way(&self, now: Instant) -> bool {
        self.is_locked || is_recent(self.last_stray, now)
    }

    /// Notes a letter that has moved the selection or opened a dialog.
    pub fn note_command(&mut self, now: Instant) {
        self.last_command = Some(now);
    }

    /// Notes a character that is no command. If it follows a command at once, the two began a word, and the person
    /// did not choose what is now open.
    pub fn note_stray(&mut self, now: Instant) {
        self.is_locked |= is_recent(self.last_command, now);
        self.last_stray = Some(now);
    }
}
