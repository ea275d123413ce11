//! `byleave broker`

use crate::flags::Format;
use crate::output::{self, say};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::Status;
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Broker {
    /// Say whether it is running, without starting it
    Status(Format),
    /// Stop it. Waiting requests end; sessions, rules and running commands stay
    Stop,
    #[command(hide = true)]
    Serve,
}

impl Broker {
    pub fn run(self, home: Home) -> Result<()> {
        match (self, Client::connect(&home)?) {
            (Self::Status(format), client) => {
                match (client.map(|client| client.call(&Status {})).transpose()?, format.json) {
                    (Some(status), true) => output::json(
                        &json!({ "running": true, "pid": status.pid, "version": status.version }),
                    )?,
                    (None, true) => {
                        output::json(&json!({ "running": false, "pid": null, "version": null }))?
                    }
                    (Some(status), false) => say(format!(
                        "The broker is running: pid {}, version {}, state in {}.",
                        status.pid,
                        status.version,
                        home.state.display()
                    )),
                    (None, false) => say("The broker is not running. It starts when it is needed."),
                }
            }
            (Self::Stop, Some(client)) => {
                client.stop_broker()?;
                say("The broker has stopped.");
            }
            (Self::Stop, None) => say("The broker is not running."),
            (Self::Serve, Some(_)) => return Err(Failure::new("a broker is running already")),
            (Self::Serve, None) => byleave_sandbox::daemonize(|| {
                // The client that started this reads the failure.
                byleave_broker::serve(home).unwrap_or_else(|failure| eprint!("{}", json!(failure)));
                crate::FAILED.into()
            })
            .doing("start the broker")?,
        }
        Ok(())
    }
}
