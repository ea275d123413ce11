//! Launches, sessions, turns and modes.

use crate::process;
use crate::state::{State, identify, random_id};
use byleave_assess::policy::Policy;
use byleave_assess::{git, home};
use byleave_core::action::Confinement;
use byleave_core::history::{Entry, Event};
use byleave_core::job::Job;
use byleave_core::mode::Mode;
use byleave_core::request::{Lifetime, RequestState};
use byleave_core::session::{Launch, Options, Process, Provenance, Session};
use byleave_core::{Failure, Result, Timestamp};
use byleave_protocol::call::{Asking, Open, Opened, Origin};
use byleave_store::Durability;
use std::os::fd::OwnedFd;
use std::sync::Arc;

const MAX_NAME: usize = 256;

impl State {
    pub fn register(&mut self, options: Options, peer: u32) -> Result<String> {
        if options.mode == Some(Mode::FullAccess) {
            self.require_approver(peer, "choose full-access")?;
        }
        let (process, pidfd) = identify(peer)?;
        self.add_launch(process, pidfd, options)
    }

    fn add_launch(
        &mut self,
        process: Process,
        pidfd: Arc<OwnedFd>,
        options: Options,
    ) -> Result<String> {
        let launch = Launch { id: random_id(16)?, process, options };
        self.store.change(Durability::Lazy, |records| records.add_launch(&launch))?;
        self.launches.insert(launch.id.clone(), (launch.clone(), pidfd));
        self.reaper.wake();
        Ok(launch.id)
    }

    pub fn is_hosted(&self, launch: &str, peer: u32) -> bool {
        self.launches.get(launch).is_some_and(|(launch, _)| {
            process::lineage(peer).any(|above| above.process == launch.process)
        })
    }

    /// Registers the agent that ran an installed hook, directly or through a shell, so that its commands cannot answer.
    fn adopt_agent(&mut self, agent: &str, peer: u32) -> Result<Option<String>> {
        let Some(found) = process::lineage(peer).skip(1).take(2).find(|above| above.name == agent)
        else {
            return Ok(None);
        };
        if let Some((launch, _)) =
            self.launches.values().find(|(launch, _)| launch.process == found.process)
        {
            return Ok(Some(launch.id.clone()));
        }
        process::watch(found.process)
            .map(|pidfd| self.add_launch(found.process, pidfd.into(), Options::default()))
            .transpose()
    }

    pub fn end_launch(&mut self, id: &str) -> Result<()> {
        for session in self
            .store
            .read()
            .open_sessions()?
            .iter()
            .filter(|session| session.launch.as_deref() == Some(id))
        {
            self.end_session(&session.id)?;
        }
        self.store.change(Durability::Lazy, |records| records.remove_launch(id))?;
        self.launches.remove(id);
        Ok(())
    }

    pub fn session(&self, id: &str) -> Result<Session> {
        self.store.read().session(id)?.ok_or_else(|| {
            Failure::new(format!("there is no session {id}")).hint("`byleave sessions` lists them")
        })
    }

    /// By id or by name.
    pub fn find_session(&self, given: &str) -> Result<Session> {
        let mut named = self.store.read().sessions_named(&self.owner, given)?;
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

    pub fn save_session(&mut self, session: &Session) -> Result<()> {
        self.store
            .change(Durability::Lazy, |records| records.put_session(session, Timestamp::now()))?;
        self.changed(false);
        Ok(())
    }

    fn existing(&self, open: &Open) -> Result<Option<Session>> {
        let Some(name) = &open.name else { return Ok(None) };
        if name.is_empty() || name.len() > MAX_NAME {
            return Err(Failure::new(format!("a session's name has 1 to {MAX_NAME} bytes")));
        }
        let own = self
            .store
            .read()
            .sessions_named(&self.owner, name)?
            .into_iter()
            .find(|session| session.agent == open.agent);
        Ok(own.or_else(|| {
            matches!(open.origin, Origin::Command { .. })
                .then(|| self.find_session(name).ok())
                .flatten()
        }))
    }

    pub fn open(&mut self, open: &Open, peer: u32) -> Result<Opened> {
        let existing = self.existing(open)?;
        let (launch, options) = match (&open.origin, &existing) {
            (Origin::Launch(id), _) => {
                let (launch, _) = self.launches.get(id).ok_or_else(|| {
                    Failure::new("the `byleave run` that started this agent has ended")
                        .hint("start the agent again")
                })?;
                let is_new = existing
                    .as_ref()
                    .is_none_or(|session| session.launch.as_ref() != Some(id) || session.ended);
                (Some(id.clone()), is_new.then(|| launch.options.clone()))
            }
            (Origin::Hook(rules), Some(session))
                if !session.ended && session.options.rules == *rules =>
            {
                (session.launch.clone(), None)
            }
            (Origin::Hook(rules), _) => (
                self.adopt_agent(&open.agent, peer)?,
                Some(Options { rules: rules.clone(), ..Options::default() }),
            ),
            (Origin::Command { options, .. }, Some(session)) => {
                self.require_approver(peer, "join another session")?;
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
                            peer,
                            "start a session with more access than the default",
                        )?;
                    }
                    self.save_session(&session)?;
                }
                (Some(_), Some(mode)) if mode != session.mode => {
                    session = self.change_mode(session, mode)?
                }
                (Some(before), _) if *before != session => self.save_session(&session)?,
                _ => {}
            }
        }
        Ok(Opened { session, settings: policy.settings.clone(), awaits_trust: policy.awaits_trust })
    }

    fn create(&self, open: &Open, options: Option<&Options>) -> Result<Session> {
        let workspace = git::workspace(
            &open.cwd,
            options.and_then(|options| options.workspace.as_deref()),
            &open.home,
        )?;
        // Agents do not say which conversation a fork comes from, so it inherits from each that it could.
        let relatives = if open.continues { self.store.read().sessions(1000)? } else { Vec::new() };
        let relatives = relatives
            .iter()
            .filter(|other| other.agent == open.agent && other.workspace.path() == workspace);
        let id = random_id(10)?;
        Ok(Session {
            name: open.name.clone().unwrap_or_else(|| id.clone()),
            id,
            owner: self.owner.clone(),
            agent: open.agent.clone(),
            provenance: relatives
                .fold(Provenance::default(), |flags, other| flags.join(other.provenance)),
            project: git::project(&workspace).into(),
            workspace: workspace.into(),
            started_in: byleave_assess::place::resolve(&open.cwd).into(),
            home: open.home.clone(),
            mode: Mode::AskAlways,
            options: Options::default(),
            launch: None,
            turn: None,
            fleeting: open.name.is_none(),
            ended: false,
            created_at: Timestamp::now(),
        })
    }

    pub fn add_roots(
        &mut self,
        id: &str,
        mut roots: Vec<byleave_core::text::OsText>,
        peer: u32,
    ) -> Result<()> {
        self.require_approver(peer, "give a session more directories")?;
        let mut session = self.session(id)?;
        roots.iter().try_for_each(|root| git::check_root(root, &session.home))?;
        roots.retain(|root| !session.options.add_dirs.contains(root));
        session.options.add_dirs.extend(roots);
        self.save_session(&session)
    }

    pub fn reach(
        &self,
        session: Option<&str>,
        workspace: &std::path::Path,
        peer: u32,
    ) -> Result<String> {
        self.require_approver(peer, "forward a port")?;
        let running = self.jobs.values().map(|(job, _)| job).filter(|job| {
            self.session(&job.session).is_ok_and(|session| session.workspace.path() == workspace)
        });
        let session =
            session.or(running.max_by_key(|job| job.started_at).map(|job| job.session.as_str()));
        match session.map(|session| self.find_session(session)).transpose()? {
            Some(session) if !session.fleeting => Ok(session.id),
            Some(_) => Err(Failure::new("that command has a loopback to itself")
                .hint("start it with `byleave exec --session NAME`")),
            None => Err(Failure::new("no command is running in this workspace")
                .hint("start the server first, or name its session with --session")),
        }
    }

    pub fn begin_turn(&mut self, id: &str, turn: String) -> Result<()> {
        let mut session = self.session(id)?;
        if let Some(last) = session.turn.replace(turn) {
            self.end_turn(id, &last)?;
        }
        self.stopped.remove(id);
        self.save_session(&session)
    }

    pub fn end_turn(&mut self, session: &str, turn: &str) -> Result<()> {
        let is_over =
            |asking: &Asking| asking.session == session && asking.turn == turn && !asking.of_job;
        self.end_requests(RequestState::TurnEnded, |waiting| is_over(&waiting.asking));
        self.grants.void(is_over);
        self.drop_rules(|rule| rule.lifetime == Lifetime::Turn && rule.applies_to(session, turn))
    }

    pub fn end_session(&mut self, id: &str) -> Result<()> {
        let session = Session { ended: true, turn: None, ..self.session(id)? };
        self.end_requests(RequestState::SessionEnded, |waiting| waiting.asking.session == id);
        self.grants.void(|asking| asking.session == id);
        self.stopped.remove(id);
        self.rulebook.forget(id);
        self.cancel_jobs("the end of its session", |job| job.session == id)?;
        self.drop_rules(|rule| rule.lifetime != Lifetime::Always && rule.session == id)?;
        let _ = std::fs::remove_file(self.home.network_roll(id));
        let scratch = home::scratch_root().join(id);
        if !session.fleeting
            && scratch.exists()
            && home::make_private(&home::scratch_root()).is_ok()
        {
            // Renamed first, so that a resumed session does not lose its new files.
            let doomed = scratch.with_extension(random_id(6)?);
            let _ = std::fs::rename(scratch, &doomed).and_then(|()| {
                std::thread::Builder::new().spawn(|| std::fs::remove_dir_all(doomed))
            });
        }
        self.save_session(&session)
    }

    pub fn set_mode(
        &mut self,
        session: Session,
        mode: Mode,
        warned: bool,
        peer: u32,
    ) -> Result<Session> {
        if !mode.is_within(session.mode) {
            self.require_approver(peer, "loosen a mode")?;
        }
        match mode {
            _ if mode == session.mode => Ok(session),
            Mode::FullAccess if !warned => {
                Err(Failure::refusal(Mode::FULL_ACCESS_WARNING).hint("pass --yes to accept that"))
            }
            _ => self.change_mode(session, mode),
        }
    }

    fn change_mode(&mut self, mut session: Session, mode: Mode) -> Result<Session> {
        let (before, now) = (std::mem::replace(&mut session.mode, mode), Timestamp::now());
        let entry = Entry::new(
            now,
            Event::Mode,
            Some(&session.id),
            mode,
            &self.owner,
            format!("from {before} to {mode}"),
        );
        self.store.change(Durability::Synced, |records| {
            records.put_session(&session, now).and_then(|()| records.log(&entry))
        })?;
        self.end_requests(RequestState::ModeChanged, |waiting| {
            waiting.asking.session == session.id
        });
        self.grants.void(|asking| asking.session == session.id);
        self.changed(false);
        if !before.is_within(mode) {
            let mut exceeding = Vec::new();
            for job in self
                .jobs
                .values()
                .map(|(job, _)| job.clone())
                .filter(|job| job.session == session.id)
                .collect::<Vec<_>>()
            {
                // If the policy cannot be read, nothing shows that the job is within the mode.
                let runs_unasked = self
                    .judge(&session, &job.turn, &job.effects, |decision| {
                        decision.verdict == byleave_core::decide::Verdict::Allow
                    })
                    .unwrap_or(false);
                exceeding.extend(exceeds(&job, mode, runs_unasked).then_some(job.id));
            }
            self.cancel_jobs("a change of mode", |job| exceeding.contains(&job.id))?;
        }
        Ok(session)
    }
}

/// What a person approved stays approved, but nothing may go on writing in a session that is made read-only.
fn exceeds(job: &Job, mode: Mode, runs_unasked: bool) -> bool {
    let writes = job.writes || job.confinement == Confinement::Host;
    (mode == Mode::ReadOnly && writes) || (job.request.is_none() && !runs_unasked)
}
