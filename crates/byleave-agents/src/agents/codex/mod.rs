//! Codex.

mod acp;
mod install;
mod launch;
mod listing;
mod needs;
mod rules;
mod servers;
mod settings;
mod tools;
mod transcript;

use crate::agent::{Agent, Call};
use crate::arguments::Arguments;
use crate::facts::{Facts, InEditor};
use crate::hook_command::Hook;
use crate::hooks_file::Installation;
use crate::launch::Launch;
use crate::mcp_server::McpServer;
use crate::payload::Payload;
use crate::project::Project;
use crate::reply::Reply;
use crate::translation::Translation;
use crate::{patch, wrapper};
use byleave_assess::assessor::Assessor;
use byleave_core::Result;
use byleave_host::home::Home;
use byleave_supervisor::agent::Needs;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Codex;

const FACTS: Facts = Facts {
    name: settings::NAME,
    title: "Codex",
    tested_versions: &["0.177.3"],
    shell_tools: &["Bash"],
    variables: &["CODEX_CI"],
    briefing: " Commands and patches can change the workspace, even if your own permissions say that it is read-only. \
        `require_escalated` asks for the host too, so do not use it to write there or to reach the network.",
    unseen: &[
        "commands that you type after `!`",
        "what your own hooks, plugins and MCP servers do by themselves",
    ],
    unseen_when_installed: "hosted web search, a project that turns hooks off, and typing into a \
        running command when Codex's approvals are off",
    in_editor: InEditor {
        programs: &["codex-acp"],
        has_hooks: true,
        // Codex's follow-ups go to its hook. What reaches the editor under a command's id is something new, such as
        // typing.
        asks_again: false,
        announces_calls_late: true,
        own_mode: None,
    },
};

impl Agent for Codex {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
        tools::assess(call, assessor).map(|()| None)
    }

    fn wrap(&self, payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
        Ok(json!({ "command": wrapper::labelled(hook, ticket, payload.field("command")?)? }))
    }

    /// A hook has no way to stop Codex's turn, so the broker refuses the rest of it.
    fn spell(&self, payload: &Payload, _: &Hook, mut reply: Reply) -> Result<Option<Value>> {
        if let Reply::Refuse { stop, .. } = &mut reply {
            *stop = false;
        }
        Ok(reply.in_common_format(&payload.hook_event_name))
    }

    fn make_way(&self, payload: &Payload, _: &Hook) -> Result<()> {
        if payload.tool_name == "apply_patch" { tools::make_room(payload) } else { Ok(()) }
    }

    fn normalised(&self, payload: &Payload) -> Value {
        match (payload.tool_name.as_str(), payload.optional("command")) {
            // The directory is left out: the call has the one that a shell line led to, but the question has the
            // session's.
            ("apply_patch", Some(text)) => json!(patch::sections(text)),
            ("Bash", Some(line)) => line.into(),
            _ => payload.input.clone(),
        }
    }

    fn settled_question(&self, payload: &Payload, hook: &Hook) -> Option<Reply> {
        (tools::is_interrupt(payload) && !hook.relay).then_some(Reply::Allow(None))
    }

    fn restate(&self, payload: &mut Payload) -> Result<()> {
        tools::restate_piped_patch(payload)
    }

    /// A question about a patch has the session's directory, even if the patch is to be applied in another.
    fn is_vague(&self, payload: &Payload) -> bool {
        let text = payload.optional("command").filter(|_| payload.tool_name == "apply_patch");
        patch::paths(text.unwrap_or_default()).iter().any(|(path, _)| !path.starts_with('/'))
    }

    fn run_stand_in(&self, arguments: &[OsString]) -> Option<Result<u8>> {
        let (link, rest) = arguments.split_first()?;
        Path::new(link).ends_with(acp::STAND_IN).then(|| acp::run(Path::new(link), rest))
    }

    fn rule_files(&self, project: &Project) -> Vec<PathBuf> {
        rules::files(project)
    }

    fn translate_file(&self, file: &Path, _: &Project, into: &mut Translation) -> Result<()> {
        rules::add_file(into, file)
    }

    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()> {
        launch::hook_flags(launch).map(drop)
    }

    fn prepare_run(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_run(launch)
    }

    fn has_hooks_of(&self, launch: &str) -> bool {
        crate::shell::calling_agent_was_given(launch)
    }

    fn chosen_directory(&self, mut arguments: Arguments) -> Option<String> {
        arguments.take_values(&["--cd", "-C"]).pop()
    }

    fn needs(&self, launch: &Launch) -> Needs {
        needs::of(launch)
    }

    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>> {
        install::install(hook)
    }

    fn check_installed(&self, launch: &Launch) -> Result<()> {
        install::check(launch)
    }

    fn uninstall(&self, home: &Home) -> Result<Vec<PathBuf>> {
        install::uninstall(home)
    }

    fn installation(&self) -> Result<Option<Installation>> {
        install::hooks_file()?.installation()
    }

    fn program_behind(&self, adapter: &[OsString]) -> Result<Vec<OsString>> {
        Ok(vec![acp::codex_of(Path::new(&adapter[0]))?.into()])
    }

    fn prepare_acp(&self, launch: &mut Launch) -> Result<()> {
        acp::prepare(launch)
    }

    fn mcp_servers(&self, launch: &Launch) -> Result<Vec<McpServer>> {
        servers::list(launch)
    }

    fn start_server_by(
        &self,
        launch: &mut Launch,
        server: &McpServer,
        words: &[String],
    ) -> Result<()> {
        servers::start_by(launch, server, words)
    }
}
