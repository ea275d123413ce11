//! The commands that an agent has started, and that have yet to claim. An agent does not wait for every command, so its
//! turn can end first; like a job, such a grant outlives the turn. These stay in memory: forgetting one can only refuse.

use byleave_core::grant::Grant;
use std::collections::VecDeque;

const MAX_REMEMBERED: usize = 2048;

/// The session and ticket of each.
#[derive(Default)]
pub(crate) struct Starts(VecDeque<(String, String)>);

impl Starts {
    pub fn add(&mut self, grant: &Grant) {
        if !self.has(&grant.ticket) {
            self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_REMEMBERED));
            self.0.push_back((grant.ask.asking.session.clone(), grant.ticket.clone()));
        }
    }

    pub fn has(&self, ticket: &str) -> bool {
        self.0.iter().any(|(_, started)| started == ticket)
    }

    pub fn forget(&mut self, ticket: &str) {
        self.0.retain(|(_, started)| started != ticket);
    }

    pub fn forget_session(&mut self, id: &str) {
        self.0.retain(|(session, _)| session != id);
    }
}
