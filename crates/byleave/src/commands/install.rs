//! `byleave install` and `byleave uninstall`

use crate::output::{note, say};
use byleave_agents::agent::Agent;
use byleave_agents::hook_command::Hook;
use byleave_agents::{agents, install};
use byleave_core::Result;
use byleave_host::home::Home;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Install {
    #[arg(value_parser = agents::parse, help = agents::names())]
    agent: &'static dyn Agent,
    /// Only bring the agent's own questions to the inbox; gate and confine nothing
    #[arg(long)]
    relay: bool,
}

fn report(changed: &[PathBuf], otherwise: &str) {
    for file in changed {
        say(format!("{} {}", if file.exists() { "Changed" } else { "Removed" }, file.display()));
    }
    if changed.is_empty() {
        say(otherwise);
    }
}

impl Install {
    pub fn run(self, home: Home) -> Result<()> {
        let hook = Hook { relay: self.relay, ..Hook::new(self.agent.name(), home) };
        report(&self.agent.install(&hook)?, "The hooks are installed already.");
        for warning in &install::check(self.agent, &hook)? {
            note(warning);
        }
        Ok(())
    }
}

pub fn uninstall(home: &Home, agent: &dyn Agent) -> Result<()> {
    agent.uninstall(home).map(|changed| report(&changed, "Nothing of byleave's is installed."))
}
