//! Prepares an agent's launch, for a terminal, for an editor or only to try it.

use crate::agent::Agent;
use crate::arguments::Arguments;
use crate::launch::{Launch, require_program};
use crate::project::Project;
use crate::version;
use byleave_core::Result;
use byleave_host::home::Home;
use std::ffi::OsString;
use std::path::Path;

fn prepare(
    agent: &dyn Agent,
    mut launch: Launch,
    arguments: &[OsString],
    add_hooks: impl FnOnce(&mut Launch) -> Result<()>,
) -> Result<Launch> {
    launch.arguments = Arguments::new(arguments.to_vec());
    let mut rules = agent.own_rules(&launch.project)?;
    launch.learn_version_during(add_hooks)?;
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

/// For `run`. It fails unless the agent has shown that it loads hooks.
pub fn for_terminal(
    agent: &dyn Agent,
    program: &Path,
    arguments: &[OsString],
    cwd: &Path,
    own: &Home,
) -> Result<Launch> {
    let program = vec![require_program(program)?.into()];
    let launch = Launch::new(agent.name(), program, Project::at(cwd)?, own)?;
    prepare(agent, launch, arguments, |launch| agent.prepare_run(launch))
}

/// For `acp`. `adapter` is the whole command, and the launch's arguments are all but its first word.
pub(crate) fn for_editor(
    agent: &dyn Agent,
    adapter: &[OsString],
    cwd: &Path,
    own: &Home,
) -> Result<Launch> {
    let launch = Launch::new(agent.name(), agent.program_behind(adapter)?, Project::at(cwd)?, own)?;
    prepare(agent, launch, &adapter[1..], |launch| agent.prepare_acp(launch))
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
