//! Builds an agent's sandbox, and starts the threads that serve it.

use super::environment::Environment;
use super::home::AgentHome;
use super::home_file::HomeFile;
use super::identity::Identity;
use super::layout::Layout;
use super::reach::Reach;
use super::{AgentSandbox, EarlyScan, Needs, PRIVATE, RunningAgent, layout, reach};
use crate::job::changes::Changes;
use crate::job::confine::Outside;
use crate::job::connections::{Connections, Listeners};
use crate::job::notices::Notices;
use crate::job::questions::Questions;
use crate::lock;
use crate::ports::Ports;
use crate::sandboxes::Sandboxes;
use crate::view::{AgentFiles, Caches, Plan};
use byleave_core::action::{Action, Profile, Target};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_guard::{AgentBoundary, Guard, GuardSettings, MadeDirectories};
use byleave_host::caller::{self, Variables};
use byleave_host::home::Home;
use byleave_host::os::attributes::Attributes;
use byleave_host::os::waker::Waker;
use byleave_host::os::{attributes, signals, socket};
use byleave_host::path::resolve;
use byleave_host::relay;
use byleave_host::terminal::TerminalUse;
use byleave_host::wait;
use byleave_protocol::call::GrantDetails;
use byleave_proxy::ProxyUse;
use byleave_sandbox::{Confinement, Spec, Streams, Traps};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// How soon a secret that the user saves in the middle of a turn is hidden from the agent.
const KEEPING_UP: std::time::Duration = std::time::Duration::from_secs(2);

/// All that an agent is started with.
pub struct Start {
    pub home: Home,
    pub launch: String,
    pub launch_directory: PathBuf,
    pub needs: Needs,
    /// As a session of this launch would be. Its workspace is empty if an editor has yet to name one.
    pub session: Session,
    pub settings: Settings,
    pub early_scan: Option<EarlyScan>,
    pub argv: Vec<OsText>,
    pub cwd: PathBuf,
    /// Those that the launch adds to the user's.
    pub variables: Variables,
    pub terminal: Option<TerminalUse>,
    /// Whether notes have to wait until the agent or its editor can show them.
    pub keeps_notes: bool,
    /// Whether nothing will tell of a session or a turn, so that all of its run is one turn of the launch's own session.
    pub is_one_turn: bool,
    pub streams: [OwnedFd; 3],
    /// The programs for which byleave stands in.
    pub stand_ins: Vec<String>,
    /// Whether the launch will serve the socket in the sandbox.
    pub has_errands: bool,
}

/// Waits for [`Control::Start`]. This process must still have one thread.
pub fn prepare(start: Start) -> Result<RunningAgent> {
    let attributes = Attributes::of_this_process().doing("look at this process")?;
    let sandboxes = Arc::new(Sandboxes::new()?);
    attributes::raise_limits();
    // The threads that this one starts must leave the terminal's signals to the main one too.
    let setting_up = std::thread::Builder::new().spawn(move || {
        signals::leave_to_other_threads(relay::FORWARDED);
        set_up(start, attributes, &sandboxes)
    });
    setting_up
        .doing("start a thread")?
        .join()
        .unwrap_or_else(|_| Err(Failure::new("byleave crashed")))
}

fn lay_out(start: &Start, home: &AgentHome) -> Result<Layout> {
    let Start { home: own, needs, session, settings, .. } = start;
    // A mount needs a directory to stand on, which cannot be made once that is read-only.
    let is_in_state =
        |place: &&PathBuf| needs.state.directories.iter().any(|it| place.starts_with(it));
    let covered =
        needs.writable.iter().map(|(place, _)| place).chain(&needs.temporary).filter(is_in_state);
    let sources = needs.writable.iter().map(|(_, source)| source);
    for directory in needs.state.directories.iter().chain(covered).chain(sources) {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory);
        made.doing(format_args!("create {}", directory.display()))?;
    }
    let settings_files = needs.state.settings.iter().map(|file| &file.path);
    let files = AgentFiles {
        home: home.directory.clone(),
        is_home_in_use: false,
        tools: home.tools(&session.home),
        state: needs.state.directories.iter().chain(settings_files).cloned().collect(),
        readable: needs.readable.clone(),
        redacted: needs.redacted.clone(),
        writable: needs.writable.clone(),
        mounts: layout::own_mounts(own, &start.launch_directory, needs, &start.stand_ins)?,
    };
    let target = |path: &PathBuf| Target {
        named: path.clone().into(),
        resolved: resolve(path).into(),
        content: None,
    };
    let targets = Vec::from_iter(needs.granted.iter().map(target));
    let profile = Profile {
        granted_read: targets.iter().map(|it| it.resolved.clone()).collect(),
        ..Profile::default()
    };
    let grant = GrantDetails {
        asking: Default::default(),
        action: Action { cwd: start.cwd.clone().into(), targets, ..Action::default() },
        session: session.clone(),
        directories: (own.config.clone().into(), own.cache.clone().into()),
        credentials: settings.credentials.clone(),
    };
    let mut layout =
        Layout { own: own.clone(), files, authority: Default::default(), grant, profile };
    layout.follow(session, settings);
    if start.has_errands {
        layout.add_courier(&start.launch_directory)?;
    }
    Ok(layout)
}

fn set_up(
    start: Start,
    attributes: Attributes,
    sandboxes: &Arc<Sandboxes>,
) -> Result<RunningAgent> {
    let private = start.launch_directory.join(PRIVATE);
    byleave_host::home::make_private(&private)?;
    let listener = socket::at(&private, &layout::socket_name(), |path| UnixListener::bind(path));
    let listener = listener.doing("open the agent's socket")?;
    let home = AgentHome::new(&start.home, &start.needs.name)?;
    let home_file = start
        .needs
        .home_file
        .as_ref()
        .map(|file| HomeFile::new(file, &home.directory))
        .transpose()?;
    let mut layout = lay_out(&start, &home)?;
    let plan = layout.plan_without_broker(start.early_scan.as_ref())?;
    layout.files.is_home_in_use = true;
    let Start {
        home: own,
        launch,
        launch_directory,
        needs,
        session,
        settings,
        variables,
        terminal,
        ..
    } = start;
    let environment =
        Environment::new(caller::variables(), &variables, &needs, &settings.credentials, &plan);
    let mut trusted = caller::variables();
    for (name, value) in
        variables.iter().filter(|(name, _)| name.to_string().starts_with("BYLEAVE_"))
    {
        crate::environment::set(&mut trusted, &name.to_string(), value.clone());
    }
    let notices = Arc::new(Notices::for_agent(start.keeps_notes));
    let spec = Spec {
        env: environment.confined.clone(),
        terminal,
        traps: Some(Traps::All),
        proxy_use: ProxyUse::of_caller(),
        ..Spec::new(start.argv, start.cwd.into(), Confinement::Sandbox, attributes)
    };
    let streams = Streams { standard: start.streams, extra: None };
    let (mut program, member) = sandboxes.prepare_in_session(
        &layout.profile,
        &Caches::default(),
        plan.view.clone(),
        spec,
        streams,
    )?;
    let (listeners, link) = Listeners::take(&mut program)
        .zip(program.guard.take())
        .ok_or("it has no guard")
        .doing("start the agent")?;

    let identity = Arc::new(Identity {
        home: own.clone(),
        launch,
        needs,
        started_in: session.started_in.clone(),
        roots: layout.profile.write.clone().into(),
        workspaces: Vec::from_iter(
            session.workspace.is_absolute().then(|| session.workspace.clone()),
        )
        .into(),
        first_mode: session.mode,
        session: Mutex::default(),
        permitted_hosts: Mutex::default(),
    });
    let made = Arc::new(MadeDirectories::default());
    let questions =
        Questions::new(&own, &layout.grant, None, &notices, Some(Arc::clone(&identity) as _));
    let outside = Outside::new(&layout.grant, &plan, &layout.programs(), &made);
    let connections = Connections::new(listeners, &Arc::default(), &questions, outside, &member);
    let ports = Arc::new(Ports::new(Arc::clone(sandboxes), Arc::default()));
    let changes = Arc::new(Changes::new(&questions, &connections, &ports));

    let Plan { view, mut boundary, .. } = plan;
    let asks_about_workspace = reach::asks_about_workspace(session.mode, &identity.needs);
    boundary.agent = AgentBoundary {
        state: identity.needs.state.with_real_paths(),
        permitted: Vec::new(),
        asks_about_workspace,
    }
    .into();
    let mut journal = None;
    if start.is_one_turn {
        let opened = identity.gate()?.opened;
        journal = reach::journal(
            &layout,
            &identity.needs,
            &opened,
            &identity.launch.clone().into(),
            None,
        );
        *lock(&identity.session) = Some(opened.session.id);
    }
    let lock_file = own.state.join("guard.lock");
    let guard = Guard::start(
        link,
        GuardSettings { boundary, journal, lock_file, made, gate: Arc::clone(&changes) as _ },
    )?;
    let reach = Reach::new(layout, guard, Arc::clone(&identity), view, session.mode).into();
    let sandbox = Arc::new(AgentSandbox {
        identity,
        reach,
        environment,
        trusted,
        changes,
        launch_directory,
        chosen_ports: settings.ports,
        closed_ports: Mutex::default(),
    });

    let end = Waker::new()?;
    sandbox.spawn(&end, |sandbox, end| sandbox.accept_connections(end))?;
    sandbox.spawn(&end, |sandbox, end| {
        let mut pause = KEEPING_UP;
        while wait::for_input([Some(end)], Some(pause)).is_ok_and(|[has_ended]| !has_ended) {
            let start = std::time::Instant::now();
            // The next hook, or the next round, tries again.
            let _ = lock(&sandbox.reach).keep_up();
            // A hook's input can have had megabytes.
            byleave_sandbox::release_memory();
            // Without a session each round lists the whole workspace, which must not keep a processor busy.
            pause = KEEPING_UP.max(start.elapsed() * 20);
        }
    })?;
    let merge = |file: HomeFile| {
        sandbox.spawn(&end, |sandbox, end| {
            let workspaces =
                || lock(&sandbox.identity.roots).iter().map(|root| root.to_path_buf()).collect();
            file.keep_merging(&*sandbox.changes, workspaces, end)
        })
    };
    let merging = home_file.map(merge).transpose()?;
    Ok(RunningAgent {
        sandbox,
        listener: start.has_errands.then_some(listener),
        program,
        home,
        end,
        merging,
        _member: member,
    })
}
