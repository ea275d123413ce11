//! The protected files that actions were allowed to write. A supervisor asks for them when such a file appears during
//! a job, so that it does not set aside what a person has approved.

use byleave_core::Timestamp;
use byleave_core::effect::{Effect, Place};
use byleave_core::text::OsText;
use std::collections::HashMap;

/// When each path was last approved, by workspace.
#[derive(Default)]
pub(crate) struct ApprovedWrites(HashMap<OsText, HashMap<OsText, Timestamp>>);

impl ApprovedWrites {
    pub fn note(&mut self, workspace: &OsText, effects: &[Effect]) {
        for effect in effects {
            if let Effect::Write { path, place: Place::Protected, .. } = effect {
                self.0.entry(workspace.clone()).or_default().insert(path.clone(), Timestamp::now());
            }
        }
    }

    pub fn since(&self, workspace: &OsText, since: Timestamp) -> Vec<OsText> {
        let paths = self.0.get(workspace).into_iter().flatten();
        paths.filter(|(_, at)| **at >= since).map(|(path, _)| path.clone()).collect()
    }
}
