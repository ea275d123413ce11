//! `byleave forward`

use crate::job::{self, loopback::Roll};
use crate::local;
use crate::output::{note, say};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::Reach;
use std::net::{Ipv4Addr, TcpListener};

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
}

impl Forward {
    /// Runs until it is interrupted.
    pub fn run(self, home: &Home) -> Result<()> {
        let workspace =
            if self.session.is_some() { Default::default() } else { local::workspace()? };
        let session = Client::start(home)?
            .call(&Reach { session: self.session, workspace: workspace.into() })?
            .id;
        let port = self.to.unwrap_or(self.port);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            Failure::new(format!("cannot listen on port {port}: {error}"))
                .hint("choose another with --to")
        })?;
        say(format!(
            "http://{} leads to port {} of session {session}. Ctrl+C stops this.",
            listener.local_addr().doing("listen")?,
            self.port
        ));
        loop {
            let (client, _) = listener.accept().doing("accept a connection")?;
            // Looked up each time, so that the server can be restarted.
            let network = Roll::lock(home, &session)?.network.take();
            match network {
                Some(network) => network.forward(client, self.port).map_err(job::explain)?,
                None => note("a connection came, but no command of the session is running"),
            }
        }
    }
}
