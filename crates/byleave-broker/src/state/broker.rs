//! The parts of the broker, and what they do when a change has been committed.

use super::askers::Askers;
use super::chores::Chores;
use super::policies::{LinkCheck, Policies};
use super::processes::Processes;
use super::rulebook::Rulebook;
use super::slots::Slots;
use super::tickets::Tickets;
use super::uplink::{News, Uplink};
use super::usage::Usage;
use super::watchers::Watchers;
use super::workers::Workers;
use crate::lock::lock;
use crate::workspaces::Workspaces;
use byleave_assess::policy::Policy;
use byleave_core::event::{Event, Topic};
use byleave_core::grant::Start;
use byleave_core::id::{CallId, JobId, SessionId};
use byleave_core::job::JobState;
use byleave_core::request::Request;
use byleave_core::request::RequestState;
use byleave_core::seal::Terms;
use byleave_core::session::Session;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::socket;
use byleave_store::{Database, Durability, Postgres, Reader, Store};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// How many lease tokens are taken from the database at a time.
const TOKEN_BLOCK: u64 = 1000;

pub(crate) struct Broker {
    pub home: Home,
    /// The same for each broker of this home.
    pub id: String,
    /// The user that this broker serves. It has a space in it, so no server's user can have the same name.
    pub owner: String,
    /// That user's login name, or the owner if the system knows none.
    pub person: String,
    pub database: Database,
    pub slots: Slots,
    pub tickets: Tickets,
    pub askers: Askers,
    pub policies: Policies,
    pub rulebook: Rulebook,
    pub processes: Processes,
    pub workers: Workers,
    pub workspaces: Workspaces,
    pub watchers: Watchers,
    pub chores: Chores,
    pub usage: Usage,
    pub uplink: Uplink,
    lease_tokens: Mutex<Range<u64>>,
    is_stopping: AtomicBool,
}

impl Broker {
    pub fn open(home: Home) -> Result<Self> {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (database, id, owner, pool) = match home.read_database_url()? {
            Some(url) => {
                let server = Postgres::new(&url)?;
                let database = Database::postgres(server.clone())?;
                let owner = format!("role {}", server.role()?);
                let pool = format!("{owner}@{machine}");
                (database, format!("{machine}:{}", home.state.display()), owner, pool)
            }
            None => {
                let owner = format!("uid {}", rustix::process::geteuid().as_raw());
                (Database::sqlite(&home.database())?, "local".into(), owner, "local".into())
            }
        };
        Ok(Self {
            id,
            person: byleave_host::home::login_name().unwrap_or_else(|| owner.clone()),
            owner,
            slots: Slots::default(),
            tickets: Tickets::default(),
            askers: Askers::default(),
            policies: Policies::new(&home),
            rulebook: Rulebook::default(),
            processes: Processes::default(),
            workers: Workers::new(pool),
            workspaces: Workspaces::new(&home)?,
            watchers: Watchers::new(database.read(Store::last_event)?),
            chores: Chores::new()?,
            usage: Usage::new(),
            uplink: Uplink::default(),
            lease_tokens: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            database,
            home,
        })
    }

    /// Whether other brokers can use the database too.
    pub fn is_shared(&self) -> bool {
        self.database.shared().is_some()
    }

    pub fn saved_rules(&self, database: &impl Reader) -> Result<super::rulebook::SavedRules> {
        let edition = if self.is_shared() {
            database.read(Store::rules_edition)?
        } else {
            self.rulebook.own_edition()
        };
        self.rulebook.saved(edition, database)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        self.database.read(read)
    }

    /// Makes a change that is not to a session, or to its requests, grants or jobs.
    pub fn change<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<T> {
        let (value, events) = self.database.change(durability, change)?;
        self.note_change();
        self.publish(&events);
        Ok(value)
    }

    /// Something has been committed, which may have to be indexed, pruned or sent.
    pub fn note_change(&self) {
        self.chores.count_change();
        self.uplink.note(News::Entries);
    }

    /// `None` once the request has stopped waiting. No session may be locked.
    pub fn terms_of(&self, request: &Request) -> Result<Option<Terms>> {
        match self.slots.asked(request) {
            Some(asked) => Ok(Some(asked.action.terms.clone())),
            None => Ok(self.read(|store| store.ask(&request.id))?.map(|action| action.terms)),
        }
    }

    pub fn session(&self, id: &str) -> Result<Session> {
        // One that has ended may have been pruned since.
        if let Some(open) = self.slots.known_session(id).filter(|known| !known.ended) {
            return Ok(open);
        }
        self.read(|store| store.session(id))?
            .ok_or_else(|| Failure::not_found("session", id, "sessions"))
    }

    pub fn policy(&self, session: &Session, links: LinkCheck) -> Result<Arc<Policy>> {
        self.policies.of(session, &self.database, links)
    }

    /// No other lease in this database has it, or ever will.
    pub fn new_lease_token(&self) -> Result<u64> {
        loop {
            if let Some(token) = lock(&self.lease_tokens).next() {
                return Ok(token);
            }
            let block = self.change(Durability::Lazy, |store| store.reserve_tokens(TOKEN_BLOCK))?;
            *lock(&self.lease_tokens) = block;
        }
    }

    /// Acts on what this broker or another has committed. It does no harm to see an event twice.
    pub fn publish(&self, events: &[(u64, Event)]) {
        for (_, event) in events {
            match event.topic {
                Topic::Request => {
                    if event.state != RequestState::Waiting.name() {
                        self.askers.remove(&event.id);
                    }
                    // There may be a new deadline, or a job that is ready.
                    self.chores.wake();
                    self.uplink.note(News::Requests);
                }
                Topic::Job => self.follow_job(&event.id.as_str().into(), &event.state),
                Topic::Rule => self.rulebook.invalidate(),
                Topic::Session | Topic::Output | Topic::User | Topic::Machine | Topic::Policy => {}
            }
        }
        self.watchers.tell(events);
    }

    fn follow_job(&self, id: &JobId, state: &str) {
        match state.parse() {
            Ok(JobState::Queued) => self.chores.wake(),
            Ok(JobState::Running) => {}
            Ok(JobState::Succeeded | JobState::Failed) => self.processes.release(id),
            _ => self.tell_holder(id),
        }
    }

    /// Brings a holder on this machine into line with its stored job.
    pub fn tell_holder(&self, id: &JobId) {
        if !self.processes.holds(|job| job.id == *id) {
            return;
        }
        match self.read(|store| store.job(id)) {
            Ok(Some(job)) if job.status.is_some() => self.processes.release(id),
            Ok(Some(job)) if job.state != JobState::Running => {
                self.processes.cancel(|job| job.id == *id)
            }
            // A holder also learns of a cancellation when it renews its lease.
            _ => {}
        }
    }

    /// False if a command of that name goes on: one in the background is reported as done when it starts, and calls
    /// that have no id can share a name.
    pub fn is_call_over(&self, session: &SessionId, call: &CallId) -> bool {
        self.slots.start_of(session, call) != Some(Start::Started)
            && !self.processes.holds(|job| job.session == *session && job.call == *call)
    }

    /// Stops recording a call's changes, if it is over.
    pub fn end_call(&self, session: &SessionId, call: &CallId) {
        if self.is_call_over(session, call) {
            self.workspaces.end_call(session, call);
        }
    }

    /// From here on no client can connect, and no new call is taken.
    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        let _ = std::fs::remove_file(self.home.state.join(socket::NAME));
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }
}
