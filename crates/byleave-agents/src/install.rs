//! Installs lasting hooks, and checks that they will run.

use crate::agent::Agent;
use crate::hook_command::Hook;
use crate::launch::find_program;
use crate::{launcher, version};
use byleave_core::Result;
use std::path::Path;

/// Fails if the agent would not run the installed hooks. Returns what else the user should know.
pub fn check(agent: &dyn Agent, hook: &Hook) -> Result<Vec<String>> {
    let Some(program) = find_program(Path::new(agent.name())) else {
        let name = agent.name();
        return Ok(vec![format!(
            "`{name}` is not on PATH, so nothing has shown that it will run these hooks; run this again once it is"
        )]);
    };
    let launch = launcher::try_hooks(agent, &program, &hook.home)?;
    agent.check_installed(&launch)?;
    let mut notes =
        if hook.relay { Vec::new() } else { agent.own_rules(&launch.project)?.lost_restrictions() };
    notes.extend(version::new_notice(agent.facts(), launch.version(), &hook.home));
    Ok(notes)
}
