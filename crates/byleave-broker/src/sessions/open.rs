//! Creates sessions, and resumes them.
//!
//! Most calls find their session as it should be, so they lock nothing. One that has something to change works that out
//! from what it read, and starts again if another change came first.

use super::modes::{self, Choice};
use super::{endings, find, launches};
use crate::caller::Caller;
use crate::locked;
use crate::quota;
use crate::state::Broker;
use crate::state::policies::LinkCheck;
use byleave_assess::git;
use byleave_core::action::Confinement;
use byleave_core::history::Event;
use byleave_core::id::LaunchId;
use byleave_core::ledger::ChangeMode;
use byleave_core::mode::Mode;
use byleave_core::organisation::Locks;
use byleave_core::session::{Options, Provenance, Session};
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::random_id;
use byleave_protocol::call::{AgentProcess, Open, OpenRemote, Opened, Origin, ShowSession};
use std::cell::Cell;
use std::path::Path;

const MAX_NAME: usize = 256;
const MAX_OPEN: u64 = 10_000;
const MAX_ATTEMPTS: usize = 20;

/// Who hosts a session that is started or resumed, and what they chose for it.
struct Setup {
    launch: Option<LaunchId>,
    options: Options,
}

pub(crate) fn open(caller: &Caller<'_>, open: &Open) -> Result<Opened> {
    caller.begin_assessing();
    let mode_before = Cell::new(None);
    let session = until_first(|| match existing(caller.broker, open)? {
        Some(found) => {
            mode_before.set(Some(found.mode));
            resume(caller, open, found)
        }
        None => create(caller, open),
    })?;
    if let Origin::Launch(id) = &open.origin
        && caller.broker.processes.launch(id).is_none()
    {
        // It has ended meanwhile, and may not have seen this session.
        endings::end_session(caller.broker, &session.id)?;
        return Err(launch_has_ended());
    }
    let loosened = mode_before.get().filter(|before| !session.mode.is_within(*before));
    let warning = loosened.map(|before| {
        format!(
            "the session {} was in {before} mode, and --mode has put it in {} mode",
            session.name, session.mode
        )
    });
    let mut opened = opened(caller, session)?;
    // A lock may have come since the session began.
    check_agent(&opened.settings.locks, open)?;
    let directories = opened.settings.locks.check_directories(&opened.session.options.add_dirs);
    directories.map_err(|refusal| {
        refusal.hint("this session has more directories; start a new one without --add-dir")
    })?;
    opened.warnings.extend(warning);
    Ok(opened)
}

pub(crate) fn show(caller: &Caller<'_>, call: ShowSession) -> Result<Opened> {
    caller.begin_assessing();
    opened(caller, caller.seen_session(&call.session)?)
}

fn opened(caller: &Caller<'_>, session: Session) -> Result<Opened> {
    let policy = caller.broker.policy(&session, caller.link_check())?;
    let mut settings = policy.settings.clone();
    let saved = caller.broker.saved_rules(&caller.broker.database)?;
    let turn = session.turn.clone().unwrap_or_default();
    let own = saved
        .iter()
        .map(|(rule, _)| rule)
        .filter(|rule| session.has_rule(rule, &turn) && policy.admits(&rule.spec));
    settings.giving.extend(byleave_assess::policy::giving(own.map(|rule| &rule.spec)));
    Ok(Opened { session, settings, warnings: policy.warnings.clone() })
}

/// Repeats an attempt for as long as another change comes first.
fn until_first(attempt: impl Fn() -> Result<Session>) -> Result<Session> {
    for _ in 1..MAX_ATTEMPTS {
        match attempt() {
            Err(failure) if failure.code == Code::Settled => {}
            result => return result,
        }
    }
    attempt()
}

fn launch_has_ended() -> Failure {
    Failure::new("the `byleave run` that started this agent has ended")
        .hint("start the agent again")
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME {
        return Err(Failure::new(format!("a name has 1 to {MAX_NAME} bytes")).code(Code::Invalid));
    }
    Ok(())
}

fn named(broker: &Broker, owner: &str, agent: &str, name: &str) -> Result<Option<Session>> {
    check_name(name)?;
    let sessions = broker.read(|store| store.sessions_named(owner, name))?;
    Ok(sessions.into_iter().find(|session| session.agent == agent))
}

fn existing(broker: &Broker, open: &Open) -> Result<Option<Session>> {
    let Some(name) = &open.name else { return Ok(None) };
    let mut found = named(broker, &broker.owner, &open.agent, name)?;
    // A command line can join any agent's session.
    if found.is_none() && matches!(open.origin, Origin::Command { .. }) {
        found =
            find::by_id_or_name(broker, name).ok().filter(|session| session.owner == broker.owner);
    }
    if found.as_ref().is_some_and(|session| session.remote) {
        return Err(Failure::new(format!("the session {name} belongs to the HTTP API"))
            .hint("use another name"));
    }
    Ok(found)
}

fn fresh_setup(broker: &Broker, open: &Open) -> Result<Setup> {
    Ok(match &open.origin {
        Origin::Launch(id) => {
            let launch = broker.processes.launch(id).ok_or_else(launch_has_ended)?;
            Setup { launch: Some(launch.id), options: launch.options }
        }
        Origin::Hook => Setup {
            launch: launches::adopt_agent(broker, &open.agent, open.process)?,
            options: Options::default(),
        },
        Origin::Command { options, .. } => Setup { launch: None, options: options.clone() },
    })
}

/// `None` if the session goes on as it is.
fn setup_to_resume(caller: &Caller<'_>, open: &Open, session: &Session) -> Result<Option<Setup>> {
    match &open.origin {
        Origin::Launch(id) if !session.ended && session.launch.as_ref() == Some(id) => Ok(None),
        Origin::Hook if !session.ended => Ok(None),
        Origin::Launch(_) | Origin::Hook => fresh_setup(caller.broker, open).map(Some),
        Origin::Command { options: given, .. } => {
            caller.require_approver("join another session")?;
            let mut options = Options { mode: given.mode, ..session.options.clone() };
            let is_new = |directory: &&OsText| !session.options.add_dirs.contains(directory);
            options.add_dirs.extend(given.add_dirs.iter().filter(is_new).cloned());
            Ok(Some(Setup { launch: session.launch.clone(), options }))
        }
    }
}

fn check_agent(locks: &Locks, open: &Open) -> Result<()> {
    match open.agent_process {
        Some(AgentProcess::OnHost) => locks.check_unconfined(),
        _ => Ok(()),
    }
}

fn check_roots(options: &Options, home: &OsText) -> Result<()> {
    options.add_dirs.iter().try_for_each(|directory| git::check_root(directory, home))
}

/// For a confined agent, the workspace that it was given and that holds a directory. It must not reach another project
/// by naming that, nor leave its own project's policy behind by making a repository inside it.
fn workspace_around<'o>(open: &'o Open, directory: &Path) -> Result<Option<&'o OsText>> {
    let Some(AgentProcess::Confined { workspaces, .. }) = &open.agent_process else {
        return Ok(None);
    };
    let holding = workspaces.iter().filter(|workspace| directory.starts_with(workspace));
    holding.max_by_key(|workspace| workspace.as_os_str().len()).map(Some).ok_or_else(|| {
        Failure::new(format!(
            "this session works in {}, which the agent's sandbox does not have",
            directory.display()
        ))
        .hint("start `byleave run` in that directory")
    })
}

fn agent_confinement(open: &Open) -> Option<Confinement> {
    open.agent_process.as_ref().map(|process| match process {
        AgentProcess::OnHost => Confinement::Host,
        AgentProcess::Confined { .. } => Confinement::Sandbox,
    })
}

/// Lasting hooks never confine their agent, so only a launch's choice is news.
fn log_if_unconfined(locked: &mut locked::LockedSession<'_>, open: &Open, by: &str) {
    if matches!(
        (&open.origin, &open.agent_process),
        (Origin::Launch(_), Some(AgentProcess::OnHost))
    ) {
        let entry = locked.ledger.entry(
            Event::Mode,
            "unconfined",
            by,
            "the agent's own process runs on the host",
        );
        locked.ledger.log(entry);
    }
}

fn resume(caller: &Caller<'_>, open: &Open, found: Session) -> Result<Session> {
    workspace_around(open, &found.workspace)?;
    let Some(Setup { launch, options }) = setup_to_resume(caller, open, &found)? else {
        return Ok(found);
    };
    check_roots(&options, &found.home)?;
    let agent_confinement = agent_confinement(open).or(found.agent_confinement);
    let mut new_mode = options.mode.filter(|mode| *mode != found.mode);
    // The agent chooses which session it resumes, and one with full access would take it out of its sandbox.
    let is_confined = matches!(open.agent_process, Some(AgentProcess::Confined { .. }));
    if is_confined && found.mode == Mode::FullAccess && options.mode.is_none() {
        new_mode = Some(caller.broker.policy(&found, caller.link_check())?.settings.mode);
    }
    let resumed = Session { launch, options, agent_confinement, ended: false, ..found.clone() };
    if resumed == found && new_mode.is_none() {
        return Ok(found);
    }
    // A call that is going to fail on the policy must change nothing.
    let locks = &caller.broker.policy(&found, caller.link_check())?.settings.locks;
    check_agent(locks, open)?;
    locks.check_options(&resumed.options)?;
    locked::change(caller.broker, &found.id, |locked| {
        if *locked.session() != found {
            return Err(Failure::new("the session keeps changing")
                .hint("try again")
                .code(Code::Settled));
        }
        locked.ledger.change_session(|session| *session = resumed);
        log_if_unconfined(locked, open, &caller.person());
        if let Some(mode) = new_mode {
            locked.apply(ChangeMode { mode, admin: None, by: &caller.person() })?;
        }
        Ok(locked.session().clone())
    })
}

fn blank(
    caller: &Caller<'_>,
    agent: &str,
    name: Option<&String>,
    workspace: OsText,
    home: &OsText,
) -> Result<Session> {
    let id = random_id(10)?;
    Ok(Session {
        name: name.unwrap_or(&id).clone(),
        id: id.into(),
        owner: caller.name().into(),
        agent: agent.into(),
        project: workspace.clone(),
        started_in: workspace.clone(),
        workspace,
        home: home.clone(),
        mode: Mode::AskAlways,
        ephemeral: name.is_none(),
        broker: caller.broker.id.clone(),
        created_at: Timestamp::now(),
        ..Session::default()
    })
}

fn create(caller: &Caller<'_>, open: &Open) -> Result<Session> {
    let broker = caller.broker;
    let Setup { launch, options } = fresh_setup(broker, open)?;
    let wanted = options.workspace.as_ref().unwrap_or(&open.cwd);
    let given = workspace_around(open, &byleave_host::path::resolve(wanted))?
        .or(options.workspace.as_ref());
    let workspace = git::workspace(&open.cwd, given.map(OsText::path), &open.home)?;
    let mut session = Session {
        project: git::project(&workspace).into(),
        started_in: byleave_host::path::resolve(&open.cwd).into(),
        launch,
        options,
        agent_confinement: agent_confinement(open),
        ..blank(caller, &open.agent, open.name.as_ref(), workspace.into(), &open.home)?
    };
    if open.continues {
        session.provenance = inherited_provenance(broker, &session)?;
    }
    let policy = broker.policy(&session, caller.link_check())?;
    let (usual, locks) = (policy.settings.mode, &policy.settings.locks);
    check_agent(locks, open)?;
    locks.check_options(&session.options)?;
    check_roots(&session.options, &session.home)?;
    session.mode = match &open.agent_process {
        Some(AgentProcess::Confined { mode, .. }) => locks.nearest_mode(*mode),
        _ => session.options.mode.unwrap_or(usual),
    };
    let is_wider = !session.mode.is_within(usual) || !session.options.add_dirs.is_empty();
    if is_wider && matches!(open.origin, Origin::Command { .. }) {
        caller.require_approver("start a session with more access than the default")?;
    }
    locked::create(broker, session, |locked| {
        log_if_unconfined(locked, open, &caller.person());
        let session = locked.session().clone();
        if !session.ephemeral
            && (session.mode != usual || session.provenance != Provenance::default())
        {
            locked.sync();
        }
        Ok(session)
    })
}

/// Agents do not say which conversation a fork comes from, so it inherits from each that it could.
fn inherited_provenance(broker: &Broker, fork: &Session) -> Result<Provenance> {
    let recent = broker.read(|store| store.recent_sessions(1000))?;
    let relatives = recent
        .iter()
        .filter(|other| other.agent == fork.agent && other.workspace == fork.workspace);
    Ok(relatives.fold(Provenance::default(), |flags, other| flags.join(other.provenance)))
}

pub(crate) fn open_remote(caller: &Caller<'_>, open: OpenRemote) -> Result<Session> {
    let broker = caller.broker;
    check_name(&open.agent)?;
    quota::check_storage_of(caller)?;
    let set_up = |locked: &mut locked::LockedSession<'_>| {
        locked.sync();
        locked.ledger.change_session(|session| session.ended = false);
        locked.enforce_limits_on_mode()?;
        if let Some(mode) = open.mode {
            modes::choose(locked, caller, Choice { mode, warned: open.warned })?;
        }
        Ok(locked.session().clone())
    };
    until_first(|| {
        if let Some(name) = &open.name
            && let Some(found) = named(broker, caller.name(), &open.agent, name)?
        {
            return locked::change(broker, &caller.remote_session(&found.id)?.id, set_up);
        }
        if broker.read(|store| store.count_sessions(caller.name(), MAX_OPEN))?.1 >= MAX_OPEN {
            let cause = format!("an owner can have {MAX_OPEN} open sessions");
            return Err(Failure::refusal(cause)
                .hint("end those that are done")
                .code(Code::TooMany));
        }
        let blank =
            blank(caller, &open.agent, open.name.as_ref(), open.workspace.clone(), &open.home)?;
        let mode = broker.policy(&blank, LinkCheck::Now)?.settings.mode;
        locked::create(broker, Session { remote: true, mode, ..blank }, set_up)
    })
}
