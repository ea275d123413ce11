//! What a supervisor needs from the code that knows the agents' formats.

use crate::brokers::BrokerConnections;
use crate::gate::Waiter;
use byleave_core::Result;
use byleave_core::text::OsText;
use byleave_host::home::Home;
use byleave_protocol::supervisor::News;
use std::path::PathBuf;

/// What an agent's own shell does before each command.
pub struct ShellSetup {
    pub script: String,
    /// The files that the script needs.
    pub files: Vec<PathBuf>,
}

/// One run of a hook.
pub struct HookCall<'a> {
    /// Those after `byleave hook`.
    pub arguments: &'a [OsText],
    pub input: &'a [u8],
    pub home: &'a Home,
    pub brokers: &'a BrokerConnections,
    pub waiter: &'a mut Waiter<'a>,
}

#[derive(Default)]
pub struct HookAnswer {
    /// What the hook has to print.
    pub text: Option<String>,
    /// For a confined agent's launch.
    pub news: Option<News>,
}

/// Each is called on a thread that acts for the hook or the claim; see `byleave_host::caller`.
pub trait Adapters: Sync {
    fn answer_hook(&self, call: HookCall<'_>) -> Result<HookAnswer>;
    fn shell_setup(&self, agent: &str) -> Option<ShellSetup>;
}
