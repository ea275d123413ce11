//! MCP servers that need more than the agent's sandbox has. Each asks by its name before the agent starts, since agents
//! give a server only seconds. It then runs in a sandbox of its own, or on the host, and the agent starts a stand-in.
//! So what a server gets, the agent does not.

mod wants;

use super::{Confining, alone};
use crate::agent::Agent;
use crate::launch::Launch;
use crate::mcp_server::{McpServer, Transport};
use crate::needs::host_of;
use crate::rpc::lock;
use byleave_core::text::base_name;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller::{self, Caller};
use byleave_host::channel::Channel;
use byleave_host::home::{make_private, own_program};
use byleave_host::os::child;
use byleave_host::programs::HostPrograms;
use byleave_host::wait;
use byleave_protocol::agent_socket::{self, Wish};
use byleave_protocol::call::{
    AgentProcess, CallContext, Claim, Claimed, Open, Origin, Outcome, Submit,
};
use byleave_supervisor::agent::{NamedServer, Needs, PRIVATE};
use byleave_supervisor::asker;
use byleave_supervisor::gate::{self, Gate, Waiter};
use rustix::process::{Pid, Signal, kill_process_group};
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use wants::Wants;

const STAND_IN: &str = "mcp-server-of-launch";

/// Whether anybody can be asked before the agent starts.
pub enum Asking<'a, 'w> {
    Person(&'a mut Waiter<'w>),
    Nobody,
}

/// A server that has been allowed what it needs.
#[derive(Clone)]
struct Allowed {
    /// Those that put it in its sandbox. Empty on the host.
    confining_words: Vec<OsString>,
    argv: Vec<String>,
    env: Vec<(String, String)>,
    cwd: PathBuf,
}

#[derive(Default)]
pub struct Servers {
    /// Those that the agent runs or reaches itself.
    inside: Vec<NamedServer>,
    /// The variables that the agent gets for a remote one.
    given: Vec<String>,
    /// Those that it must only believe it has, or it would not start the server.
    feigned: Vec<(String, String)>,
    allowed: Mutex<Vec<Allowed>>,
    running: Mutex<Vec<Pid>>,
}

pub fn run_stand_in(arguments: &[OsString]) -> Option<Result<u8>> {
    let [_, verb, number] = arguments else { return None };
    let number = number.to_str()?.parse().ok().filter(|_| verb == STAND_IN)?;
    let status = agent_socket::ask(Wish::RunServer(number), &asker::standard_streams());
    Some(status.map(|status| status.first().copied().unwrap_or(1)))
}

/// Fails with the reason unless the server may have all that it wants.
fn ask(
    server: &McpServer,
    wants: &Wants,
    launch: &Launch,
    confining: &Confining,
    asking: &mut Asking<'_, '_>,
) -> Result<()> {
    let origin = Origin::Launch(launch.id.clone().into());
    let opening = gate::opening(
        launch.hook.agent,
        Some(launch.id.clone()),
        confining.session.started_in.clone(),
        origin,
    )?;
    let agent_process = Some(AgentProcess::Confined {
        workspaces: vec![confining.session.workspace.clone()],
        mode: confining.session.mode,
    });
    let gate = Gate::open(&launch.hook.home, &Open { agent_process, ..opening })?;
    let call = gate.asking(launch.id.clone(), format!("server {}", server.name));
    let call = CallContext {
        of_job: true,
        unattended: call.unattended || matches!(asking, Asking::Nobody),
        ..call
    };
    let submit = Submit { asking: call, action: wants.action(server, confining), pinned: true };
    let mut wait = |client: &_, request: &_| match asking {
        Asking::Person(wait) => wait(client, request),
        Asking::Nobody => Ok(()),
    };
    loop {
        match gate::submit(&gate.client, submit.clone(), &mut wait)? {
            Outcome::Allowed => return Ok(()),
            Outcome::Granted { ticket } => {
                if let Claimed::Spent(_) =
                    gate.client.call(&Claim { ticket, targets: Vec::new() })?
                {
                    return Ok(());
                }
            }
            Outcome::Refused(refusal) if refusal.decided && !submit.asking.unattended => {
                return Err(Failure::refusal(refusal.reason));
            }
            _ => {
                let patterns =
                    serde_json::Value::from_iter(submit.action.effects.iter().map(|it| it.part()));
                let cause = "nobody has allowed that";
                return Err(Failure::refusal(cause).hint(format!("an allow rule with tool = {patterns} in your policy does, and so does an answer that you save under `byleave run`")));
            }
        }
    }
}

impl Servers {
    /// Decides about each server in the agent's settings, and has the agent start the stand-ins. The launch has to be
    /// registered. Returns what the user has to be told too.
    pub fn settle(
        agent: Option<&dyn Agent>,
        launch: &mut Launch,
        confining: &Confining,
        mut asking: Asking<'_, '_>,
    ) -> (Self, Vec<String>) {
        let (mut servers, mut notes) = (Self::default(), Vec::new());
        let Some(agent) = agent else { return (servers, notes) };
        let listed = agent.mcp_servers(launch).unwrap_or_else(|failure| {
            notes.push(format!("no MCP server gets more than the agent does: {failure}"));
            Vec::new()
        });
        if listed.is_empty() {
            return (servers, notes);
        }
        let agents = super::needs_of(Some(agent), launch, &launch.argv(), confining);
        let mut replacements = Vec::new();
        for server in &listed {
            let wants = Wants::of(server, &agents, launch, confining);
            let settled = match &server.transport {
                _ if wants.is_empty() => Ok(None),
                Transport::Remote { .. } => ask(server, &wants, launch, confining, &mut asking)
                    .map(|()| {
                        servers.given.extend(wants.variables.clone());
                        None
                    }),
                Transport::Program { .. } => {
                    servers.allow(server, &wants, launch, confining, &mut asking).map(Some)
                }
            };
            match settled {
                Ok(Some(words)) => {
                    servers.feigned.extend(
                        wants
                            .variables
                            .iter()
                            .map(|name| (name.clone(), format!("byleave-withholds-{name}"))),
                    );
                    replacements.push((server.name.clone(), words));
                    continue;
                }
                Ok(None) => {}
                Err(failure) => notes.push(wants.refusal(server, &failure)),
            }
            let (argv, host) = match &server.transport {
                Transport::Program { argv, .. } => (argv.clone(), None),
                Transport::Remote { url, .. } => (Vec::new(), host_of(url)),
            };
            servers.inside.push(NamedServer { name: server.name.clone(), argv, host });
        }
        servers.feigned.retain(|(name, _)| !servers.given.contains(name));
        let replaced = servers.as_agent().act_for(|| replace(agent, launch, &replacements));
        notes.extend(replaced.iter().map(Failure::to_string));
        (servers, notes)
    }

    /// This process with the variables that the agent will have, so that no secret goes into the agent's settings.
    fn as_agent(&self) -> Arc<Caller> {
        let mut variables = caller::variables();
        variables.retain(|(name, _)| {
            !self.feigned.iter().any(|(other, _)| name.as_os_str() == other.as_str())
        });
        variables.extend(
            self.feigned.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())),
        );
        Arc::new(Caller { variables, ..Caller::clone(&Caller::current()) })
    }

    /// For a server that an editor hands to the agent. Returns the words that the agent has to start in its place.
    pub(crate) fn settle_editors(
        &self,
        server: &McpServer,
        launch: &Launch,
        confining: &Confining,
    ) -> Result<Option<Vec<String>>, String> {
        let wants = Wants::of(server, &Needs::default(), launch, confining);
        if wants.is_empty() {
            return Ok(None);
        }
        self.allow(server, &wants, launch, confining, &mut Asking::Nobody)
            .map(Some)
            .map_err(|failure| wants.refusal(server, &failure))
    }

    /// Returns the words of its stand-in.
    fn allow(
        &self,
        server: &McpServer,
        wants: &Wants,
        launch: &Launch,
        confining: &Confining,
        asking: &mut Asking<'_, '_>,
    ) -> Result<Vec<String>> {
        let Transport::Program { mut argv, env, cwd, .. } = server.transport.clone() else {
            return Err(server.cannot_replace("it is remote"));
        };
        if !wants.is_named_in_policy {
            ask(server, wants, launch, confining, asking)?;
        }
        let mut allowed = lock(&self.allowed);
        let (number, session) = (allowed.len(), &confining.session);
        let mut confining_words = Vec::new();
        if !wants.host {
            let directory = launch.directory.join(PRIVATE).join(format!("server-{number}"));
            make_private(&directory)?;
            let (needs, confining) = wants.sandbox(server, confining);
            let setup = alone::Setup {
                home: launch.hook.home.clone(),
                launch: launch.id.clone(),
                can_ask: true,
                directory: directory.into(),
                needs,
                confining,
            };
            confining_words = setup.words(launch, &format!("server-{number}"))?;
        }
        // In the workspace, a runner such as `npx` or `python -m` would take the agent's program for the server's.
        let usual = if wants.depends_on_workspace { &session.started_in } else { &session.home };
        let is_gateway =
            base_name(&argv[0]) == "byleave" && argv.get(1).is_some_and(|it| it == "mcp");
        if is_gateway && !argv.iter().any(|word| word.starts_with("--workspace")) {
            argv.insert(2, format!("--workspace={}", session.workspace));
        }
        allowed.push(Allowed {
            confining_words,
            argv,
            env,
            cwd: cwd.unwrap_or_else(|| usual.to_path_buf()),
        });
        Ok(vec![own_program()?.to_string_lossy().into(), STAND_IN.into(), number.to_string()])
    }

    pub(super) fn add_needs(&self, needs: &mut Needs) {
        needs.servers.clone_from(&self.inside);
        needs.variables.extend(self.given.iter().cloned());
        needs.env.extend(self.feigned.iter().cloned());
    }

    /// Runs a server on the streams of its stand-in, until one of the two ends. Returns its status.
    pub(super) fn run(
        &self,
        number: usize,
        streams: Vec<OwnedFd>,
        stand_in: &Channel,
        programs: &HostPrograms,
    ) -> Result<u8> {
        let server = lock(&self.allowed)
            .get(number)
            .cloned()
            .ok_or("there is none of this number")
            .doing("start the MCP server")?;
        let [input, output, errors]: [OwnedFd; 3] =
            streams.try_into().map_err(|_| Failure::new("too many files are open"))?;
        let mut command = match &server.confining_words[..] {
            [] => {
                let mut command = alone::on_host(programs, &server.argv);
                command.envs(server.env);
                command
            }
            [byleave, rest @ ..] => {
                let mut command = Command::new(byleave);
                command
                    .args(rest)
                    .args(&server.argv)
                    .env(alone::VARIABLES, serde_json::json!(server.env).to_string())
                    .process_group(0);
                command
            }
        };
        let mut process = command
            .current_dir(&server.cwd)
            .stdin(input)
            .stdout(output)
            .stderr(errors)
            .spawn()
            .doing("start the MCP server")?;
        drop(command);
        let group = Pid::from_child(&process);
        lock(&self.running).push(group);
        if let Ok(exit) = child::watch_exit(&process) {
            let _ = wait::for_input([Some(exit.as_fd()), Some(stand_in.as_fd())], None);
        }
        lock(&self.running).retain(|other| *other != group);
        let _ = kill_process_group(group, Signal::TERM);
        process.wait().map(crate::shell::status_of).doing("wait for the MCP server")
    }

    pub(super) fn end(&self) {
        for group in lock(&self.running).iter() {
            let _ = kill_process_group(*group, Signal::TERM);
        }
    }
}

/// Has the agent start these words for the servers of these names. Returns why it cannot, for each that it cannot.
fn replace(
    agent: &dyn Agent,
    launch: &mut Launch,
    replacements: &[(String, Vec<String>)],
) -> Vec<Failure> {
    if replacements.is_empty() {
        return Vec::new();
    }
    let listed = agent.mcp_servers(launch).unwrap_or_default();
    let replace_one = |(name, words): &(String, Vec<String>)| {
        let server = listed.iter().find(|server| server.name == *name)?;
        agent.start_server_by(launch, server, words).err()
    };
    replacements.iter().filter_map(replace_one).collect()
}
