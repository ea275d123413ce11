//! Finds, opens and resumes sessions.

use crate::caller::Caller;
use crate::state::{State, not_found};
use byleave_assess::git;
use byleave_assess::policy::Policy;
use byleave_core::mode::Mode;
use byleave_core::rule::RuleSpec;
use byleave_core::session::{Options, Provenance, Session};
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::random_id;
use byleave_protocol::call::{Open, OpenRemote, Opened, Origin};
use byleave_store::Durability;
use std::sync::Arc;

const MAX_NAME: usize = 256;
const MAX_OPEN: u64 = 10_000;

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME {
        return Err(Failure::new(format!("a name has 1 to {MAX_NAME} bytes")).code(Code::Invalid));
    }
    Ok(())
}

impl State {
    pub fn session(&self, id: &str) -> Result<Session> {
        self.store.session(id)?.ok_or_else(|| not_found("session", id, "sessions"))
    }

    /// By id or by name.
    pub fn find_session(&self, given: &str) -> Result<Session> {
        let mut named = self.store.sessions_named(&self.owner, given)?;
        match (self.session(given), named.pop()) {
            (Err(_), Some(only)) if named.is_empty() => Ok(only),
            (Err(_), Some(_)) => Err(Failure::new(format!("several sessions are named {given}"))
                .hint("use the id that `byleave sessions` shows")),
            (by_id, _) => by_id,
        }
    }

    pub fn session_and_policy(&mut self, id: &str) -> Result<(Session, Arc<Policy>)> {
        let session = self.session(id)?;
        let policy = self.rulebook.policy(&session, &self.store)?;
        Ok((session, policy))
    }

    pub fn opened(&mut self, session: Session) -> Result<Opened> {
        let policy = self.rulebook.policy(&session, &self.store)?;
        Ok(Opened { session, settings: policy.settings.clone(), warnings: policy.warnings.clone() })
    }

    pub fn save_session(&self, session: &Session) -> Result<()> {
        self.store.put_session(session, Timestamp::now())
    }

    /// Locks the name, so that two brokers do not both create it, and then the session that has it.
    fn lock_named(&self, owner: &str, agent: &str, name: &str) -> Result<Option<Session>> {
        check_name(name)?;
        self.store.lock_name(&format!("session {owner} {agent} {name}"))?;
        match self
            .store
            .sessions_named(owner, name)?
            .into_iter()
            .find(|session| session.agent == agent)
        {
            Some(session) if self.shared.is_some() => self.store.lock_session(&session.id),
            found => Ok(found),
        }
    }

    fn existing(&self, open: &Open) -> Result<Option<Session>> {
        let Some(name) = &open.name else { return Ok(None) };
        let found = match self.lock_named(&self.owner, &open.agent, name)? {
            None if matches!(open.origin, Origin::Command { .. }) => {
                match self.find_session(name) {
                    Ok(session) if session.owner == self.owner => {
                        self.store.lock_session(&session.id)?
                    }
                    _ => None,
                }
            }
            own => own,
        };
        if found.as_ref().is_some_and(|session| session.remote) {
            return Err(Failure::new(format!("the session {name} belongs to the HTTP API"))
                .hint("use another name"));
        }
        Ok(found)
    }

    pub fn open(&mut self, open: &Open, caller: &Caller) -> Result<Opened> {
        let sets_mode = matches!(&open.origin, Origin::Command { options, .. } if options.mode.is_some() && open.name.is_some());
        self.change(if sets_mode { Durability::Synced } else { Durability::Lazy }, |state| {
            state.write_open(open, caller)
        })
    }

    fn write_open(&mut self, open: &Open, caller: &Caller) -> Result<Opened> {
        let existing = self.existing(open)?;
        let (launch, options) = match (&open.origin, &existing) {
            (Origin::Launch(id), _) => {
                let (launch, _) = self.launches.get(id.as_str()).ok_or_else(|| {
                    Failure::new("the `byleave run` that started this agent has ended")
                        .hint("start the agent again")
                })?;
                let is_new = existing
                    .as_ref()
                    .is_none_or(|session| session.launch.as_ref() != Some(id) || session.ended);
                (Some(id.clone()), is_new.then(|| launch.options.clone()))
            }
            (Origin::Hook, Some(session)) if !session.ended => (session.launch.clone(), None),
            (Origin::Hook, _) => (
                self.adopt_agent(&open.agent, open.process)?.map(Into::into),
                Some(Options::default()),
            ),
            (Origin::Command { options, .. }, Some(session)) => {
                self.require_approver(caller, "join another session")?;
                let added = options
                    .add_dirs
                    .iter()
                    .filter(|directory| !session.options.add_dirs.contains(directory));
                let add_dirs = session.options.add_dirs.iter().chain(added).cloned().collect();
                (
                    session.launch.clone(),
                    Some(Options { add_dirs, mode: options.mode, ..session.options.clone() }),
                )
            }
            (Origin::Command { options, .. }, None) => (None, Some(options.clone())),
        };
        let mut session = match existing.clone() {
            Some(session) => session,
            None => self.create(open, options.as_ref())?,
        };
        let policy = self.rulebook.policy(&session, &self.store)?;
        if let Some(options) = options {
            options
                .add_dirs
                .iter()
                .try_for_each(|directory| git::check_root(directory, &session.home))?;
            let wanted = options.mode;
            (session.launch, session.options, session.ended) = (launch, options, false);
            self.rulebook.forget(&session.id);
            match (&existing, wanted) {
                (None, _) => {
                    session.mode = wanted.unwrap_or(policy.settings.mode);
                    if matches!(open.origin, Origin::Command { .. })
                        && (!session.mode.is_within(policy.settings.mode)
                            || !session.options.add_dirs.is_empty())
                    {
                        self.require_approver(
                            caller,
                            "start a session with more access than the default",
                        )?;
                    }
                    self.save_session(&session)?;
                }
                (Some(_), Some(mode)) if mode != session.mode => {
                    session = self.change_mode(
                        Session { admin: None, ..session },
                        mode,
                        &self.owner.clone(),
                    )?;
                }
                (Some(before), _) if *before != session => self.save_session(&session)?,
                _ => {}
            }
        }
        Ok(Opened { session, settings: policy.settings.clone(), warnings: policy.warnings.clone() })
    }

    fn blank(
        &self,
        owner: String,
        agent: &str,
        name: Option<&String>,
        workspace: OsText,
        home: &OsText,
    ) -> Result<Session> {
        let id = random_id(10)?;
        Ok(Session {
            name: name.unwrap_or(&id).clone(),
            id: id.into(),
            owner,
            agent: agent.into(),
            project: workspace.clone(),
            started_in: workspace.clone(),
            workspace,
            home: home.clone(),
            mode: Mode::AskAlways,
            broker: self.id.clone(),
            created_at: Timestamp::now(),
            ..Session::default()
        })
    }

    fn create(&self, open: &Open, options: Option<&Options>) -> Result<Session> {
        let workspace = git::workspace(
            &open.cwd,
            options.and_then(|options| options.workspace.as_deref()),
            &open.home,
        )?;
        // Agents do not say which conversation a fork comes from, so it inherits from each that it could.
        let relatives = if open.continues { self.store.recent_sessions(1000)? } else { Vec::new() };
        let relatives = relatives
            .iter()
            .filter(|other| other.agent == open.agent && other.workspace.path() == workspace);
        Ok(Session {
            provenance: relatives
                .fold(Provenance::default(), |flags, other| flags.join(other.provenance)),
            project: git::project(&workspace).into(),
            started_in: byleave_host::path::resolve(&open.cwd).into(),
            ephemeral: open.name.is_none(),
            ..self.blank(
                self.owner.clone(),
                &open.agent,
                open.name.as_ref(),
                workspace.into(),
                &open.home,
            )?
        })
    }

    pub fn open_remote(&mut self, open: OpenRemote, caller: &Caller) -> Result<Session> {
        check_name(&open.agent)?;
        let owner = self.name_of(caller);
        self.change(Durability::Synced, |state| {
            let existing = open
                .name
                .as_ref()
                .map(|name| state.lock_named(&owner, &open.agent, name))
                .transpose()?
                .flatten();
            let session = match existing {
                Some(session) => {
                    Session { ended: false, ..state.remote_session(caller, &session.id)? }
                }
                None => {
                    if state.store.count_sessions(&owner, MAX_OPEN)?.1 >= MAX_OPEN {
                        return Err(Failure::refusal(format!(
                            "an owner can have {MAX_OPEN} open sessions"
                        ))
                        .hint("end those that are done")
                        .code(Code::TooMany));
                    }
                    let blank = state.blank(
                        owner,
                        &open.agent,
                        open.name.as_ref(),
                        open.workspace,
                        &open.home,
                    )?;
                    Session {
                        remote: true,
                        ephemeral: open.name.is_none(),
                        mode: state.rulebook.policy(&blank, &state.store)?.settings.mode,
                        ..blank
                    }
                }
            };
            state.save_session(&session)?;
            state.set_mode(&session.id, open.mode.unwrap_or(session.mode), open.warned, caller)
        })
    }

    pub fn add_roots(&mut self, id: &str, mut roots: Vec<OsText>, caller: &Caller) -> Result<()> {
        self.require_approver(caller, "give a session more directories")?;
        self.change_session(id, Durability::Lazy, |state, mut session| {
            roots.iter().try_for_each(|root| git::check_root(root, &session.home))?;
            roots.retain(|root| !session.options.add_dirs.contains(root));
            session.options.add_dirs.extend(roots);
            state.save_session(&session)
        })
    }

    pub fn set_own_rules(&mut self, id: &str, rules: Vec<RuleSpec>) -> Result<()> {
        self.change_session(id, Durability::Lazy, |state, mut session| {
            session.options.rules = rules;
            state.rulebook.forget(id);
            state.save_session(&session)
        })
    }

    pub fn reach(
        &self,
        session: Option<&str>,
        workspace: &std::path::Path,
        caller: &Caller,
    ) -> Result<Session> {
        self.require_approver(caller, "forward a port")?;
        let running = self.jobs.values().map(|(job, _)| job).filter(|job| {
            !job.submitted
                && self
                    .session(&job.session)
                    .is_ok_and(|session| session.workspace.path() == workspace)
        });
        let session =
            session.or(running.max_by_key(|job| job.started_at).map(|job| job.session.as_str()));
        match session.map(|session| self.find_session(session)).transpose()? {
            Some(session) if !session.ephemeral => Ok(session),
            Some(_) => Err(Failure::new("that command has a loopback to itself")
                .hint("start it with `byleave exec --session NAME`")),
            None => Err(Failure::new("no command is running in this workspace")
                .hint("start the server first, or name its session with --session")),
        }
    }

    pub fn begin_turn(&mut self, id: &str, turn: String) -> Result<()> {
        if let Some(last) = self.session(id)?.turn {
            self.end_turn(id, &last)?;
        }
        self.change_session(id, Durability::Lazy, |state, session| {
            state.save_session(&Session { turn: Some(turn.into()), stopped: Vec::new(), ..session })
        })
    }
}
