//! A model does not read a service's output. So it hears what byleave has said there when its next command ends.

use crate::lock;
use std::sync::Mutex;

const MAX_KEPT: usize = 5;

#[derive(Default)]
pub struct ServiceNotes(Mutex<Vec<String>>);

impl ServiceNotes {
    pub fn add(&self, note: String) {
        let mut notes = lock(&self.0);
        if notes.len() < MAX_KEPT {
            notes.push(note);
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}
