//! All that differs between agents.

use crate::acp_call;
use crate::arguments::Arguments;
use crate::facts::Facts;
use crate::hook_command::Hook;
use crate::hooks_file::Installation;
use crate::launch::Launch;
use crate::mcp_server::McpServer;
use crate::payload::Payload;
use crate::project::Project;
use crate::reply::Reply;
use crate::translation::Translation;
use byleave_assess::assessor::Assessor;
use byleave_core::job::Job;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_supervisor::adapters::ShellSetup;
use byleave_supervisor::agent::Needs;
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// A tool call on its way through the gate.
pub struct Call<'a> {
    pub payload: &'a Payload,
    pub hook: &'a Hook,
    /// Whether this is the agent's own question, after which it runs a command itself, on the host.
    pub is_question: bool,
    /// Fetches the recent jobs of its session.
    pub jobs: &'a dyn Fn() -> Result<Vec<Job>>,
}

pub trait Agent: Sync {
    fn facts(&self) -> &'static Facts;

    fn name(&self) -> &'static str {
        self.facts().name
    }

    // Hooks

    /// The name that most agents have for one of its events.
    fn common_event<'e>(&self, own: &'e str) -> &'e str {
        own
    }

    /// Puts an event in the form in which the agent will act on it.
    fn restate(&self, _: &mut Payload) -> Result<()> {
        Ok(())
    }

    /// Sees each event before the gate does.
    fn observe(&self, _: &Payload, _: &Hook) -> Result<()> {
        Ok(())
    }

    /// Adds a call's effects. Returns the input that the tool has to be given instead, if any.
    fn assess(&self, call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>>;

    /// The tool's input, with its command replaced by a claim.
    fn wrap(&self, payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value>;

    /// What the hook prints, if anything.
    fn spell(&self, payload: &Payload, _: &Hook, reply: Reply) -> Result<Option<Value>> {
        Ok(reply.in_common_format(&payload.hook_event_name))
    }

    /// Prepares for a call that the agent may now carry out itself.
    fn make_way(&self, _: &Payload, _: &Hook) -> Result<()> {
        Ok(())
    }

    /// The input without what changes between a call and a question about it.
    fn normalised(&self, payload: &Payload) -> Value {
        payload.input.clone()
    }

    /// The ticket, if the agent asks about one of byleave's wrappers.
    fn ticket_in(&self, _: &Payload, _: &Hook) -> Option<String> {
        None
    }

    /// The answer to a question of the agent's that the gate need not see.
    fn settled_question(&self, _: &Payload, _: &Hook) -> Option<Reply> {
        None
    }

    /// Whether the agent reports this call as done once its command has started.
    fn is_background(&self, _: &Payload) -> bool {
        false
    }

    /// Whether its model has to be briefed with the first prompt, and not at the session's start.
    fn is_briefed_with_prompt(&self) -> bool {
        false
    }

    /// Whether the gate has nothing to say about this call.
    fn passes_by(&self, _: &Payload) -> bool {
        false
    }

    /// Whether the agent's question leaves out so much that byleave could show one thing and approve another.
    fn is_vague(&self, _: &Payload) -> bool {
        false
    }

    /// For a claim that the agent's shell has started.
    fn shell_setup(&self) -> Option<ShellSetup> {
        None
    }

    /// Does the job of a program that the agent was given in place of another, if byleave was started as that one.
    fn run_stand_in(&self, _arguments: &[OsString]) -> Option<Result<u8>> {
        None
    }

    /// The shell that the stand-in would start for these arguments, if they need no check.
    fn shell_for_wrapper(&self, _arguments: &[OsString], _: &Hook) -> Option<PathBuf> {
        None
    }

    // The agent's own rules

    /// The files that can hold them, the user's first. They need not exist.
    fn rule_files(&self, project: &Project) -> Vec<PathBuf>;

    fn translate_file(&self, file: &Path, project: &Project, into: &mut Translation) -> Result<()>;

    /// Adds the rules that the agent reports with a call, from wherever it has them.
    fn translate_reported(&self, _: &Payload, _: &Project, _: &mut Translation) {}

    /// The rules in all of its files.
    fn own_rules(&self, project: &Project) -> Result<Translation> {
        let mut translation = Translation::default();
        for file in self.rule_files(project).iter().filter(|file| file.exists()) {
            self.translate_file(file, project, &mut translation)?;
        }
        Ok(translation)
    }

    // Launches

    /// Has the agent itself show that it loads a hook, and fails if it does not. No model is called.
    fn prove_hooks_load(&self, launch: &mut Launch) -> Result<()>;

    /// Changes the arguments and the environment so that the agent runs under the gate, and proves that it will.
    fn prepare_run(&self, launch: &mut Launch) -> Result<()>;

    /// Whether the agent that has started this process got the hooks of this launch. One that only runs below the
    /// launch may not have.
    fn has_hooks_of(&self, launch: &str) -> bool;

    // Its own sandbox

    /// The directory that these arguments have it work in, if that is not the current one.
    fn chosen_directory(&self, _: Arguments) -> Option<String> {
        None
    }

    /// What it needs there, as far as that is particular to it.
    fn needs(&self, launch: &Launch) -> Needs;

    /// Fails unless its shell may run a command that has not come through a hook. It runs in the launch.
    fn check_command(&self, _command: &str, _launch_directory: &Path) -> Result<()> {
        Err(Failure::new(format!("{} has no shell guard", self.facts().title)))
    }

    // Lasting hooks

    /// Returns the files that changed.
    fn install(&self, hook: &Hook) -> Result<Vec<PathBuf>>;

    /// Fails if the installed hooks would not run, for a reason that [`Self::prove_hooks_load`] does not see.
    fn check_installed(&self, _: &Launch) -> Result<()> {
        Ok(())
    }

    /// Returns the files that changed.
    fn uninstall(&self, home: &Home) -> Result<Vec<PathBuf>>;

    fn installation(&self) -> Result<Option<Installation>>;

    // Editors

    /// The words that start the agent's own program, given those that start it for an editor.
    fn program_behind(&self, adapter: &[OsString]) -> Result<Vec<OsString>>;

    /// As [`Self::prepare_run`], for an editor.
    fn prepare_acp(&self, launch: &mut Launch) -> Result<()>;

    /// Adds to the parameters that open a session. Returns the file in which its hooks will look for its name.
    fn add_to_acp_session(&self, _: &Launch, _params: &mut Value) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    /// Adds the effects of a call that the agent asks the editor about.
    fn assess_acp_call(&self, call: &Value, assessor: &mut Assessor<'_>) -> Result<()> {
        acp_call::assess(call, assessor)
    }

    // MCP servers

    /// The enabled servers that this launch would start, from the agent's files and the launch's flags. Those of
    /// plugins, extensions and an editor are not among them.
    fn mcp_servers(&self, launch: &Launch) -> Result<Vec<McpServer>>;

    /// Has the agent start `words` in place of one of [`Self::mcp_servers`], which keeps its name and other settings.
    /// The launch has to be prepared already, and its servers listed, since a later list may show the new command.
    fn start_server_by(
        &self,
        launch: &mut Launch,
        server: &McpServer,
        words: &[String],
    ) -> Result<()>;
}
