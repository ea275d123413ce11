//! Claude Code.

mod guard;
mod install;
mod launch;
mod needs;
mod permissions;
mod plan;
mod probe;
mod refusal;
mod servers;
mod settings;
mod shell;
mod tools;
mod wrapper;

use crate::agent::{Agent, Call};
use crate::facts::{Facts, InEditor};
use crate::hook_command::Hook;
use crate::hooks_file::Installation;
use crate::launch::Launch;
use crate::mcp_server::McpServer;
use crate::payload::Payload;
use crate::project::Project;
use crate::reply::{Reply, specific};
use crate::translation::Translation;
use byleave_assess::assessor::Assessor;
use byleave_core::Result;
use byleave_host::home::Home;
use byleave_supervisor::adapters::ShellSetup;
use byleave_supervisor::agent::Needs;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Claude;

const FACTS: Facts = Facts {
    name: settings::NAME,
    title: "Claude Code",
    tested_versions: &["2.1.358"],
    shell_tools: &["Bash"],
    variables: &["CLAUDECODE", "CLAUDE_CODE_EXECPATH", "COREPACK_ENABLE_AUTO_PIN"],
    briefing: " `dangerouslyDisableSandbox` asks for the host too.",
    unseen: &[
        "commands that you type after `!`, and files that you mention with `@`",
        "what your own hooks, plugins and MCP servers do by themselves",
    ],
    unseen_when_installed: "settings that turn hooks off, and a second hook that rewrites commands",
    in_editor: InEditor {
        programs: &["claude-agent-acp", "claude-code-acp"],
        has_hooks: true,
        asks_again: true,
        announces_calls_late: false,
        // In the mode that Claude Code starts in, a model answers the questions that hooks leave open.
        own_mode: Some("default"),
    },
};

impl Agent for Claude {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn observe(&self, payload: &Payload, hook: &Hook) -> Result<()> {
        refusal::forget_if_ended(payload, hook);
        guard::observe(payload, hook)
    }

    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
        // Claude Code's own question goes to the person, who may allow anything.
        let is_planning = plan::is_planning(call.payload) && !call.is_question;
        assessor.is_read_only |= is_planning;
        let input = tools::assess(call, assessor)?;
        if is_planning {
            plan::refuse_changes(call.hook, assessor)?;
        }
        Ok(input)
    }

    fn wrap(&self, payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
        wrapper::wrap(payload, hook, ticket)
    }

    fn spell(&self, payload: &Payload, hook: &Hook, reply: Reply) -> Result<Option<Value>> {
        let event = payload.hook_event_name.as_str();
        Ok(match (event, reply) {
            // Without this it would show a dialog of its own.
            ("PreToolUse", Reply::Allow(None)) => {
                Some(specific(event, json!({ "permissionDecision": "allow" })))
            }
            ("PreToolUse", Reply::Refuse { reason, stop: false }) => {
                let reply = match refusal::as_command(payload, hook, &reason) {
                    Some(input) => Reply::Allow(Some(input)),
                    None => Reply::Refuse { reason, stop: false },
                };
                reply.in_common_format(event)
            }
            ("PermissionRequest", Reply::Refuse { reason, stop: true }) => {
                let decision = json!({ "behavior": "deny", "message": reason, "interrupt": true });
                Some(specific(event, json!({ "decision": decision })))
            }
            (_, reply) => reply.in_common_format(event),
        })
    }

    fn normalised(&self, payload: &Payload) -> Value {
        let mut input = payload.input.clone();
        if let ("Grep", Some(fields)) = (payload.tool_name.as_str(), input.as_object_mut()) {
            fields.remove("glob");
        }
        input
    }

    fn ticket_in(&self, payload: &Payload, hook: &Hook) -> Option<String> {
        wrapper::ticket_in(payload.optional("command")?, &hook.home)
    }

    fn settled_question(&self, payload: &Payload, hook: &Hook) -> Option<Reply> {
        let reason = refusal::take_reason(payload.optional("command")?, &hook.launch_directory()?)?;
        Some(Reply::Refuse { reason, stop: false })
    }

    fn is_background(&self, payload: &Payload) -> bool {
        wrapper::is_background(payload)
    }

    fn passes_by(&self, payload: &Payload) -> bool {
        tools::DIALOGS.contains(&payload.tool_name.as_str())
    }

    fn shell_setup(&self) -> Option<ShellSetup> {
        shell::setup()
    }

    fn run_stand_in(&self, arguments: &[OsString]) -> Option<Result<u8>> {
        let (link, rest) = arguments.split_first()?;
        Path::new(link).ends_with(settings::GUARD).then(|| guard::run(Path::new(link), rest))
    }

    fn shell_for_wrapper(&self, arguments: &[OsString], hook: &Hook) -> Option<PathBuf> {
        guard::shell_for_wrapper(arguments, hook)
    }

    fn rule_files(&self, project: &Project) -> Vec<PathBuf> {
        settings::files(project)
    }

    fn translate_file(&self, file: &Path, project: &Project, into: &mut Translation) -> Result<()> {
        permissions::add_file(into, file, project)
    }

    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()> {
        probe::run(&launch.program_to_try_bare, &json!({}), &launch.directory).map(drop)
    }

    fn prepare_run(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_run(launch)
    }

    fn has_hooks_of(&self, launch: &str) -> bool {
        crate::shell::calling_agent_was_given(launch)
    }

    fn needs(&self, launch: &Launch) -> Needs {
        needs::of(launch)
    }

    fn check_command(&self, command: &str, launch_directory: &Path) -> Result<()> {
        guard::check(command, launch_directory)
    }

    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>> {
        install::install(hook)
    }

    fn check_installed(&self, launch: &Launch) -> Result<()> {
        install::check(launch)
    }

    fn uninstall(&self, home: &Home) -> Result<Vec<PathBuf>> {
        Ok(Vec::from_iter(install::hooks_file()?.uninstall(home)?))
    }

    fn installation(&self) -> Result<Option<Installation>> {
        install::hooks_file()?.installation()
    }

    fn program_behind(&self, adapter: &[OsString]) -> Result<Vec<OsString>> {
        Ok(adapter.iter().cloned().chain(["--cli".into()]).collect())
    }

    fn prepare_acp(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_acp(launch)
    }

    fn add_to_acp_session(&self, launch: &Launch, params: &mut Value) -> Result<Option<PathBuf>> {
        launch::add_to_acp_session(launch, params).map(Some)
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
