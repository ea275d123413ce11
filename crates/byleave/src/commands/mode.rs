//! `byleave mode`

use crate::output::say;
use byleave_core::Result;
use byleave_core::mode::Mode;
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

#[derive(clap::Args)]
pub struct SetMode {
    /// The session's id or name
    session: String,
    /// ask-always, read-only, ask, sandbox or full-access
    mode: Mode,
    /// Accept the warning of full-access
    #[arg(long)]
    yes: bool,
}

impl SetMode {
    pub fn run(self, home: &Home) -> Result<()> {
        let warned = self.mode == Mode::FullAccess && crate::flags::accepts_full_access(self.yes)?;
        let session = Client::start(home)?.call(&call::SetMode {
            session: self.session,
            mode: self.mode,
            warned,
        })?;
        say(format!(
            "Session {} is in {} mode: {}.",
            session.id,
            session.mode,
            session.mode.description().to_lowercase()
        ));
        Ok(())
    }
}
