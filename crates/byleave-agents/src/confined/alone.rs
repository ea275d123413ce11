//! A process of byleave's that holds one more sandbox for a launch: for a trial of the agent, or for an MCP server.

use super::Confining;
use crate::launch::Launch;
use byleave_core::text::OsText;
use byleave_core::{Context, Result};
use byleave_host::caller::Variables;
use byleave_host::home::{Home, make_private, own_program};
use byleave_host::os::{child, program, signals};
use byleave_host::programs::HostPrograms;
use byleave_host::relay::{self, Attachment};
use byleave_supervisor::agent::{self as sandbox, Needs, PRIVATE, Start};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const CONFINE: &str = "confine-for-launch";
const ON_HOST: &str = "start-for-launch";
/// Holds the variables for the program, as JSON. They must not take effect in this process, which is on the host.
pub const VARIABLES: &str = "BYLEAVE_VARIABLES";

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub home: Home,
    pub launch: String,
    /// Whether the launch is one that the broker knows, so that the program can ask, and undo counts its changes.
    pub can_ask: bool,
    pub directory: OsText,
    pub needs: Needs,
    pub confining: Confining,
}

impl Setup {
    pub fn for_trial(launch: &Launch, needs: Needs, confining: &Confining) -> Result<Self> {
        let (home, directory) = (launch.hook.home.clone(), launch.directory.clone().into());
        Ok(Self {
            home,
            launch: byleave_host::id::random_id(16)?,
            can_ask: false,
            directory,
            needs,
            confining: confining.clone(),
        })
    }

    /// The words that run a program in such a sandbox, which follows them. `name` tells it from the launch's others.
    pub fn words(&self, launch: &Launch, name: &str) -> Result<Vec<OsString>> {
        make_private(&launch.directory.join(PRIVATE))?;
        let text = serde_json::to_vec(self).doing("describe a sandbox")?;
        Ok(vec![
            own_program()?.into(),
            CONFINE.into(),
            launch.write(&format!("{PRIVATE}/{name}.json"), text)?.into(),
        ])
    }
}

/// Starts a program of the user's from one of a launch's threads, which hold signals back that the program must get.
pub fn on_host(programs: &HostPrograms, words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = programs.command(program::OWN);
    command.arg(ON_HOST).args(words).process_group(0);
    command
}

pub fn run_stand_in(arguments: &[OsString]) -> Option<Result<u8>> {
    match arguments {
        [_, verb, setup, argv @ ..] if verb == CONFINE && !argv.is_empty() => {
            Some(confine(Path::new(setup), argv))
        }
        [_, verb, program, rest @ ..] if verb == ON_HOST => {
            signals::take_back(relay::FORWARDED);
            Some(
                Err(Command::new(program).args(rest).exec())
                    .doing(format_args!("start {}", program.display())),
            )
        }
        _ => None,
    }
}

fn confine(file: &Path, argv: &[OsString]) -> Result<u8> {
    signals::take_back(relay::FORWARDED);
    sandbox::use_built_in_name_services();
    child::end_with_parent().doing("follow the launch")?;
    let doing = "read the description of a sandbox";
    let setup: Setup = serde_json::from_slice(&std::fs::read(file).doing(doing)?).doing(doing)?;
    let mut variables: Variables =
        serde_json::from_str(&std::env::var(VARIABLES).unwrap_or("[]".into())).doing(doing)?;
    variables.push((VARIABLES.into(), "".into()));
    let cwd: PathBuf = std::env::current_dir().doing("find the current directory")?;
    let mut running = sandbox::prepare(Start {
        home: setup.home,
        launch: setup.launch,
        launch_directory: setup.directory.to_path_buf(),
        needs: setup.needs,
        session: setup.confining.session,
        settings: setup.confining.settings,
        early_scan: None,
        argv: argv.iter().cloned().map(Into::into).collect(),
        cwd,
        variables,
        terminal: None,
        keeps_notes: false,
        is_one_turn: setup.can_ask,
        streams: byleave_supervisor::asker::copies_of_streams()?,
        stand_ins: Vec::new(),
        has_errands: false,
    })?;
    Ok(relay::run(&mut running, Attachment::Detached, &mut ()).doing("follow the program")?.status)
}
