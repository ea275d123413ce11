//! `byleave forward`

use crate::local;
use crate::output::say;
use byleave_core::Result;
use byleave_core::session::Session;
use byleave_core::settings::TRAY_PORT;
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::Reach;
use byleave_protocol::supervisor::{self, Address, Task, Update};

#[derive(clap::Args)]
pub struct Forward {
    /// The port on which a server listens in the sandbox
    port: u16,
    /// The port on this machine's loopback; 0 picks a free one [default: the same]
    #[arg(long, value_name = "PORT")]
    to: Option<u16>,
    /// The session's id or name [default: the one that last started a running command in this workspace]
    #[arg(long)]
    session: Option<String>,
    /// Return at once, and keep the port open until the session ends
    #[arg(long)]
    keep: bool,
    /// Close a port that was opened
    #[arg(long, conflicts_with_all = ["keep", "to"])]
    close: bool,
}

impl Forward {
    pub fn run(self, home: &Home) -> Result<()> {
        let workspace =
            if self.session.is_some() { Default::default() } else { local::workspace()? };
        let reach = Reach { session: self.session.clone(), workspace: workspace.into() };
        let session = Client::start(home)?.call(&reach)?;
        if self.close {
            supervisor::close_port(home, &session, self.port)?;
            say(format!("Port {} of session {} is closed.", self.port, session.id));
            return Ok(());
        }
        if self.keep {
            let opened = supervisor::open_port(home, &session, self.port, self.to)?;
            self.announce(&session, opened, "It stays open until the session ends.");
            return Ok(());
        }
        self.until_interrupted(home, &session)
    }

    fn announce(&self, session: &Session, opened: u16, how_long: &str) {
        let (port, session) = (self.port, &session.id);
        say(format!(
            "http://127.0.0.1:{opened} leads to port {port} of session {session}. {how_long}"
        ));
    }

    fn until_interrupted(&self, home: &Home, session: &Session) -> Result<()> {
        // A script may count on the number, so only the tray's own gets a stand-in here.
        let to = self.to.or((self.port != TRAY_PORT).then_some(self.port));
        let task = Task::ForwardPort { port: self.port, to };
        let (channel, (Update::PortOpened(opened), _)) =
            Address::of(home, session).assign(home, &task, &[])?
        else {
            return Err(supervisor::unexpected());
        };
        self.announce(session, opened, "Ctrl+C stops this.");
        supervisor::receive(&channel)?;
        say("The port was closed, or the session has ended.");
        Ok(())
    }
}
