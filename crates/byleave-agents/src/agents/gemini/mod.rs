//! Gemini CLI.

mod acp;
mod launch;
mod needs;
mod policy;
mod servers;
mod settings;
mod tools;
mod trust;

use crate::agent::{Agent, Call};
use crate::facts::{Facts, InEditor};
use crate::hook_command::Hook;
use crate::hooks_file::{HooksFile, Installation};
use crate::launch::Launch;
use crate::mcp_server::McpServer;
use crate::payload::Payload;
use crate::project::Project;
use crate::reply::{Reply, specific};
use crate::settings::set_own_file;
use crate::translation::Translation;
use crate::wrapper::{MAX_LABEL, claim_prefix};
use byleave_assess::assessor::Assessor;
use byleave_core::text::{quote_all, shorten};
use byleave_core::{Failure, Result};
use byleave_host::home::{Home, user_home};
use byleave_supervisor::agent::Needs;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Gemini;

const FACTS: Facts = Facts {
    name: settings::NAME,
    title: "Gemini CLI",
    tested_versions: &["0.72.0"],
    shell_tools: &["run_shell_command"],
    variables: &["GEMINI_CLI"],
    briefing: " The note that a hook modified a command's parameters only means that it ran in this sandbox.",
    unseen: &[
        "commands that you type after `!`, and files that you mention with `@`",
        "what your own hooks, extensions and MCP servers do by themselves",
    ],
    unseen_when_installed: "a project that turns hooks off, and a folder that Gemini does not trust",
    in_editor: InEditor {
        programs: &["gemini", "gemini-cli"],
        has_hooks: false,
        asks_again: false,
        announces_calls_late: false,
        own_mode: None,
    },
};

/// Gemini's transcript shows the description in place of a command that has this many characters, so wrappers are
/// padded.
const DESCRIBED_FROM: usize = 151;

fn hooks_file() -> Result<HooksFile> {
    let path = settings::directory(&user_home()?).join(settings::FILE);
    Ok(HooksFile { path, agent: settings::NAME, strip_extras: |_, _| {} })
}

impl Agent for Gemini {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn common_event<'e>(&self, own: &'e str) -> &'e str {
        settings::EVENTS.iter().find(|(name, _)| *name == own).map_or(own, |(_, common)| common)
    }

    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
        tools::assess(call, assessor).map(|()| None)
    }

    fn make_way(&self, payload: &Payload, hook: &Hook) -> Result<()> {
        match (payload.tool_name.as_str(), payload.optional("file_path")) {
            ("write_file" | "replace", Some(file)) => {
                launch::link_new_file(Path::new(file), &hook.home.state)
            }
            _ => Ok(()),
        }
    }

    /// The command goes into the description and not into a label, since Gemini refuses some text even inside quotes.
    /// The claim sets the directory itself, and `additional_permissions` is about Gemini's own sandbox, so it does no
    /// harm whether Gemini keeps those or not.
    fn wrap(&self, payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
        let claim = format!("{} {ticket}", quote_all(claim_prefix(&hook.home)?));
        let command = payload.input["command"].as_str().unwrap_or_default();
        let mut input = json!({
            "command": format!("{claim:DESCRIBED_FROM$}"),
            "description": shorten(command, MAX_LABEL),
        });
        for field in ["is_background", "delay_ms"] {
            if let Some(value) = payload.input.get(field) {
                input[field] = value.clone();
            }
        }
        Ok(input)
    }

    fn spell(&self, payload: &Payload, _: &Hook, reply: Reply) -> Result<Option<Value>> {
        let common = payload.hook_event_name.as_str();
        let event = settings::EVENTS
            .iter()
            .find(|(_, name)| *name == common)
            .map_or(common, |(own, _)| own);
        Ok(match reply {
            Reply::Nothing | Reply::Allow(None) => None,
            Reply::Allow(Some(input)) => Some(specific(event, json!({ "tool_input": input }))),
            Reply::Context(text) => Some(specific(event, json!({ "additionalContext": text }))),
            Reply::Refuse { reason, stop } => {
                let mut answer =
                    json!({ "decision": "deny", "reason": format!("byleave: {reason}") });
                if stop {
                    answer["continue"] = false.into();
                    answer["stopReason"] = "Stopped from byleave.".into();
                }
                Some(answer)
            }
        })
    }

    /// It puts what it hears at the start before the first prompt, and on resuming drops a prompt that begins so.
    fn is_briefed_with_prompt(&self) -> bool {
        true
    }

    fn is_background(&self, payload: &Payload) -> bool {
        payload.input["is_background"] == true
    }

    fn rule_files(&self, project: &Project) -> Vec<PathBuf> {
        policy::files(project)
    }

    fn translate_file(&self, file: &Path, _: &Project, into: &mut Translation) -> Result<()> {
        policy::add_file(into, file)
    }

    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()> {
        launch::prove_hooks_load(launch, true)
    }

    fn prepare_run(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_run(launch)
    }

    fn has_hooks_of(&self, launch: &str) -> bool {
        byleave_host::caller::claimed_variable(settings::HOME_VARIABLE)
            .is_some_and(|home| home.contains(launch))
    }

    fn needs(&self, launch: &Launch) -> Needs {
        needs::of(launch)
    }

    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>> {
        hook.refuse_relay()?;
        let hooks = hooks_file()?.install(hook, settings::handlers(hook)?, |_| Some(()))?;
        let rules = policy::allowing_claims(&hook.home)?;
        Ok(hooks
            .into_iter()
            .chain(set_own_file(policy::own_file(&user_home()?), Some(&rules))?)
            .collect())
    }

    fn check_installed(&self, _: &Launch) -> Result<()> {
        let file = hooks_file()?.path;
        if settings::has_sandbox(&settings::read(&file)?) {
            return Err(Failure::new("Gemini's own sandbox is on, and byleave cannot be reached from it")
                .hint("turn off GEMINI_SANDBOX, `tools.sandbox` and `security.toolSandboxing`, or use `byleave run`"));
        }
        settings::check_allows_hooks(&file)
    }

    fn uninstall(&self, home: &Home) -> Result<Vec<PathBuf>> {
        let hooks = hooks_file()?.uninstall(home)?;
        Ok(hooks.into_iter().chain(set_own_file(policy::own_file(&user_home()?), None)?).collect())
    }

    fn installation(&self) -> Result<Option<Installation>> {
        hooks_file()?.installation()
    }

    fn program_behind(&self, adapter: &[OsString]) -> Result<Vec<OsString>> {
        Ok(adapter
            .iter()
            .filter(|word| *word != "--acp" && *word != "--experimental-acp")
            .cloned()
            .collect())
    }

    fn prepare_acp(&self, launch: &mut Launch) -> Result<()> {
        acp::prepare(launch)
    }

    fn assess_acp_call(&self, call: &Value, assessor: &mut Assessor<'_>) -> Result<()> {
        acp::assess(call, assessor)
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
