//! The sandbox of an agent's own process, with its file tools, hooks, plugins and MCP servers. The launch holds it as a
//! supervisor holds a job's: with a write guard, a proxy and git's helpers. Commands run beside it, in their sessions'.

mod courier;
mod environment;
mod home;
mod home_file;
mod identity;
mod layout;
mod needs;
mod reach;
mod start;

pub use byleave_sandbox::use_built_in_name_services;
pub use courier::{CommandLine, Courier};
pub use environment::looks_like_secret;
pub use layout::{EarlyScan, PRIVATE};
pub use needs::{NamedServer, Needs};
pub use start::{Start, prepare};

use crate::gate::Gate;
use crate::job::changes::Changes;
use crate::lock;
use crate::news::{News, Step};
use crate::ports::Opening;
use crate::sandboxes::Member;
use byleave_core::session::Session;
use byleave_core::settings::{Settings, TRAY_PORT};
use byleave_core::{Context, Failure, Result};
use byleave_host::caller::{Caller, ConfinedProcess, Variables};
use byleave_host::os::waker::Waker;
use byleave_host::programs::HostPrograms;
use byleave_host::relay::{self, Control, Event};
use byleave_host::wait;
use byleave_protocol::call::AgentProcess;
use byleave_proxy::{ConnectPolicy, Destination};
use byleave_sandbox::{Breach, Program, Report};
use environment::Environment;
use home::AgentHome;
use identity::Identity;
use reach::Reach;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// Where browsers come back to after a sign-in: these ports, or one that the kernel has chosen.
const CALLBACK_PORTS: &[u16] = &[1455, 1456, 1457, 8085, 19876];
const FIRST_RANDOM_PORT: u16 = 32768;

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

    /// How byleave is to see one of the processes in the sandbox, which says that it has these variables.
    pub fn caller(&self, pid: u32, variables: Variables) -> Arc<Caller> {
        let process = ConfinedProcess {
            pid,
            variables: self.environment.as_if_unconfined(variables),
            launch: self.identity.launch.clone(),
            launch_directory: self.launch_directory.clone().into(),
            workspaces: lock(&self.identity.workspaces).clone(),
            mode: self.identity.first_mode,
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
