//! The protected files that actions were allowed to write. A supervisor asks for them when such a file appears during
//! a job, so that it does not set aside what a person has approved.

use crate::lock::lock;
use byleave_core::Timestamp;
use byleave_core::text::OsText;
use std::collections::HashMap;
use std::sync::Mutex;

/// When each workspace and path was last approved.
#[derive(Default)]
pub(crate) struct ApprovedWrites(Mutex<HashMap<(OsText, OsText), Timestamp>>);

impl ApprovedWrites {
    pub fn note(&self, workspace: &OsText, path: &OsText) {
        lock(&self.0).insert((workspace.clone(), path.clone()), Timestamp::now());
    }

    pub fn since(&self, workspace: &OsText, since: Timestamp) -> Vec<OsText> {
        let approved = lock(&self.0);
        let recent =
            approved.iter().filter(|((within, _), at)| within == workspace && **at >= since);
        recent.map(|((_, path), _)| path.clone()).collect()
    }

    pub fn forget_before(&self, time: Timestamp) {
        lock(&self.0).retain(|_, at| *at >= time);
    }
}
