//! Keeps the surveys of the directories in use, so that no command has to walk a tree again.

use byleave_assess::home::Home;
use byleave_assess::survey::{Memory, Survey, Surveyor};
use byleave_core::Result;
use byleave_core::settings::Guarded;
use byleave_core::text::OsText;

/// Each takes an inotify instance, of which a user has 128 by default.
const MAX_KEPT: usize = 32;

pub(crate) struct Surveys {
    memory: Memory,
    /// By root, home and lists. The most recently used is last.
    kept: Vec<((OsText, OsText, Guarded), Surveyor)>,
}

impl Surveys {
    pub fn new(home: &Home) -> Result<Self> {
        Ok(Self { memory: Memory::kept_in(home.state.join("hidden-files"))?, kept: Vec::new() })
    }

    pub fn survey(&mut self, root: OsText, home: OsText, guarded: Guarded) -> Result<Survey> {
        self.kept.retain(|((root, ..), _)| root.exists());
        let key = (root, home, guarded);
        let mut surveyor = match self.kept.iter().position(|(kept, _)| *kept == key) {
            Some(index) => self.kept.remove(index).1,
            None => Surveyor::watching(&key.0, &key.1, &key.2),
        };
        let survey = surveyor.survey(&mut self.memory);
        self.kept.push((key, surveyor));
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT));
        survey
    }
}
