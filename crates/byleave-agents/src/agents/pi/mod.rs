//! Pi. It takes an extension, which speaks to the hook in the common format. It has no permissions of its own.

mod extension;
mod launch;
mod needs;
mod servers;
mod tools;

use crate::agent::{Agent, Call};
use crate::facts::{Facts, InEditor};
use crate::hook_command::Hook;
use crate::hook_script;
use crate::hooks_file::Installation;
use crate::launch::Launch;
use crate::mcp_server::McpServer;
use crate::payload::Payload;
use crate::project::Project;
use crate::reply::{Reply, specific};
use crate::settings::{read, set_own_file};
use crate::translation::Translation;
use crate::wrapper::claim_prefix;
use byleave_assess::assessor::Assessor;
use byleave_core::text::quote_all;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_supervisor::agent::Needs;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Pi;

const FACTS: Facts = Facts {
    name: "pi",
    title: "Pi",
    tested_versions: &["1.11.0"],
    shell_tools: &["bash"],
    variables: &[
        "AI_AGENT",
        "PI_CODING_AGENT",
        "PI_SESSION_ID",
        "PI_PROVIDER",
        "PI_MODEL",
        "PI_REASONING_LEVEL",
    ],
    briefing: "",
    unseen: &[
        "commands that you type after `!`, your `shellCommandPrefix`, and files that you mention with `@`",
        "what your own extensions and MCP servers do by themselves",
    ],
    unseen_when_installed: "a start with --no-extensions or --agent-dir, and settings that turn the extension off",
    in_editor: InEditor {
        programs: &["pi-acp"],
        has_hooks: true,
        asks_again: false,
        announces_calls_late: false,
        own_mode: None,
    },
};

impl Agent for Pi {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
        tools::assess(call.payload, assessor)
    }

    /// Pi goes on showing the model's own command, so the wrapper needs no label.
    fn wrap(&self, _: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
        Ok(json!({ "command": format!("{} {ticket}", quote_all(claim_prefix(&hook.home)?)) }))
    }

    /// The extension runs a call only on a spoken yes, since nothing in Pi would ask otherwise.
    fn spell(&self, payload: &Payload, _: &Hook, reply: Reply) -> Result<Option<Value>> {
        let event = &payload.hook_event_name;
        Ok(match reply {
            Reply::Allow(None) => Some(specific(event, json!({ "permissionDecision": "allow" }))),
            other => other.in_common_format(event),
        })
    }

    fn rule_files(&self, _: &Project) -> Vec<PathBuf> {
        Vec::new()
    }

    fn translate_file(&self, _: &Path, _: &Project, _: &mut Translation) -> Result<()> {
        Err(Failure::new("Pi has no permission rules").hint("write them in byleave's policy"))
    }

    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()> {
        launch::add_extension(launch).map(drop)
    }

    fn prepare_run(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_run(launch)
    }

    /// An installed extension knows by itself which sessions the launch's has, and calls the hook only for the others.
    fn has_hooks_of(&self, _: &str) -> bool {
        false
    }

    fn needs(&self, launch: &Launch) -> Needs {
        needs::of(launch)
    }

    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>> {
        hook.refuse_relay()?;
        let source = extension::source(&hook.words()?);
        Ok(Vec::from_iter(set_own_file(extension::installed_file()?, Some(&source))?))
    }

    fn check_installed(&self, launch: &Launch) -> Result<()> {
        launch::prove_installed_loads(launch)
    }

    fn uninstall(&self, _: &Home) -> Result<Vec<PathBuf>> {
        Ok(Vec::from_iter(set_own_file(extension::installed_file()?, None)?))
    }

    fn installation(&self) -> Result<Option<Installation>> {
        let words = read(&extension::installed_file()?)?.as_deref().and_then(hook_script::words_in);
        Ok(words.as_deref().and_then(Installation::of_hook))
    }

    fn program_behind(&self, _: &[OsString]) -> Result<Vec<OsString>> {
        Ok(vec![launch::program_of_adapter()?.into()])
    }

    fn prepare_acp(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_acp(launch)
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
