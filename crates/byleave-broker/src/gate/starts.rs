//! The commands that an agent has started, and that have yet to claim. An agent does not wait for every command, so its
//! turn can end first; like a job, such a grant outlives the turn. These stay in memory: forgetting one can only refuse.

use crate::sessions::endings::Ending;
use crate::state::State;
use byleave_core::Result;
use byleave_core::decide::Verdict;
use byleave_core::grant::{CallContext, Grant};
use std::collections::VecDeque;

const MAX_REMEMBERED: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Started,
    /// Its turn has ended, and with it the scopes that may have allowed it.
    Late {
        was_allowed: bool,
    },
    /// Its claim has failed, or the user has stopped it.
    Over,
}

struct Start {
    ticket: String,
    session: String,
    call: String,
    stage: Stage,
}

#[derive(Default)]
pub(crate) struct Starts(VecDeque<Start>);

impl Starts {
    fn find(&mut self, ticket: &str) -> Option<&mut Start> {
        self.0.iter_mut().find(|start| start.ticket == ticket)
    }

    /// The agent says that the command has started. That can come after its claim has failed, which then stands.
    pub fn report(&mut self, grant: &Grant) {
        if self.find(&grant.ticket).is_none() {
            self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_REMEMBERED));
            let CallContext { session, call, .. } = grant.ask.asking.clone();
            let ticket = grant.ticket.clone();
            self.0.push_back(Start {
                ticket: ticket.into(),
                session: session.into(),
                call: call.into(),
                stage: Stage::Started,
            });
        }
    }

    /// A claim is under way.
    pub fn begin(&mut self, grant: &Grant) {
        self.0.retain(|start| start.ticket != grant.ticket || start.stage != Stage::Over);
        self.report(grant);
    }

    pub fn forget(&mut self, ticket: &str) {
        self.0.retain(|start| start.ticket != ticket);
    }

    pub fn forget_session(&mut self, id: &str) {
        self.0.retain(|start| start.session != id);
    }

    pub fn was_allowed(&mut self, ticket: &str) -> bool {
        self.find(ticket).is_some_and(|start| start.stage == Stage::Late { was_allowed: true })
    }

    fn stage(&self, session: &str, call: &str) -> Option<Stage> {
        self.0
            .iter()
            .rfind(|start| start.session == session && start.call == call)
            .map(|start| start.stage)
    }

    /// Whether a call's command has yet to claim, in a turn that goes on.
    pub fn is_starting(&self, session: &str, call: &str) -> bool {
        self.stage(session, call) == Some(Stage::Started)
    }

    /// Whether a call's command has failed to claim, or has been left behind by its turn.
    pub fn is_left_behind(&self, session: &str, call: &str) -> bool {
        self.stage(session, call).is_some_and(|stage| stage != Stage::Started)
    }

    /// Returns the tickets of the session's starts, whose grants have to end.
    pub fn stop(&mut self, session: &str) -> Vec<String> {
        let open = self
            .0
            .iter_mut()
            .filter(|start| start.session == session && start.stage != Stage::Over);
        open.map(|start| {
            start.stage = Stage::Over;
            start.ticket.clone()
        })
        .collect()
    }
}

impl State {
    /// Whether a grant outlives its turn, which is ending and still has its scopes.
    pub fn spare(&mut self, grant: &Grant) -> Result<bool> {
        match self.starts.find(&grant.ticket).map(|start| start.stage) {
            None | Some(Stage::Over) => return Ok(false),
            Some(Stage::Late { .. }) => return Ok(true),
            Some(Stage::Started) => {}
        }
        let (asking, effects) = (&grant.ask.asking, &grant.ask.terms.action.effects);
        let ruling = self.rule_on(&self.session(&asking.session)?, &asking.turn, effects);
        // A broken policy must not keep the turn from ending. The claim will report it.
        let was_allowed = ruling.is_ok_and(|ruling| ruling.verdict == Verdict::Allow);
        self.starts
            .find(&grant.ticket)
            .into_iter()
            .for_each(|start| start.stage = Stage::Late { was_allowed });
        Ok(true)
    }

    /// A claimant has failed or left, so its grant is no longer spared.
    pub fn give_up(&mut self, ticket: &str) -> Result<()> {
        let Some(start) = self.starts.find(ticket) else { return Ok(()) };
        let session = start.session.clone();
        match std::mem::replace(&mut start.stage, Stage::Over) {
            Stage::Late { .. } => {
                self.end(Ending::Grants { session, tickets: vec![ticket.into()] })
            }
            Stage::Started | Stage::Over => Ok(()),
        }
    }

    pub fn interrupt(&mut self, session: String) -> Result<()> {
        let tickets = self.starts.stop(&session);
        self.end(Ending::Grants { session, tickets })
    }
}
