//! A server's copies of the requests that wait on machines, and the answers to them. Their machine has to be locked
//! for each change.

use crate::engine::values;
use crate::requests::Content;
use crate::{Store, json};
use byleave_core::Result;
use byleave_core::event::Topic;
use byleave_core::grant::{CallContext, PendingAction};
use byleave_core::machine::{Machine, RelayedAnswer};
use byleave_core::request::{ClaimState, Request, RequestState};
use byleave_core::seal::Terms;

impl Store {
    pub fn count_waiting_on(&self, machine: &str) -> Result<u64> {
        let query = "SELECT CAST(count(*) AS TEXT) FROM requests WHERE open = 1 AND machine = ?1";
        Ok(self.one(query, values![machine])?.unwrap_or(0))
    }

    /// How many of an owner's requests wait for a second person.
    pub fn count_waiting_for_others(&self, owner: &str) -> Result<u64> {
        let query = "SELECT CAST(count(*) AS TEXT) FROM requests WHERE owner = ?1 AND open = 1 AND second_person IS NOT NULL";
        Ok(self.one(query, values![owner])?.unwrap_or(0))
    }

    pub fn waiting_on(&self, machine: &str) -> Result<Vec<Request>> {
        self.all("SELECT body FROM requests WHERE open = 1 AND machine = ?1", values![machine])
    }

    /// Without its terms, it cannot be allowed here.
    pub fn add_copy(&self, machine: &Machine, copy: &Request, terms: Option<Terms>) -> Result<()> {
        let asking = CallContext::default();
        let ask = terms.map(|terms| PendingAction { asking, terms, broker: None, job: None });
        self.insert_request(copy, &machine.person, ask.as_ref(), Content::Stored)
    }

    /// Any answer that was on its way is dropped.
    pub fn replace_copy(&self, stored: &Request, copy: &Request) -> Result<()> {
        self.write("DELETE FROM answers WHERE request = ?1", values![&copy.id])?;
        if stored.state == RequestState::Waiting && copy.state != RequestState::Waiting {
            return self.settle_request(copy);
        }
        let has_same_state = stored.state == copy.state;
        let claim = copy.claim.filter(|_| has_same_state);
        self.note_request(copy, claim.map_or(copy.state.name(), ClaimState::name));
        let (before, body) = (json(stored)?, json(copy)?);
        let owner = copy.machine.as_ref().map_or("", |machine| &machine.person);
        let growth = self.charge(owner, body.len().saturating_sub(before.len()));
        let statement = "UPDATE requests SET body = ?2, size = size + ?3 WHERE id = ?1";
        self.guarded(statement, values![&copy.id, &body, growth])
    }

    /// The answer that the machine has not yet said the outcome of.
    pub fn answer_to(&self, copy: &str) -> Result<Option<RelayedAnswer>> {
        self.one("SELECT body FROM answers WHERE request = ?1", values![copy])
    }

    pub fn add_answer(&self, machine: &str, copy: &str, answer: &RelayedAnswer) -> Result<()> {
        self.note(Topic::Machine, machine, "", "answered");
        self.guarded(
            "INSERT INTO answers VALUES (?1, ?2, 0, ?3)",
            values![copy, machine, &json(answer)?],
        )
    }

    /// Those that the machine has not taken yet.
    pub fn answers_for(&self, machine: &str) -> Result<Vec<RelayedAnswer>> {
        self.all("SELECT body FROM answers WHERE machine = ?1 AND taken = 0", values![machine])
    }

    pub fn mark_answer_taken(&self, copy: &str) -> Result<()> {
        self.write("UPDATE answers SET taken = 1 WHERE request = ?1", values![copy])
    }
}
