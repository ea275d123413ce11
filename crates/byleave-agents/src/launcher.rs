//! Prepares an agent's launch, for a terminal, for an editor or only to try it.

use crate::agent::Agent;
use crate::arguments::Arguments;
use crate::confined::{self, Confining};
use crate::launch::{Launch, require_program};
use crate::project::Project;
use crate::version;
use byleave_core::Result;
use byleave_host::home::Home;
use byleave_supervisor::agent::EarlyScan;
use std::ffi::OsString;
use std::path::Path;

fn prepare(
    agent: &dyn Agent,
    mut launch: Launch,
    arguments: &[OsString],
    confining: Option<&Confining>,
    add_hooks: impl FnOnce(&mut Launch) -> Result<()>,
) -> Result<Launch> {
    let mut rules = agent.own_rules(&launch.project)?;
    take_arguments(&mut launch, arguments, confining)?;
    let mut scanning = None;
    if let Some(mut confining) = confining.cloned() {
        confining.session.options.rules = rules.restricting(&launch.project);
        confined::confine_trials(agent, &mut launch, &confining)?;
        scanning = Some(std::thread::spawn(move || {
            EarlyScan::of(&confining.session, &confining.settings)
        }));
    }
    launch.learn_version_during(add_hooks)?;
    launch.early_scan = scanning.and_then(|scanning| scanning.join().ok()?);
    launch.keep_given_rules()?;
    rules.extend(std::mem::take(&mut launch.rules));
    if rules.sandbox_in_force().is_some() {
        let title = agent.facts().title;
        launch.notes.push(format!(
            "commands run in byleave's sandbox instead of {title}'s own, with your denials from that one"
        ));
    }
    launch.notes.extend(rules.lost_restrictions());
    launch.rules = rules;
    launch.notes.extend(version::new_notice(agent.facts(), launch.version(), &launch.hook.home));
    Ok(launch)
}

fn take_arguments(
    launch: &mut Launch,
    arguments: &[OsString],
    confining: Option<&Confining>,
) -> Result<()> {
    launch.arguments = Arguments::new(match confining {
        Some(_) => confined::copy_descriptors(launch, arguments)?,
        None => arguments.to_vec(),
    });
    Ok(())
}

/// What a launch is asked to start.
pub struct Order<'a> {
    /// `None` for a program that byleave does not know, which gets no hooks.
    pub agent: Option<&'static dyn Agent>,
    /// The program and its arguments.
    pub words: &'a [OsString],
    pub cwd: &'a Path,
    pub own: &'a Home,
    /// `None` if the agent's own process is to run on the host.
    pub confining: Option<&'a Confining>,
}

impl Order<'_> {
    /// The words, with the program's whole path.
    pub(crate) fn found(&self) -> Result<Vec<OsString>> {
        let program = require_program(self.words.first().map_or(Path::new(""), Path::new))?;
        Ok([&[program.into()], &self.words[1..]].concat())
    }

    fn for_unknown(&self, name: &'static str) -> Result<Launch> {
        let words = self.found()?;
        let mut launch = Launch::new(name, words[..1].into(), Project::at(self.cwd)?, self.own)?;
        take_arguments(&mut launch, &words[1..], self.confining)?;
        launch.keep_given_rules().map(|()| launch)
    }
}

/// Where an agent will work that is started with these words.
pub fn working_directory(
    agent: Option<&dyn Agent>,
    words: &[OsString],
    cwd: &Path,
) -> std::path::PathBuf {
    let chosen =
        agent.and_then(|agent| agent.chosen_directory(Arguments::new(words[1..].to_vec())));
    byleave_host::path::resolve(&cwd.join(chosen.unwrap_or_default()))
}

/// For `run`. It fails unless a known agent has shown that it loads hooks.
pub fn for_terminal(order: &Order<'_>) -> Result<Launch> {
    let Some(agent) = order.agent else { return order.for_unknown("run") };
    let words = order.found()?;
    let launch = Launch::new(agent.name(), words[..1].into(), Project::at(order.cwd)?, order.own)?;
    prepare(agent, launch, &words[1..], order.confining, |launch| agent.prepare_run(launch))
}

/// For `acp`, where the words may be an adapter's. The launch's arguments are all but the first.
pub(crate) fn for_editor(order: &Order<'_>) -> Result<Launch> {
    let Some(agent) = order.agent else { return order.for_unknown("acp") };
    let words = order.found()?;
    let launch = Launch::new(
        agent.name(),
        agent.program_behind(&words)?,
        Project::at(order.cwd)?,
        order.own,
    )?;
    prepare(agent, launch, &words[1..], order.confining, |launch| agent.prepare_acp(launch))
}

/// Has the agent show that it loads hooks, wherever it is started. Returns the launch that was used for that.
pub fn try_hooks(agent: &dyn Agent, program: &Path, own: &Home) -> Result<Launch> {
    let mut launch =
        Launch::new(agent.name(), vec![program.into()], Project::at(&own.state)?, own)?;
    // The user may not trust the current directory, whose settings the agent would load.
    let empty = launch.directory.join("project");
    byleave_host::home::make_private(&empty)?;
    launch.project.started_in = empty.clone();
    launch.project.workspace = empty;
    launch.learn_version_during(|launch| agent.prove_hooks_load(launch))?;
    Ok(launch)
}
