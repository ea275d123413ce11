//! `byleave install` and `byleave uninstall`

use crate::output::{note, say};
use byleave_agents::hook::Hook;
use byleave_agents::{Agent, install};
use byleave_assess::home::Home;
use byleave_core::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Install {
    /// claude, codex, opencode or gemini
    agent: Agent,
    /// Only bring the agent's own questions to the inbox; gate and confine nothing
    #[arg(long)]
    relay: bool,
}

fn report(changed: &[PathBuf], otherwise: &str) {
    changed.iter().for_each(|file| {
        say(format!("{} {}", if file.exists() { "Changed" } else { "Removed" }, file.display()))
    });
    if changed.is_empty() {
        say(otherwise);
    }
}

impl Install {
    pub fn run(self, home: Home) -> Result<()> {
        let installed = install::install(&Hook {
            agent: self.agent,
            home,
            launch: None,
            relay: self.relay,
            name_file: None,
        })?;
        report(&installed.changed, "The hooks are installed already.");
        installed.warning.iter().for_each(note);
        Ok(())
    }
}

pub fn uninstall(home: &Home, agent: Agent) -> Result<()> {
    install::uninstall(agent, home)
        .map(|changed| report(&changed, "Nothing of byleave's is installed."))
}
