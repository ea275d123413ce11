//! The rules and the new ids that a ledger asks for.

use crate::state::Broker;
use crate::state::policies::LinkCheck;
use crate::state::rulebook::SavedRules;
use byleave_assess::policy::Policy;
use byleave_core::id::{RequestId, Ticket, TurnId};
use byleave_core::ledger::Inputs;
use byleave_core::rule::{Rule, RuleSpec};
use byleave_core::session::Session;
use byleave_core::{Code, Failure, Result};
use byleave_host::id::random_id;
use byleave_store::{Reader, Transaction};
use std::cell::{Cell, OnceCell};
use std::sync::Arc;

/// More than anyone can answer. Beyond them, an agent is stuck in a loop.
const MAX_WAITING_IN_SESSION: u64 = 1000;
pub(crate) const MAX_WAITING_FOR_OWNER: u64 = 20_000;

pub(super) struct LiveInputs<'a> {
    pub broker: &'a Broker,
    pub transaction: &'a Transaction<'a>,
    pub link_check: Cell<LinkCheck>,
    /// Loaded when a transition first needs them, so that a broken policy holds up no ending.
    rules: OnceCell<Result<RulesInForce>>,
}

struct RulesInForce {
    policy: Arc<Policy>,
    agents_own: Arc<[Rule]>,
    saved: SavedRules,
}

impl<'a> LiveInputs<'a> {
    pub fn new(broker: &'a Broker, transaction: &'a Transaction<'a>) -> Self {
        Self { broker, transaction, link_check: Cell::new(LinkCheck::Now), rules: OnceCell::new() }
    }

    pub fn policy(&self, session: &Session) -> Result<&Policy> {
        self.in_force(session).map(|rules| &*rules.policy)
    }

    fn in_force(&self, session: &Session) -> Result<&RulesInForce> {
        self.rules.get_or_init(|| self.load_rules(session)).as_ref().map_err(Failure::clone)
    }

    pub fn saved_rules(&self) -> Result<SavedRules> {
        self.broker.saved_rules(self.transaction)
    }

    fn load_rules(&self, session: &Session) -> Result<RulesInForce> {
        Ok(RulesInForce {
            policy: self.broker.policies.of(session, self.transaction, self.link_check.get())?,
            agents_own: self.broker.rulebook.agents_own(session)?,
            saved: self.saved_rules()?,
        })
    }
}

impl Inputs for LiveInputs<'_> {
    fn rules(&self, session: &Session, turn: &TurnId) -> Result<Vec<&Rule>> {
        let rules = self.in_force(session)?;
        let saved = rules
            .saved
            .iter()
            .filter(|(saved, _)| session.has_rule(saved, turn) && rules.policy.admits(&saved.spec));
        let configured = rules.policy.rules.iter().chain(rules.agents_own.iter());
        Ok(configured.chain(saved.map(|(_, rule)| rule)).collect())
    }

    fn may_save(&self, session: &Session, scope: &[RuleSpec]) -> Result<bool> {
        Ok(self.policy(session)?.settings.locks.check_rules(scope).is_ok())
    }

    fn new_request_id(&self, session: &Session) -> Result<RequestId> {
        let (in_session, for_owner) =
            self.transaction.read(|store| store.count_waiting(&session.id, &session.owner))?;
        if in_session >= MAX_WAITING_IN_SESSION || for_owner >= MAX_WAITING_FOR_OWNER {
            let limits = format!(
                "{MAX_WAITING_IN_SESSION} in a session, and {MAX_WAITING_FOR_OWNER} for one owner"
            );
            return Err(Failure::refusal(format!(
                "too many requests are waiting: the limit is {limits}"
            ))
            .hint("answer some with `byleave`")
            .code(Code::TooMany));
        }
        loop {
            let id = random_id(6)?;
            if self.transaction.read(|store| store.request(&id))?.is_none() {
                return Ok(id.into());
            }
        }
    }

    fn new_ticket(&self) -> Result<Ticket> {
        random_id(26).map(Ticket::from)
    }
}
