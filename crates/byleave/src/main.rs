//! The `byleave` program. Each command has a file in `commands`.
#![forbid(unsafe_code)]

mod cli;
mod commands;
mod confining;
mod database;
mod flags;
mod local;
mod output;
mod policy_text;
mod sign_in;

use byleave_agents::hook_event::Agents;
use byleave_agents::{agents, hook};
use byleave_core::{FAILED, Failure, REFUSED};
use clap::Parser;
use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // Agents run stand-ins and hooks on every tool call, so those skip the parser of the whole command line.
    let stand_in = agents::ALL.iter().find_map(|agent| agent.run_stand_in(&arguments));
    let stand_in = stand_in.or_else(|| byleave_git::helper::run(&arguments));
    let stand_in = stand_in.or_else(|| byleave_agents::confined::run_stand_in(&arguments));
    let status = stand_in.unwrap_or_else(|| match arguments.as_slice() {
        [_, verb, agent, ..] if verb == "hook" && agent != "-h" && agent != "--help" => {
            Ok(hook::main(&arguments[2..]))
        }
        [_, supervise, socket] if supervise == "supervise" => {
            byleave_sandbox::use_built_in_name_services();
            byleave_supervisor::daemon::start(socket.as_ref(), &Agents).map(|()| 0)
        }
        _ => std::panic::catch_unwind(|| cli::run(cli::Cli::parse_from(&arguments)))
            .unwrap_or_else(|panic| {
                // The panic's own message may have gone with the dock's screen.
                let cause = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Err(Failure::new(format!("byleave crashed: {}", cause.unwrap_or("no cause given"))))
            }),
    });
    ExitCode::from(status.unwrap_or_else(|failure| {
        output::note(&failure);
        failure.exit_status()
    }))
}
