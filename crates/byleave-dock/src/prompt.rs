//! One request on screen, and what keys do to it. All of its state goes with it, so none can leak into the next.

mod draw;
mod pager;
#[cfg(test)]
mod tests;

pub use draw::rule;

use crate::document::Document;
use crate::input::{Input, Key};
use byleave_core::display::Sheet;
use byleave_core::request::{Answer, FullRequest, Saving};
use byleave_core::rule::{Lifetime, RuleSpec};
use byleave_core::{Code, Failure};
use pager::Pager;
use ratatui::layout::{Position, Rect};
use std::time::{Duration, Instant};

/// Keys that were meant for whatever was on screen before arrive within this time.
pub const GUARD: Duration = Duration::from_millis(400);
/// A key that is held down starts to repeat within the first of these, and then repeats within the second.
pub const REPEAT_DELAY: Duration = Duration::from_millis(700);
pub const REPEAT: Duration = Duration::from_millis(120);
/// A pause in the middle of a sentence.
pub const TYPING: Duration = Duration::from_millis(1500);
/// How long an ended prompt takes the keys that were meant for it, and how long if something is open in it.
const LINGER: Duration = Duration::from_secs(3);
const LINGER_WHILE_OPEN: Duration = Duration::from_secs(60);
const MAX_TYPED: usize = 4000;

pub const CHOICES: [&str; 5] =
    ["Allow once", "Allow always", "Reject", "Reject with a message", "Reject and stop"];
/// Indices into [`CHOICES`].
const ALLOW_ONCE: usize = 0;
const ALLOW_ALWAYS: usize = 1;
const REJECT_WITH_MESSAGE: usize = 3;
const REJECT_AND_STOP: usize = 4;

enum Stage {
    Choose,
    Scope {
        lifetime: usize,
        rules: Vec<RuleSpec>,
        editing: Option<usize>,
    },
    /// The broker will save this scope only once its warning is accepted.
    Warning {
        saving: Saving,
        warning: String,
    },
    Message(String),
    Whole(Pager),
}

impl Stage {
    fn scope(saving: &Saving) -> Self {
        let lifetime = Lifetime::ALL.iter().position(|lifetime| *lifetime == saving.lifetime);
        Self::Scope {
            lifetime: lifetime.unwrap_or_default(),
            rules: saving.scope.clone(),
            editing: None,
        }
    }
}

pub enum Reaction {
    Answer(Answer),
    /// The key is not the prompt's.
    Pass(Key),
}

/// The request waits no more. Its prompt stays, with whatever was typed into it, and answers nothing.
struct Ended {
    report: String,
    /// When it ended, or the last key since then.
    active_at: Instant,
}

pub struct Prompt {
    pub full: FullRequest,
    document: Document,
    /// Recomputed from the terms that are shown. `None` if that is not the request's seal.
    seal: Option<String>,
    stage: Stage,
    /// The message that was begun. Going back to look at the request again loses nothing.
    draft: String,
    selected: Option<usize>,
    /// `None` until it has been drawn.
    armed_at: Option<Instant>,
    /// What the last drawing found: whether it left something out, and whether it showed enough to allow by.
    is_cut: bool,
    is_legible: bool,
    buttons: Vec<(Rect, Key)>,
    /// Why the last answer did not count.
    problem: Option<String>,
    ended: Option<Ended>,
    /// News of an earlier answer, which must not take this prompt's place.
    pub notice: Option<String>,
    /// The keys of the place that shows it.
    pub hints: &'static [&'static str],
    pub others_waiting: usize,
    /// How long it ignores keys once it is drawn.
    pub guard: Duration,
    pub linger: Duration,
    /// How long each ignored key puts that off.
    delay: Duration,
}

impl Prompt {
    pub fn new(full: FullRequest, hints: &'static [&'static str]) -> Self {
        // For a large request, each of these takes a while. Without a seal it can only be rejected.
        let (sheet, seal) = std::thread::scope(|scope| {
            let sealing = std::thread::Builder::new().spawn_scoped(scope, || full.terms.seal());
            (Sheet::new(&full), sealing.ok().and_then(|sealing| sealing.join().ok()))
        });
        Self {
            document: Document::new(sheet),
            seal: seal.filter(|seal| *seal == full.request.seal),
            full,
            stage: Stage::Choose,
            draft: String::new(),
            selected: None,
            armed_at: None,
            is_cut: false,
            is_legible: false,
            buttons: Vec::new(),
            problem: None,
            ended: None,
            notice: None,
            hints,
            others_waiting: 0,
            guard: GUARD,
            linger: LINGER,
            delay: REPEAT,
        }
    }

    /// Ignores keys for a moment from the next drawing on.
    pub fn disarm(&mut self) {
        self.armed_at = None;
    }

    pub fn end(&mut self, report: String, now: Instant) {
        let active_at = self.ended.as_ref().map_or(now, |ended| ended.active_at);
        self.ended = Some(Ended { report, active_at });
    }

    pub fn resume(&mut self) {
        if self.ended.take().is_some() {
            self.disarm();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// Whether it has ended, and been left alone for so long that no key can still be meant for it.
    pub fn can_close(&self, now: Instant) -> bool {
        let linger = if self.is_choosing() { self.linger } else { LINGER_WHILE_OPEN };
        self.ended.as_ref().is_some_and(|ended| now >= ended.active_at + linger)
    }

    fn is_armed(&self, now: Instant) -> bool {
        self.armed_at.is_some_and(|at| now >= at)
    }

    /// When it has to be drawn again: to show that it is armed, or for its clock.
    pub fn deadline(&self, now: Instant) -> Instant {
        self.armed_at.filter(|at| *at > now).unwrap_or(now + Duration::from_secs(1))
    }

    fn is_enabled(&self, choice: usize) -> bool {
        let can_allow =
            self.seal.is_some() && self.is_legible && self.full.request.second_person.is_empty();
        match choice {
            _ if self.has_ended() => false,
            ALLOW_ONCE => can_allow,
            ALLOW_ALWAYS => can_allow && !self.full.request.scope.is_empty(),
            _ => true,
        }
    }

    fn typed_text(&mut self) -> Option<&mut String> {
        match &mut self.stage {
            Stage::Message(text) => Some(text),
            Stage::Scope { rules, editing: Some(index), .. } => {
                rules.get_mut(*index)?.patterns.first_mut()
            }
            Stage::Whole(pager) if pager.is_typing => Some(&mut pager.sought),
            _ => None,
        }
    }

    pub fn take(&mut self, input: &Input, now: Instant) -> Option<Reaction> {
        let reaction = self.react(input, now);
        let Some(ended) = &mut self.ended else { return reaction };
        ended.active_at = now;
        reaction.filter(|reaction| !matches!(reaction, Reaction::Answer(_)))
    }

    fn react(&mut self, input: &Input, now: Instant) -> Option<Reaction> {
        if let Some(text) = self.typed_text()
            && edit(text, input)
        {
            return None;
        }
        let key = match *input {
            Input::Key(Key::Click(x, y)) => self
                .buttons
                .iter()
                .find(|(area, _)| area.contains(Position { x, y }))
                .map_or(Key::Click(x, y), |(_, key)| *key),
            Input::Key(key) => key,
            Input::Paste(_) => return self.hold_off(now, GUARD),
            Input::Reply(_) => return None,
        };
        if matches!(key, Key::Control('c' | 'z')) {
            return Some(Reaction::Pass(key));
        }
        let is_answering =
            matches!(key, Key::Char('1'..='5' | ' ') | Key::Enter | Key::Left | Key::Right);
        if !self.is_armed(now) && is_answering {
            return self.hold_off(now, if key == Key::Char(' ') { TYPING } else { self.delay });
        }
        let is_armed = self.is_armed(now);
        match (&mut self.stage, key) {
            (Stage::Choose, _) => return self.choose(key, now),
            (Stage::Whole(pager), _) => {
                let stays_open = pager.take(key, &self.document);
                if !stays_open {
                    self.stage = Stage::Choose;
                }
            }
            (_, Key::Char(_)) if !is_armed => return self.hold_off(now, TYPING),
            (Stage::Scope { editing: editing @ Some(_), .. }, Key::Enter) => *editing = None,
            (Stage::Scope { rules, editing: editing @ Some(_), .. }, Key::Escape) => {
                *rules = self.full.request.scope.clone();
                *editing = None;
            }
            (Stage::Scope { rules, editing, .. }, Key::Char('e') | Key::Tab) => {
                *editing = Some(editing.map_or(0, |index| (index + 1) % rules.len()))
            }
            (Stage::Scope { lifetime, .. }, Key::Char(digit @ '1'..='3')) => {
                *lifetime = usize::from(digit as u8 - b'1')
            }
            (Stage::Scope { lifetime, .. }, Key::Left | Key::Up) => {
                *lifetime = lifetime.saturating_sub(1)
            }
            (Stage::Scope { lifetime, .. }, Key::Right | Key::Down) => {
                *lifetime = (*lifetime + 1).min(2)
            }
            (Stage::Scope { lifetime, rules, .. }, Key::Enter) if self.is_legible => {
                let saving = Saving::new(Lifetime::ALL[*lifetime], rules.clone());
                return self.allow(Some(saving));
            }
            (Stage::Warning { saving, .. }, Key::Char('y')) if self.is_legible => {
                let saving = Saving { accepts_warning: true, ..saving.clone() };
                return self.allow(Some(saving));
            }
            (Stage::Warning { saving, .. }, Key::Escape) => self.stage = Stage::scope(saving),
            (Stage::Message(text), Key::Enter) => {
                return Some(Reaction::Answer(Answer::Reject {
                    message: Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
                    stop: false,
                }));
            }
            (stage, Key::Escape) => {
                if let Stage::Message(text) = stage {
                    self.draft = std::mem::take(text);
                }
                self.stage = Stage::Choose;
                self.problem = None;
            }
            (_, Key::Char(_)) => return self.hold_off(now, TYPING),
            _ => {}
        }
        None
    }

    fn allow(&self, save: Option<Saving>) -> Option<Reaction> {
        Some(Reaction::Answer(Answer::Allow { seal: self.seal.clone()?, save }))
    }

    /// Shows why the broker did not take an answer.
    pub fn show_failure(&mut self, answer: Answer, failure: Failure) {
        self.problem = match (failure.code, answer) {
            (Code::WideScope, Answer::Allow { save: Some(saving), .. }) => {
                // The warning can be accepted only once it has been drawn.
                self.is_legible = false;
                self.stage = Stage::Warning { saving, warning: failure.cause };
                None
            }
            (Code::Settled, _) => Some("Your answer came too late, and did not count.".into()),
            _ => Some(failure.cause),
        };
    }

    /// Someone is typing to the agent and has not noticed the prompt. A digit in their sentence must not answer it.
    fn hold_off(&mut self, now: Instant, delay: Duration) -> Option<Reaction> {
        self.armed_at = self.armed_at.map(|at| at.max(now + delay));
        self.selected = None;
        self.delay = delay.min(GUARD);
        None
    }

    /// For a key that the place around the prompt has found to be part of a sentence.
    pub fn note_typing(&mut self, now: Instant) {
        self.hold_off(now, TYPING);
    }

    fn choose(&mut self, key: Key, now: Instant) -> Option<Reaction> {
        let enabled: Vec<usize> =
            (0..CHOICES.len()).filter(|choice| self.is_enabled(*choice)).collect();
        let position = self
            .selected
            .and_then(|selected| enabled.iter().position(|choice| *choice == selected));
        let choice = match key {
            Key::Control('f') => {
                self.stage = Stage::Whole(Pager::default());
                return None;
            }
            _ if self.has_ended() => return Some(Reaction::Pass(key)),
            Key::Char(digit @ '1'..='5') => usize::from(digit as u8 - b'1'),
            Key::Enter => self.selected?,
            Key::Right | Key::Down if self.is_armed(now) => {
                self.selected =
                    Some(enabled[position.map_or(0, |position| (position + 1) % enabled.len())]);
                return None;
            }
            Key::Left | Key::Up if self.is_armed(now) => {
                self.selected =
                    Some(enabled[(position.unwrap_or(0) + enabled.len() - 1) % enabled.len()]);
                return None;
            }
            Key::Char(_) | Key::Backspace => return self.hold_off(now, TYPING),
            _ => return Some(Reaction::Pass(key)),
        };
        match choice {
            _ if !self.is_enabled(choice) => {}
            ALLOW_ONCE => return self.allow(None),
            // Enter saves only once the scope has been drawn.
            ALLOW_ALWAYS => {
                let offered = Saving::new(Lifetime::Always, self.full.request.scope.clone());
                self.stage = Stage::scope(&offered);
                self.is_legible = false;
            }
            REJECT_WITH_MESSAGE => self.stage = Stage::Message(std::mem::take(&mut self.draft)),
            _ => {
                return Some(Reaction::Answer(Answer::Reject {
                    message: None,
                    stop: choice == REJECT_AND_STOP,
                }));
            }
        }
        None
    }

    /// Whether it is at its first stage, where a list around it can have the up and down keys.
    pub fn is_choosing(&self) -> bool {
        matches!(self.stage, Stage::Choose)
    }
}

/// Says whether the input was for a line of text.
fn edit(text: &mut String, input: &Input) -> bool {
    match input {
        Input::Key(Key::Char(c)) => text.push(*c),
        Input::Paste(pasted) => {
            text.extend(pasted.chars().map(|c| if c.is_control() { ' ' } else { c }))
        }
        Input::Key(Key::Backspace) => {
            text.pop();
        }
        Input::Key(Key::Control('u')) => text.clear(),
        Input::Key(Key::Control('w')) => {
            text.truncate(text.trim_end().rfind(' ').map_or(0, |space| space + 1))
        }
        _ => return false,
    }
    while text.len() > MAX_TYPED {
        text.pop();
    }
    true
}
