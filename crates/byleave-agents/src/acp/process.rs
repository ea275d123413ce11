//! The agent's process, in its own sandbox or on the host, and what that sandbox has to learn from the editor.

use super::setup::Setup;
use crate::confined::{Asking, ConfinedLaunch, Confining, Connection, Servers};
use crate::launch::Launch;
use crate::mcp_server::{McpServer, Transport, command_and_args};
use crate::rpc::{self, Peer};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::OsText;
use byleave_core::{Context, Result};
use byleave_host::home::Home;
use byleave_host::relay::{Control, Event, Program};
use byleave_host::wait;
use byleave_supervisor::agent::AgentSandbox;
use serde_json::Value;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

/// It is meant for byleave, and an adapter would take it for one of the agent's own modes.
const MODE_VARIABLE: &str = "INITIAL_AGENT_MODE";
/// How long an agent may outstay its editor.
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

/// How the agent is to be confined.
pub struct SandboxSetup {
    pub confining: Confining,
    /// Loads the policy of a workspace that the editor names.
    pub settings_of: fn(&Home, &Path) -> Result<Settings>,
}

pub(super) enum Process {
    OnHost(Child),
    Confined(ConfinedLaunch),
}

/// The proxy's hold on the agent's sandbox.
pub(super) struct Sandbox {
    pub agent: Arc<AgentSandbox>,
    servers: Arc<Servers>,
    confinement: SandboxSetup,
}

pub(super) struct Started {
    pub process: Process,
    pub input: Peer,
    pub output: Box<dyn Read + Send>,
    pub sandbox: Option<Sandbox>,
}

/// This process must still have one thread.
pub(super) fn start(setup: &mut Setup, confinement: Option<SandboxSetup>) -> Result<Started> {
    let Some(confinement) = confinement else {
        let argv = setup.argv();
        let mut command = Command::new(&argv[0]);
        let (child, input, output) = rpc::start(
            command.args(&argv[1..]).env_remove(MODE_VARIABLE).envs(setup.launch.env.clone()),
        )?;
        return Ok(Started {
            process: Process::OnHost(child),
            input,
            output: Box::new(output),
            sandbox: None,
        });
    };
    let (agent, confining) = (setup.agent(), &confinement.confining);
    // The editor can show no request before it has a session.
    let (servers, notes) = Servers::settle(agent, &mut setup.launch, confining, Asking::Nobody);
    setup.launch.notes.extend(notes);
    setup.launch.env.push((MODE_VARIABLE.into(), "".into()));
    let ((its_input, input), (output, its_output)) =
        (std::io::pipe().doing("make a pipe")?, std::io::pipe().doing("make a pipe")?);
    let errors = std::io::stderr().as_fd().try_clone_to_owned().doing("pass standard error on")?;
    let connection = Connection {
        argv: setup.argv(),
        streams: [its_input.into(), its_output.into(), errors],
        terminal: None,
        keeps_notes: true,
        is_one_turn: false,
    };
    let confined = ConfinedLaunch::prepare(agent, &setup.launch, confining, servers, connection)?;
    confined.agent.control(Control::Start);
    let sandbox = Sandbox {
        agent: Arc::clone(&confined.agent.sandbox),
        servers: confined.servers(),
        confinement,
    };
    Ok(Started {
        process: Process::Confined(confined),
        input: Peer::new(input),
        output: Box::new(output),
        sandbox: Some(sandbox),
    })
}

impl Process {
    /// Waits for its end, and kills it if it outstays the editor by much. Returns its status in words.
    pub fn finish(self, editor_gone: &PipeReader) -> Result<String> {
        let mut confined = match self {
            Self::OnHost(mut child) => return rpc::wait_or_kill(&mut child, editor_gone),
            Self::Confined(confined) => confined,
        };
        let mut has_editor = true;
        loop {
            let sources = [Some(confined.agent.as_fd()), has_editor.then(|| editor_gone.as_fd())];
            match wait::for_input(sources, (!has_editor).then_some(TIME_TO_LEAVE))
                .doing("wait for the agent")?
            {
                [true, _] => {
                    if let Some(Event::Ended { status, .. }) = confined.agent.next_event() {
                        return Ok(format!("exit status: {status}"));
                    }
                }
                [false, true] => has_editor = false,
                [false, false] => return Ok("it was killed".into()),
            }
        }
    }
}

impl Sandbox {
    /// Gives the agent the directories of a session that it is about to open, and settles the servers that come with
    /// it. Returns what the user has to be told.
    pub fn prepare_session(
        &self,
        launch: &Launch,
        cwd: &Path,
        roots: &[OsText],
        params: &mut Value,
    ) -> Result<Vec<String>> {
        let SandboxSetup { confining: Confining { session: first, .. }, settings_of } =
            &self.confinement;
        let workspace =
            byleave_assess::git::workspace(cwd, first.options.workspace.as_deref(), &first.home)?;
        roots.iter().try_for_each(|root| byleave_assess::git::check_root(root, &first.home))?;
        let settings = settings_of(&launch.hook.home, &workspace)?;
        let mut session =
            Session { workspace: workspace.into(), started_in: cwd.into(), ..first.clone() };
        session.options.add_dirs.extend_from_slice(roots);
        self.agent.add_workspace(&session, &settings)?;

        let (confining, mut notes) = (Confining { session, settings }, Vec::new());
        for fields in
            params.get_mut("mcpServers").and_then(Value::as_array_mut).into_iter().flatten()
        {
            match editors_server(fields)
                .map(|server| self.servers.settle_editors(&server, launch, &confining))
            {
                Some(Ok(Some(words))) => {
                    (fields["command"], fields["args"]) =
                        (words[0].as_str().into(), words[1..].into())
                }
                Some(Err(note)) => notes.push(note),
                Some(Ok(None)) | None => {}
            }
        }
        Ok(notes)
    }
}

/// `None` for a remote one.
fn editors_server(fields: &Value) -> Option<McpServer> {
    let variable = |pair: &Value| {
        Some((pair["name"].as_str()?.to_owned(), pair["value"].as_str()?.to_owned()))
    };
    let env = crate::acp_call::items(&fields["env"]).filter_map(variable).collect();
    let transport = Transport::Program {
        argv: command_and_args(fields)?,
        env,
        users_variables: Vec::new(),
        cwd: None,
    };
    Some(McpServer { name: fields["name"].as_str()?.to_owned(), transport, is_projects: false })
}
