//! Decides whether `run` and `acp` put the agent's own process in a sandbox.

use crate::output::note;
use byleave_agents::confined::Confining;
use byleave_core::Result;
use byleave_core::mode::Mode;
use byleave_core::session::{Options, Session};
use byleave_core::settings::Settings;
use byleave_host::home::user_home;
use byleave_supervisor::tier::Tier;
use std::path::Path;

#[derive(clap::Args)]
pub struct ConfinementFlag {
    /// Run the agent's own process on the host, with its file tools, hooks and MCP servers. Commands stay in the sandbox
    #[arg(long)]
    unconfined: bool,
}

impl ConfinementFlag {
    /// `None` if the agent is to run on the host. `workspace` is empty if there is none yet.
    pub fn choose(
        &self,
        options: &Options,
        workspace: &Path,
        cwd: &Path,
        settings: Settings,
    ) -> Result<Option<Confining>> {
        let mode = options.mode.unwrap_or(settings.mode);
        settings.locks.check_options(options)?;
        if self.unconfined || settings.agent.is_unconfined || mode == Mode::FullAccess {
            return settings.locks.check_unconfined().map(|()| None);
        }
        if Tier::here() == Tier::Plain {
            settings.locks.check_unconfined().map_err(|refusal| {
                refusal.hint(
                    "that needs the write guard; `byleave doctor` says why it does not work here",
                )
            })?;
            note(
                "the agent's own process runs on the host, since its sandbox needs the write guard",
            );
            return Ok(None);
        }
        let session = Session {
            workspace: workspace.into(),
            project: byleave_assess::git::project(workspace).into(),
            started_in: cwd.into(),
            home: user_home()?.into(),
            mode,
            options: options.clone(),
            ..Session::default()
        };
        Ok(Some(Confining { session, settings }))
    }
}
