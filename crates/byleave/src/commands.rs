//! One module for each command, or for a few that belong together.

pub mod answer;
pub mod broker;
pub mod check;
pub mod claim;
pub mod demo;
mod describe;
mod doctor;
pub mod exec;
pub mod forward;
pub mod install;
pub mod jobs;
pub mod lists;
pub mod mode;
pub mod protocols;
pub mod rules;
pub mod run;
pub mod show;
pub mod submit;
pub mod undo;
pub mod users;
pub mod web;

use crate::cli::{Cli, Command};
use byleave_core::Result;

/// Returns the exit status.
pub fn run(cli: Cli) -> Result<u8> {
    byleave_sandbox::use_built_in_name_services();
    let home = cli.home()?;
    // The tour leaves the user's own home as it is.
    let is_demo = matches!(cli.command, Some(Command::Demo(_)));
    cli.database
        .iter()
        .filter(|given| !given.is_empty() && !is_demo)
        .try_for_each(|given| crate::database::choose(&home, given))?;
    let done = match cli.command {
        Some(Command::Submit(submit)) => return submit.run(&home),
        Some(Command::Jobs(jobs)) => return jobs.run(&home),
        Some(Command::Worker { probe: false }) => {
            return crate::job::worker::work(&home).map(|worked| (!worked).into());
        }
        Some(Command::Worker { probe: true }) => doctor::try_sandbox(),
        Some(Command::Web(web)) => web.run(home),
        Some(Command::Serve(serve)) => serve.run(home),
        Some(Command::Users(users)) => users.run(&home),
        Some(Command::Tokens(tokens)) => tokens.run(&home),
        Some(Command::Run(run)) => return run.run(home),
        Some(Command::Exec(exec)) => return exec.run(home),
        Some(Command::Claim(claim)) => return claim.run(&home),
        Some(Command::Hook { agent }) => {
            return Ok(byleave_agents::hook::main(
                &[
                    vec![agent.name().into()],
                    home.arguments().iter().map(|word| word.as_os_str().into()).collect(),
                ]
                .concat(),
            ));
        }
        Some(Command::Demo(demo)) => return demo.run(),
        Some(Command::Describe { directory }) => describe::run(&directory),
        Some(Command::Doctor) => return Ok(doctor::run(&home)),
        None if crate::output::can_draw() => byleave_dock::inbox(home),
        None => lists::Pending::default().run(&home),
        Some(Command::Acp(acp)) => acp.run(home),
        Some(Command::Mcp(mcp)) => mcp.run(home),
        Some(Command::Pending(pending)) => pending.run(&home),
        Some(Command::Show(show)) => show.run(&home),
        Some(Command::Allow(allow)) => allow.run(&home),
        Some(Command::Reject(reject)) => reject.run(&home),
        Some(Command::Sessions(format)) => lists::sessions(&home, format),
        Some(Command::Mode(mode)) => mode.run(&home),
        Some(Command::Check(check)) => check.run(&home),
        Some(Command::Rules(rules)) => rules.run(&home),
        Some(Command::Cancel { job }) => jobs::cancel(&home, job),
        Some(Command::Diff(diff)) => diff.run(&home),
        Some(Command::Undo(undo)) => undo.run(&home),
        Some(Command::Forward(forward)) => forward.run(&home),
        Some(Command::Log(log)) => log.run(&home),
        Some(Command::Install(install)) => install.run(home),
        Some(Command::Uninstall { agent }) => install::uninstall(&home, agent),
        Some(Command::Broker(broker)) => broker.run(home),
    };
    done.map(|()| 0)
}
