//! A session that no other thread and no other broker can change.

use super::inputs::LiveInputs;
use crate::state::Broker;
use crate::state::policies::LinkCheck;
use byleave_core::Result;
use byleave_core::ledger::{ChangeMode, Ledger, Selector, Transition};
use byleave_core::mode::Mode;
use byleave_core::organisation::Locks;
use byleave_core::session::Session;
use byleave_core::user::Role;
use byleave_store::{Durability, Reader, Store, Write};

/// While it exists, the database has to be read through it.
pub(crate) struct LockedSession<'a> {
    pub ledger: Ledger<'a>,
    pub(super) inputs: &'a LiveInputs<'a>,
    /// Whether the session may have a waiting request or a durable grant.
    pub(super) may_have_rows: bool,
    pub(super) extras: Extras,
}

/// What a change does beside its ledger's records.
#[derive(Default)]
pub(super) struct Extras {
    pub durability: Durability,
    pub writes: Vec<Write>,
    pub after_commit: Vec<AfterCommit>,
}

type AfterCommit = Box<dyn FnOnce(&Broker)>;

impl LockedSession<'_> {
    pub fn session(&self) -> &Session {
        self.ledger.session()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        self.inputs.transaction.read(read)
    }

    pub fn apply<T: Transition>(&mut self, transition: T) -> Result<T::Outcome> {
        let (selector, id) = (transition.reads(), &self.ledger.session().id);
        let needs_query = match selector {
            Selector::Nothing => false,
            Selector::Call(_) | Selector::Turn(_) => {
                if self.may_have_rows && !self.inputs.broker.is_shared() {
                    self.may_have_rows = self.read(|store| store.has_rows(id))?;
                }
                self.may_have_rows
            }
            _ => true,
        };
        if needs_query {
            let rows = self.read(|store| store.rows(id, &selector))?;
            self.ledger.load(rows);
        }
        transition.apply(&mut self.ledger)
    }

    /// Has the change survive a loss of power.
    pub fn sync(&mut self) {
        self.extras.durability = Durability::Synced;
    }

    /// Adds a write to the change.
    pub fn write(&mut self, write: impl Fn(&Store) -> Result<()> + Send + 'static) {
        self.extras.writes.push(Box::new(write));
    }

    /// Runs if the change is committed, before the session is unlocked.
    pub fn after_commit(&mut self, act: impl FnOnce(&Broker) + 'static) {
        self.extras.after_commit.push(Box::new(act));
    }

    pub fn set_link_check(&self, check: LinkCheck) {
        self.inputs.link_check.set(check);
    }

    pub fn locks(&self) -> Result<Locks> {
        Ok(self.inputs.policy(self.session())?.settings.locks.clone())
    }

    /// Tightens a mode that the organisation no longer allows, or whose admin is one no more.
    pub fn enforce_limits_on_mode(&mut self) -> Result<()> {
        let mode = self.session().mode;
        // A broken policy must not keep anyone from tightening a mode. Nothing runs under it anyway.
        let locks = self.locks().unwrap_or_default();
        if let Err(refusal) = locks.check_mode(mode) {
            let (mode, by) = (locks.nearest_mode(mode), &refusal.cause);
            return self.apply(ChangeMode { mode, admin: None, by });
        }
        let session = self.session();
        let Some(admin) = session.admin.as_ref().filter(|_| session.mode == Mode::FullAccess)
        else {
            return Ok(());
        };
        if self.read(|store| store.user(admin))?.is_some_and(|user| user.role == Role::Admin) {
            return Ok(());
        }
        let (mode, by) =
            (self.inputs.policy(session)?.settings.mode, format!("the demotion of {admin}"));
        self.apply(ChangeMode { mode, admin: None, by: &by })
    }
}
