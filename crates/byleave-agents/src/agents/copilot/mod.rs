//! GitHub Copilot CLI. Its hooks give its tools the names of Claude Code's, but keep their own fields.

mod launch;
mod needs;
mod questions;
mod rules;
mod servers;
mod settings;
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
use crate::reply::Reply;
use crate::settings::{read_json, set_own_file};
use crate::translation::Translation;
use byleave_assess::assessor::Assessor;
use byleave_core::Result;
use byleave_host::home::Home;
use byleave_supervisor::agent::Needs;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Copilot;

const FACTS: Facts = Facts {
    name: "copilot",
    title: "Copilot CLI",
    tested_versions: &["1.0.102"],
    shell_tools: &["Bash"],
    variables: &["COPILOT_CLI", "COPILOT_AGENT_SESSION_ID"],
    briefing: " In your history, byleave puts a line that begins with `exec` before each command. Never write that \
        line yourself.",
    unseen: &[
        "commands that you type after `!`, and files that you mention with `@`",
        "what your own hooks, extensions, language servers and MCP servers do by themselves",
    ],
    unseen_when_installed: "a project that turns hooks off",
    in_editor: InEditor {
        programs: &["copilot"],
        has_hooks: true,
        asks_again: false,
        announces_calls_late: false,
        own_mode: None,
    },
};

impl Agent for Copilot {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn common_event<'e>(&self, own: &'e str) -> &'e str {
        if own == "permissionRequest" { "PermissionRequest" } else { own }
    }

    fn restate(&self, payload: &mut Payload) -> Result<()> {
        // A session that is not resumed has no history, and so inherits no provenance.
        if payload.source.as_deref() == Some("new") {
            payload.source = Some("startup".into());
        }
        if payload.tool_name == "Bash" {
            wrapper::take_apart(payload)?;
        }
        Ok(())
    }

    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
        tools::assess(call.payload, assessor)
    }

    fn wrap(&self, payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
        let line = wrapper::around(payload.field("command")?, &hook.home, ticket)?;
        tools::with_field(payload, "command", line.into())
    }

    fn spell(&self, payload: &Payload, _: &Hook, reply: Reply) -> Result<Option<Value>> {
        let is_question = payload.hook_event_name == "PermissionRequest";
        Ok(match reply {
            Reply::Nothing => None,
            Reply::Allow(_) if is_question => Some(json!({ "behavior": "allow" })),
            Reply::Refuse { reason, .. } if is_question => {
                Some(json!({ "behavior": "deny", "message": format!("byleave: {reason}") }))
            }
            Reply::Allow(None) => Some(json!({ "permissionDecision": "allow" })),
            Reply::Allow(Some(input)) => {
                Some(json!({ "permissionDecision": "allow", "modifiedArgs": input }))
            }
            // This hook cannot end a turn, so after a stop the gate refuses the rest of it.
            Reply::Refuse { reason, .. } => Some(json!({
                "permissionDecision": "deny",
                "permissionDecisionReason": format!("byleave: {reason}"),
            })),
            Reply::Context(text) => Some(json!({ "additionalContext": text })),
        })
    }

    fn make_way(&self, payload: &Payload, _: &Hook) -> Result<()> {
        questions::expect_about(payload);
        Ok(())
    }

    fn settled_question(&self, payload: &Payload, hook: &Hook) -> Option<Reply> {
        if payload.tool_name == "bash" {
            return Some(questions::answer_about_command(payload, hook));
        }
        Some(questions::answer(payload))
    }

    fn is_background(&self, payload: &Payload) -> bool {
        payload.tool_name == "Bash" && payload.optional("mode") == Some("async")
    }

    fn rule_files(&self, project: &Project) -> Vec<PathBuf> {
        rules::files(project)
    }

    fn translate_file(&self, file: &Path, project: &Project, into: &mut Translation) -> Result<()> {
        rules::add_file(into, file, project)
    }

    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()> {
        launch::prove_hooks_load(launch)
    }

    fn prepare_run(&self, launch: &mut Launch) -> Result<()> {
        launch.arguments.refuse(&["--acp"], "is for an editor; `byleave acp` is for that")?;
        launch::prepare(launch)
    }

    fn has_hooks_of(&self, launch: &str) -> bool {
        crate::shell::calling_agent_was_given(launch)
    }

    fn needs(&self, launch: &Launch) -> Needs {
        needs::of(launch)
    }

    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>> {
        hook.refuse_relay()?;
        let hooks = format!("{:#}\n", settings::hooks(hook)?);
        Ok(Vec::from_iter(set_own_file(settings::installed_file()?, Some(&hooks))?))
    }

    fn check_installed(&self, launch: &Launch) -> Result<()> {
        settings::check_suits_lasting_hooks(&launch.project.home)
    }

    fn uninstall(&self, _: &Home) -> Result<Vec<PathBuf>> {
        Ok(Vec::from_iter(set_own_file(settings::installed_file()?, None)?))
    }

    fn installation(&self) -> Result<Option<Installation>> {
        let words = read_json(&settings::installed_file()?)?.as_ref().and_then(settings::words_in);
        Ok(words.as_deref().and_then(Installation::of_hook))
    }

    /// The flags of an editor's command can have values, so all that follows the program is left out.
    fn program_behind(&self, adapter: &[OsString]) -> Result<Vec<OsString>> {
        let names_copilot = |word: &OsString| word.to_string_lossy().contains(FACTS.name);
        let program = adapter.iter().position(names_copilot).unwrap_or(0);
        Ok(adapter.iter().take(program + 1).cloned().collect())
    }

    fn prepare_acp(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare(launch)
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
