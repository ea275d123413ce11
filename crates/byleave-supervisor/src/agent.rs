//! The sandbox of an agent's own process, with its file tools, hooks, plugins and MCP servers. The launch holds it as a
//! supervisor holds a job's: with a write guard, a proxy and git's helpers. Commands run beside it, in their sessions'.

mod environment;
mod home;
mod home_file;
mod identity;
mod layout;
mod needs;
mod reach;

pub use byleave_sandbox::use_built_in_name_services;
pub use environment::looks_like_secret;
pub use layout::{EarlyScan, PRIVATE, STAND_INS};
pub use needs::{NamedServer, Needs};

use crate::gate::Gate;
use crate::job::changes::Changes;
use crate::job::confine::Outside;
use crate::job::connections::{Connections, Listeners};
use crate::job::notices::Notices;
use crate::job::questions::Questions;
use crate::lock;
use crate::ports::{Opening, Ports};
use crate::sandboxes::{Member, Sandboxes};
use crate::view::{AgentFiles, Caches, Plan};
use byleave_core::action::{Action, Profile, Target};
use byleave_core::session::Session;
use byleave_core::settings::{Settings, TRAY_PORT};
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_guard::{AgentBoundary, Guard, GuardSettings, MadeDirectories};
use byleave_host::caller::{self, Caller, ConfinedProcess, Variables};
use byleave_host::home::Home;
use byleave_host::os::attributes::Attributes;
use byleave_host::os::waker::Waker;
use byleave_host::os::{attributes, signals, socket};
use byleave_host::path::resolve;
use byleave_host::programs::HostPrograms;
use byleave_host::relay::{self, Control, Event};
use byleave_host::terminal::TerminalUse;
use byleave_host::wait;
use byleave_protocol::call::{AgentProcess, GrantDetails};
use byleave_protocol::supervisor::{News, Step};
use byleave_proxy::{ConnectPolicy, Destination, ProxyUse};
use byleave_sandbox::{Breach, Confinement, Program, Report, Spec, Streams, Traps};
use environment::Environment;
use home::AgentHome;
use home_file::HomeFile;
use identity::Identity;
use layout::Layout;
use reach::Reach;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// How soon a secret that the user saves in the middle of a turn is hidden from the agent.
const KEEPING_UP: std::time::Duration = std::time::Duration::from_secs(2);

/// Where browsers come back to after a sign-in: these ports, or one that the kernel has chosen.
const CALLBACK_PORTS: &[u16] = &[1455, 1456, 1457, 8085, 19876];
const FIRST_RANDOM_PORT: u16 = 32768;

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
}

/// The launch's side of the sandbox, for as long as the agent runs.
pub struct AgentSandbox {
    identity: Arc<Identity>,
    reach: Mutex<Reach>,
    environment: Environment,
    /// The user's variables, and the launch's that name it.
    trusted: Variables,
    changes: Arc<Changes>,
    launch_directory: PathBuf,
    /// Those of the policy.
    chosen_ports: Vec<u16>,
    /// Those of which the user has been told.
    closed_ports: Mutex<std::collections::HashSet<u16>>,
}

/// The agent's process. Dropping it ends all that is in the sandbox.
pub struct RunningAgent {
    pub sandbox: Arc<AgentSandbox>,
    /// Where the processes in the sandbox connect.
    pub listener: Option<UnixListener>,
    program: Program,
    home: AgentHome,
    end: Arc<Waker>,
    merging: Option<JoinHandle<()>>,
    _member: Arc<Member>,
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
    let questions = Questions::new(&own, &layout.grant, &notices, Some(Arc::clone(&identity) as _));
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
        listener: Some(listener),
        program,
        home,
        end,
        merging,
        _member: member,
    })
}

impl AgentSandbox {
    fn spawn(
        self: &Arc<Self>,
        end: &Arc<Waker>,
        work: impl FnOnce(&Self, BorrowedFd<'_>) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (sandbox, end) = (Arc::clone(self), Arc::clone(end));
        std::thread::Builder::new()
            .spawn(move || work(&sandbox, end.0.as_fd()))
            .doing("start a thread")
    }

    fn accept_connections(&self, end: BorrowedFd<'_>) {
        let connections = &self.changes.connections;
        let [proxy, git, names] = connections.sources();
        while let Ok([false, ready @ ..]) =
            wait::for_input([end, proxy, git, names].map(Some), None)
        {
            connections.accept(ready);
        }
    }

    /// How a supervisor is to see one of the processes in the sandbox, which says that it has these variables.
    pub fn caller(&self, pid: u32, variables: Variables, notes: Vec<String>) -> Arc<Caller> {
        let process = ConfinedProcess {
            pid,
            variables: self.environment.as_if_unconfined(variables),
            launch: self.identity.launch.clone(),
            launch_directory: self.launch_directory.clone().into(),
            workspaces: lock(&self.identity.workspaces).clone(),
            mode: self.identity.first_mode,
            notes,
        };
        Arc::new(Caller { pid, variables: self.trusted.clone(), confined: Some(process) })
    }

    pub fn process(&self) -> AgentProcess {
        self.identity.process()
    }

    /// The gate of the session that the agent is at work in.
    pub fn gate(&self) -> Result<Gate> {
        self.identity.gate()
    }

    pub fn note(&self, text: &str) {
        self.changes.questions.notices.note(text);
    }

    /// The notes that the agent's screen has kept from being printed.
    pub fn take_notes(&self) -> Vec<String> {
        self.changes.questions.notices.take_kept()
    }

    pub fn follow(&self, news: News) -> Result<()> {
        if matches!(news.step, Step::TurnBegan) {
            self.changes.connections.forget_refusals();
        }
        lock(&self.reach).follow(news)
    }

    /// For the directories that an editor has named, before the agent hears of them.
    pub fn add_workspace(&self, session: &Session, settings: &Settings) -> Result<()> {
        lock(&self.identity.workspaces).push(session.workspace.clone());
        let mut reach = lock(&self.reach);
        if !reach.layout.follow(session, settings) {
            return Ok(());
        }
        let plan = reach.layout.plan_without_broker(None)?;
        reach.catch_up(plan)
    }

    /// Shows a file that the user has handed to the agent.
    pub fn give(&self, file: &Path) -> Result<()> {
        lock(&self.reach).give(file)
    }

    /// Whether the agent may reach a host, which may take a person's answer. The error is the reason.
    pub fn admit(&self, host: &str, port: u16) -> Result<()> {
        let destination = Destination::new(host, port)
            .ok_or_else(|| Failure::refusal(format!("`{host}` is not a host")))?;
        self.changes.connections.admit(&destination).map_err(Failure::refusal)
    }

    /// The user's own programs, for running on the host.
    pub fn programs(&self) -> HostPrograms {
        lock(&self.reach).layout.programs()
    }

    pub fn listens_on(&self, port: u16) -> bool {
        self.changes.ports.is_listened_on(port)
    }

    /// Leads a port of the host's loopback to the same in the sandbox, where a browser expects it after signing in.
    pub fn open_port(&self, port: u16) {
        // A page from the tray's port could read what the browser keeps for the tray.
        let opened =
            (port != TRAY_PORT).then(|| self.changes.ports.open(port, Some(port), Opening::Kept));
        if let Some(Err(failure)) = opened {
            self.note(&format!(
                "the agent listens on port {port}, which is not open on your machine: {}",
                failure.cause
            ));
        }
    }

    /// It must not take just any free port of the host's, where the user's programs expect their own services.
    fn follow_ports(&self, listening: &[u16]) {
        self.changes.ports.close(|port| !listening.contains(&port));
        for port in listening {
            if *port >= FIRST_RANDOM_PORT
                || CALLBACK_PORTS.contains(port)
                || self.chosen_ports.contains(port)
            {
                self.open_port(*port);
            } else if !self.identity.needs.has_turns && lock(&self.closed_ports).insert(*port) {
                self.note(&format!("port {port} is open only in the sandbox; `ports` under `[sandbox]` in your policy opens it on your machine"));
            }
        }
    }
}

impl RunningAgent {
    /// The master of the agent's own terminal.
    pub fn take_terminal(&mut self) -> Option<OwnedFd> {
        self.program.terminal.take()
    }
}

impl AsFd for RunningAgent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }
}

impl relay::Program for RunningAgent {
    fn control(&self, control: Control) {
        self.program.control(control);
    }

    fn next_event(&mut self) -> Option<Event> {
        let report = self.program.next_report();
        match &report {
            Some(Report::Listening(ports)) => self.sandbox.follow_ports(ports),
            // An agent with hooks asks for a secret through them, and looks at `.env` only in passing.
            Some(Report::ReadHidden(file)) if !self.sandbox.identity.needs.has_turns => {
                self.sandbox.note(&format!("{} has read {file}, which is hidden from it; `read` under `[agent]` in your policy gives it that file", self.sandbox.identity.needs.title));
            }
            Some(Report::Breached(Breach::Uncovered)) => {
                self.sandbox.note(
                    "the agent was killed, because it got at a secret just as that was saved",
                );
            }
            _ => {}
        }
        Report::into_event(report)
    }
}

impl Drop for RunningAgent {
    fn drop(&mut self) {
        self.program.kill();
        let changes = &self.sandbox.changes;
        changes.questions.notices.print_from_now_on();
        changes.questions.end();
        changes.connections.end();
        changes.ports.close(|_| true);
        lock(&self.sandbox.reach).guard.finish();
        self.end.wake();
        if let Some(merging) = self.merging.take() {
            let _ = merging.join();
        }
        self.home.remove();
    }
}
