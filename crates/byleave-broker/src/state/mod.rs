//! What the broker knows, and how it changes it.

pub(crate) mod approved_writes;
pub(crate) mod usage;
pub(crate) mod watchers;

use crate::gate::follow_ups::FollowUps;
use crate::gate::inbox::WaitingClient;
use crate::gate::rules::Rulebook;
use crate::gate::starts::Starts;
use crate::jobs::queue::Workers;
use crate::sessions::endings::Ending;
use crate::state::watchers::Watchers;
use byleave_core::history::Entry;
use byleave_core::job::Job;
use byleave_core::session::{Launch, Session};
use byleave_core::{Code, Failure, Result};
use byleave_host::home::Home;
use byleave_host::os::waker::Waker;
use byleave_store::{Durability, Postgres, Store};
use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

pub(crate) struct State {
    pub home: Home,
    pub store: Store,
    /// The database, if other brokers can use it too.
    pub shared: Option<Postgres>,
    /// The same for each broker of this home.
    pub id: String,
    /// The user that this broker serves. It has a space in it, so no server's user can have the same name.
    pub owner: String,
    pub rulebook: Rulebook,
    /// Of the waiting requests that were raised here.
    pub askers: HashMap<String, Arc<WaitingClient>>,
    pub follow_ups: FollowUps,
    pub approved_writes: crate::state::approved_writes::ApprovedWrites,
    pub starts: Starts,
    /// Those on this machine, with descriptors that tell when their processes exit.
    pub launches: HashMap<String, (Launch, Arc<OwnedFd>)>,
    pub jobs: HashMap<String, (Job, Arc<OwnedFd>)>,
    pub workers: Workers,
    /// What has ended, but could not be written yet. Nothing else is changed before it is.
    pub owed: VecDeque<Ending>,
    pub watchers: Watchers,
    pub reaper: Arc<Waker>,
    /// When this broker's unbroken run of renewals began, and when it last renewed.
    pub renewals: (Instant, Instant),
    /// Since the last pruning.
    pub changes: u32,
    in_transaction: bool,
}

pub(crate) fn not_found(what: &str, id: &str, lister: &str) -> Failure {
    Failure::new(format!("there is no {what} {id}"))
        .hint(format!("`byleave {lister}` lists them"))
        .code(Code::NotFound)
}

impl State {
    pub fn open_store(home: &Home) -> Result<Self> {
        let shared = home.read_database_url()?.map(|url| Postgres::new(&url)).transpose()?;
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (store, id, owner) = match &shared {
            Some(database) => (
                Store::postgres(database)?,
                format!("{machine}:{}", home.state.display()),
                format!("role {}", database.role()?),
            ),
            None => (
                Store::sqlite(&home.database())?,
                "local".into(),
                format!("uid {}", rustix::process::geteuid().as_raw()),
            ),
        };
        Ok(Self {
            home: home.clone(),
            rulebook: Rulebook::new(home),
            watchers: Watchers::new(store.last_event()?),
            workers: Workers::new(if shared.is_some() {
                format!("{owner}@{machine}")
            } else {
                id.clone()
            }),
            store,
            shared,
            id,
            owner,
            askers: HashMap::new(),
            follow_ups: FollowUps::default(),
            approved_writes: Default::default(),
            starts: Starts::default(),
            launches: HashMap::new(),
            jobs: HashMap::new(),
            owed: VecDeque::new(),
            reaper: Waker::new()?,
            renewals: (Instant::now(), Instant::now()),
            changes: 0,
            in_transaction: false,
        })
    }

    /// Makes all of a change, or none of it. Inside another change, it is part of that one.
    pub fn change<T>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.in_transaction {
            return change(self);
        }
        self.pay()?;
        self.transact(durability, change)
    }

    /// As [`Self::change`], with the session locked and as it is now.
    pub fn change_session<T>(
        &mut self,
        id: &str,
        durability: Durability,
        change: impl FnOnce(&mut Self, Session) -> Result<T>,
    ) -> Result<T> {
        self.change(durability, |state| {
            let session = state
                .store
                .lock_session(id)?
                .ok_or_else(|| not_found("session", id, "sessions"))?;
            change(state, session)
        })
    }

    pub fn transact<T>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.store.begin(durability)?;
        self.in_transaction = true;
        let outcome = change(self);
        self.in_transaction = false;
        let (value, has_events) = self.store.end(outcome).inspect_err(|_| self.rulebook.doubt())?;
        self.changes += 1;
        if self.changes == crate::server::reaper::PRUNE_AFTER {
            self.reaper.wake();
        }
        if has_events {
            self.catch_up();
        }
        Ok(value)
    }

    pub fn log(&mut self, entry: &Entry) -> Result<()> {
        self.change(Durability::Lazy, |state| state.store.log(entry))
    }
}
