//! Starts an agent in a sandbox of its own, and serves the one socket that it has there.

mod alone;
mod couriers;
mod desktop;
mod errands;
mod program_files;
mod servers;
mod tasks;
mod unknown;
mod users_files;

pub use desktop::Keys;
pub use servers::{Asking, Servers};

use crate::agent::Agent;
use crate::launch::{Launch, TRIAL};
use crate::needs::{host_of, pairs};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller;
use byleave_host::terminal::TerminalUse;
use byleave_supervisor::agent::{self as sandbox, Needs, RunningAgent, Start};
use desktop::Desktop;
use errands::Errands;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tasks::Tasks;

/// The session bus leads to every secret in the user's keyring, and can start programs on the host.
const BUS: &str = "DBUS_SESSION_BUS_ADDRESS";

/// What the user has chosen for an agent's sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confining {
    /// As a session of the launch would be. Its workspace is empty if an editor has yet to name one.
    pub session: Session,
    pub settings: Settings,
}

/// An agent that waits in its sandbox to be started. Dropping it ends all that is in there.
pub struct ConfinedLaunch {
    pub agent: RunningAgent,
    errands: Arc<Errands>,
}

/// Does byleave's part where it has been started as one of the programs that a launch has given to its agent.
pub fn run_stand_in(arguments: &[OsString]) -> Option<Result<u8>> {
    desktop::run_stand_in(arguments)
        .or_else(|| servers::run_stand_in(arguments))
        .or_else(|| alone::run_stand_in(arguments))
}

/// `agent` is `None` for a program that byleave does not know. `argv` is what will run in the sandbox.
fn needs_of(
    agent: Option<&dyn Agent>,
    launch: &Launch,
    argv: &[OsString],
    confining: &Confining,
) -> Needs {
    let mut needs = match agent {
        Some(agent) => Needs {
            name: agent.name().into(),
            title: agent.facts().title.into(),
            has_turns: true,
            ..agent.needs(launch)
        },
        None => unknown::needs(Path::new(&argv[0]), &launch.project.home),
    };
    let chosen = &confining.settings.agent;
    needs.variables.extend(chosen.env.iter().cloned());
    needs.granted.extend(chosen.read.iter().map(|path| path.to_path_buf()));
    needs.state.directories.extend(chosen.state.iter().map(|path| path.to_path_buf()));
    program_files::add(&mut needs, launch, argv, confining);
    users_files::add(&mut needs, launch, confining);
    for (name, value) in caller::variables() {
        if needs.takes_variable(&name.to_string()) {
            needs.hosts.extend(host_of(&value.to_string()));
        }
    }
    if !needs.takes_variable(BUS) {
        needs.env.extend(pairs(&[(BUS, "disabled:")]));
    }
    needs.temporary.extend(
        caller::variable("TMPDIR")
            .map(Into::into)
            .filter(|it: &PathBuf| program_files::is_apart(it, confining)),
    );
    needs
}

/// Puts the launch's trials of the agent in a sandbox too, since a plugin's or a hook's code may run in them.
pub(crate) fn confine_trials(
    agent: &dyn Agent,
    launch: &mut Launch,
    confining: &Confining,
) -> Result<()> {
    let mut needs = needs_of(Some(agent), launch, &launch.argv(), confining);
    let is_owned_by_root = |file: &&PathBuf| file.metadata().is_ok_and(|it| it.uid() == 0);
    if let Some(file) = needs
        .must_be_owned_by_root
        .iter()
        .find(is_owned_by_root)
        .filter(|_| !rustix::process::geteuid().is_root())
    {
        let cause = format!(
            "in a sandbox, {} could not tell that {} is your organisation's",
            needs.title,
            file.display()
        );
        return Err(Failure::new(cause)
            .hint("start it with --unconfined, or set `[agent] confine = false` in your policy"));
    }
    needs.home_file = None;
    needs.writable.retain(|(_, source)| !source.starts_with(&launch.directory));
    let mut setup = alone::Setup::for_trial(launch, needs, confining)?;
    let for_questions = [setup.words(launch, "question")?, launch.program.clone()].concat();
    setup.needs.writable.push((launch.directory.join(TRIAL), launch.directory.join(TRIAL)));
    launch.program_to_try = [setup.words(launch, TRIAL)?, launch.program.clone()].concat();
    if !program_files::is_users_own(&launch.program, confining) {
        launch.program_to_ask = for_questions;
        launch.program_to_try_bare = launch.program_to_try.clone();
    }
    Ok(())
}

/// Replaces each argument such as `<(…)`, which names a descriptor that no sandbox has, by a copy of its content.
pub(crate) fn copy_descriptors(launch: &Launch, arguments: &[OsString]) -> Result<Vec<OsString>> {
    let copy = |word: &OsString| {
        let named = word.to_str().and_then(|text| text.split_once("/dev/fd/"));
        match named.filter(|(flag, number)| {
            (flag.is_empty() || flag.ends_with('=')) && number.parse::<u16>().is_ok()
        }) {
            Some((flag, number)) => {
                let content = std::fs::read(format!("/dev/fd/{number}"))
                    .doing(format_args!("read {}", word.display()))?;
                let mut replaced = OsString::from(flag);
                replaced.push(launch.write(&format!("descriptor-{number}"), content)?);
                Ok(replaced)
            }
            None => Ok(word.clone()),
        }
    };
    arguments.iter().map(copy).collect()
}

/// What a user has to know of an agent's sandbox, the first time that they start it there.
pub fn first_notice(agent: &dyn Agent, own: &byleave_host::home::Home) -> Option<String> {
    crate::version::is_first_notice(own, &format!("{}-sandbox", agent.name())).then(|| {
        let (title, typed) = (agent.facts().title, crate::briefing::TYPED_COMMANDS);
        format!("{title} itself runs in a sandbox. To give it another directory, use `byleave run --add-dir`. And {typed}")
    })
}

/// How the agent's process is connected.
pub struct Connection {
    pub argv: Vec<OsString>,
    pub streams: [OwnedFd; 3],
    pub terminal: Option<TerminalUse>,
    /// Whether standard error is out of the user's sight, or part of the agent's screen.
    pub keeps_notes: bool,
    /// Whether neither a hook nor an editor will tell of its turns.
    pub is_one_turn: bool,
}

impl ConfinedLaunch {
    /// The launch has to be registered, and this process must still have one thread.
    pub fn prepare(
        agent: Option<&'static dyn Agent>,
        launch: &Launch,
        confining: &Confining,
        servers: Servers,
        connection: Connection,
    ) -> Result<Self> {
        let mut needs = needs_of(agent, launch, &connection.argv, confining);
        let mut stand_ins = vec!["byleave".to_owned()];
        desktop::offer(&mut needs, &mut stand_ins);
        servers.add_needs(&mut needs);
        let mut running = sandbox::prepare(Start {
            home: launch.hook.home.clone(),
            launch: launch.id.clone(),
            launch_directory: launch.directory.clone(),
            needs,
            session: confining.session.clone(),
            settings: confining.settings.clone(),
            early_scan: launch.early_scan.clone(),
            argv: connection.argv.into_iter().map(Into::into).collect(),
            cwd: launch.project.started_in.clone(),
            variables: launch
                .env
                .iter()
                .map(|(name, value)| (name.clone().into(), value.clone().into()))
                .collect(),
            terminal: connection.terminal,
            keeps_notes: connection.keeps_notes,
            is_one_turn: connection.is_one_turn,
            streams: connection.streams,
            stand_ins,
            has_errands: true,
        })?;
        let sandbox = Arc::clone(&running.sandbox);
        let errands = Arc::new(Errands {
            desktop: Desktop::new(&sandbox),
            servers: servers.into(),
            tasks: Tasks { agent, hook: launch.hook.clone(), sandbox, brokers: Default::default() },
        });
        if let Some(listener) = running.listener.take() {
            errands.serve(listener)?;
        }
        Ok(Self { agent: running, errands })
    }

    /// Stands between the keyboard and `next`, to learn when the user hands the agent something.
    pub fn keys<H>(&self, next: H) -> Keys<H> {
        Keys::new(&self.errands.desktop, next)
    }

    pub(crate) fn servers(&self) -> Arc<Servers> {
        Arc::clone(&self.errands.servers)
    }
}

impl Drop for ConfinedLaunch {
    fn drop(&mut self) {
        self.errands.servers.end();
    }
}
