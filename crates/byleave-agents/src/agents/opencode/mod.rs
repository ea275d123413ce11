//! OpenCode, versions 1 and 2. It takes a plugin, which speaks to the hook in the common format.

mod launch;
mod needs;
mod permissions;
mod plugin;
mod servers;
mod tools;

use crate::agent::{Agent, Call};
use crate::arguments::Arguments;
use crate::facts::{Facts, InEditor};
use crate::hook_command::Hook;
use crate::hook_script;
use crate::hooks_file::Installation;
use crate::launch::Launch;
use crate::mcp_server::McpServer;
use crate::payload::Payload;
use crate::project::Project;
use crate::settings::{read, set_own_file};
use crate::translation::Translation;
use crate::wrapper;
use byleave_assess::assessor::Assessor;
use byleave_core::text::quote_all;
use byleave_core::{Failure, Result};
use byleave_host::home::{Home, user_home};
use byleave_supervisor::agent::Needs;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct OpenCode;

const FACTS: Facts = Facts {
    name: "opencode",
    title: "OpenCode",
    tested_versions: &["1.19.5", "2.2.5"],
    shell_tools: &["bash", "shell"],
    variables: &["OPENCODE", "AGENT"],
    briefing: "",
    unseen: &[
        "commands that you type after `!`",
        "what your own plugins, formatters, language servers and MCP servers do by themselves",
    ],
    unseen_when_installed: "a start with --pure, and settings that turn the plugin off",
    in_editor: InEditor {
        programs: &["opencode", "opencode-ai"],
        has_hooks: true,
        asks_again: true,
        announces_calls_late: false,
        own_mode: None,
    },
};

fn installed_plugin() -> Result<PathBuf> {
    Ok(permissions::config_directory(&user_home()?).join("plugins/byleave.js"))
}

impl Agent for OpenCode {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
        tools::assess(call, assessor)
    }

    /// Version 1 shows the wrapper. Version 2 never sees it.
    fn wrap(&self, payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
        let line = if payload.tool_name == "shell" {
            format!("exec {} {ticket}", quote_all(wrapper::claim_prefix(&hook.home)?))
        } else {
            wrapper::labelled(hook, ticket, payload.field("command")?)?
        };
        Ok(json!({ "command": line }))
    }

    fn is_background(&self, payload: &Payload) -> bool {
        payload.tool_name == "shell" && payload.input["background"] == true
    }

    fn run_stand_in(&self, arguments: &[OsString]) -> Option<Result<u8>> {
        plugin::run_as_shell(arguments)
    }

    fn rule_files(&self, project: &Project) -> Vec<PathBuf> {
        permissions::files(project)
    }

    fn translate_file(&self, file: &Path, project: &Project, into: &mut Translation) -> Result<()> {
        permissions::add_file(into, file, &project.home)
    }

    fn translate_reported(&self, payload: &Payload, project: &Project, into: &mut Translation) {
        permissions::add_reported(into, &payload.plugin, &project.home)
    }

    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()> {
        launch::add_plugin(launch)
    }

    fn prepare_run(&self, launch: &mut Launch) -> Result<()> {
        launch::prepare_run(launch)
    }

    fn has_hooks_of(&self, launch: &str) -> bool {
        byleave_host::caller::claimed_variable(launch::CONFIG)
            .is_some_and(|config| config.contains(launch))
    }

    fn chosen_directory(&self, mut arguments: Arguments) -> Option<String> {
        let by_flag = arguments.take_values(&["--dir"]).pop();
        let first = arguments.into_words().next().and_then(|word| word.into_string().ok());
        by_flag.or(first.filter(|word| word.contains('/') && Path::new(word).is_dir()))
    }

    fn needs(&self, launch: &Launch) -> Needs {
        needs::of(launch)
    }

    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>> {
        hook.refuse_relay()?;
        Ok(Vec::from_iter(set_own_file(
            installed_plugin()?,
            Some(&plugin::source(&hook.words()?)),
        )?))
    }

    fn check_installed(&self, launch: &Launch) -> Result<()> {
        let is_outdated = self.installation()?.is_some_and(|found| found.is_outdated);
        if is_outdated && !launch::is_first_version(launch) {
            let cause = "OpenCode 2 does not load the plugin that an earlier byleave installed, so nothing is gated";
            return Err(Failure::new(cause).hint("run `byleave install opencode` again"));
        }
        Ok(())
    }

    fn uninstall(&self, _: &Home) -> Result<Vec<PathBuf>> {
        Ok(Vec::from_iter(set_own_file(installed_plugin()?, None)?))
    }

    fn installation(&self) -> Result<Option<Installation>> {
        let words = read(&installed_plugin()?)?.as_deref().and_then(hook_script::words_in);
        Ok(words.as_deref().and_then(Installation::of_hook))
    }

    fn program_behind(&self, adapter: &[OsString]) -> Result<Vec<OsString>> {
        Ok(adapter.iter().take_while(|word| *word != "acp").cloned().collect())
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
