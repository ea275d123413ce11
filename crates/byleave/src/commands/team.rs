//! `byleave team`, whose commands call a team's server.

mod history;
mod machines;
mod policy;

use crate::flags::Format;
use crate::sign_in::{self, Authorities, SignedIn};
use byleave_assess::policy::read_membership;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::server;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "A token can come in BYLEAVE_TOKEN. Without one, you sign in with a browser."
)]
pub struct Team {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Target {
    /// The server's address [default: the one that this machine has joined]
    #[arg(long, global = true, value_name = "URL", env = "BYLEAVE_URL", hide_env_values = true)]
    server: Option<String>,
    #[command(flatten)]
    authorities: Authorities,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the machines, each with its version, its policy and its last contact
    Machines(Format),
    /// Revoke a machine, so that the server takes nothing more from it
    Revoke { id: String },
    /// Print the published policy
    Policy(Format),
    /// Try a draft policy against the team's history, and show what would change
    Test {
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Sign a policy, and publish it to every machine
    Publish(policy::Publish),
    /// Search everyone's history
    Log(history::Log),
    /// Print everyone's history as JSON lines, for a log collector
    Export(history::Export),
}

impl Target {
    fn sign_in(&self, home: &Home) -> Result<SignedIn> {
        let address = match &self.server {
            Some(url) => server::address(url, self.authorities.ca_cert.as_deref())?,
            None => {
                read_membership(home)?.map(|membership| membership.server).ok_or_else(|| {
                    Failure::new("this machine has joined no server")
                        .hint("name one with --server URL")
                })?
            }
        };
        sign_in::sign_in(&address, sign_in::token_in_environment())
    }
}

impl Team {
    pub fn run(self, home: &Home) -> Result<()> {
        // Each command checks its files first, so that nobody signs in for nothing.
        let sign_in = || self.target.sign_in(home);
        match self.command {
            Command::Machines(format) => machines::list(&sign_in()?.server, format),
            Command::Revoke { id } => machines::revoke(&sign_in()?.server, &id),
            Command::Policy(format) => policy::show(&sign_in()?.server, format),
            Command::Test { file, format } => policy::test(sign_in, &file, format),
            Command::Publish(publish) => publish.run(sign_in),
            Command::Log(log) => log.run(&sign_in()?.server),
            Command::Export(export) => export.run(&sign_in()?.server),
        }
    }
}
