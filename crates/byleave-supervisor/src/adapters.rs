//! What a supervisor needs from the code that knows the agents' formats.

use crate::brokers::BrokerConnections;
use crate::gate::Waiter;
use byleave_core::Result;
use byleave_core::text::OsText;
use byleave_host::home::Home;
use std::path::PathBuf;

/// For a thread that assesses actions: as much as a main thread has, which the limits on a shell line's nesting count on.
pub const STACK_SIZE: usize = 8 << 20;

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

/// Each is called on a thread that acts for the hook or the claim; see `byleave_host::caller`.
pub trait Adapters: Sync {
    /// Returns what the hook has to print.
    fn answer_hook(&self, call: HookCall<'_>) -> Result<Option<String>>;
    fn shell_setup(&self, agent: &str) -> Option<ShellSetup>;
}
