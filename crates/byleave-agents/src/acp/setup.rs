//! Starts an ACP agent so that its actions reach the gate.

use crate::agent::Agent;
use crate::facts::InEditor;
use crate::launch::{Launch, require_program};
use crate::project::Project;
use crate::{agents, launcher};
use byleave_core::rule::RuleSpec;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Setup {
    /// The launch's id.
    pub id: String,
    /// `None` for an agent that byleave does not know.
    known: Option<(&'static dyn Agent, Launch)>,
    pub(super) command: Command,
    /// The first words of the claim in a wrapper.
    pub(super) claim: Vec<String>,
}

/// By the program's name, or the package that `npx` or `node` is given.
pub fn recognise(words: &[OsString]) -> Option<&'static dyn Agent> {
    let name = |word: &OsString| {
        Some(Path::new(word).file_name()?.to_str()?.split(['@', '.']).next()?.to_owned())
    };
    let is_runner = words
        .first()
        .and_then(name)
        .is_some_and(|program| ["npx", "bunx", "node"].contains(&program.as_str()));
    let word = words
        .iter()
        .skip(is_runner.into())
        .find(|word| !word.as_encoded_bytes().starts_with(b"-"))?;
    let name = name(word)?;
    agents::ALL
        .iter()
        .copied()
        .find(|agent| agent.facts().in_editor.programs.contains(&name.as_str()))
}

impl Setup {
    pub fn new(
        agent: Option<&'static dyn Agent>,
        words: &[OsString],
        cwd: &Path,
        home: &Home,
    ) -> Result<Self> {
        let program = require_program(words.first().map_or(Path::new(""), Path::new))?;
        let mut command = Command::new(&program);
        command.env_remove("INITIAL_AGENT_MODE");
        let claim = crate::wrapper::labelled_prefix(home)?;
        let Some(agent) = agent else {
            command.args(&words[1..]);
            return Ok(Self { id: byleave_host::id::random_id(16)?, known: None, command, claim });
        };
        let launch =
            launcher::for_editor(agent, &[&[program.into()], &words[1..]].concat(), cwd, home)?;
        command.args(launch.arguments.clone().into_words()).envs(launch.env.clone());
        Ok(Self { id: launch.id.clone(), known: Some((agent, launch)), command, claim })
    }

    /// For the user.
    pub fn notes(&self) -> Vec<String> {
        self.known.iter().flat_map(|(_, launch)| launch.notes.clone()).collect()
    }

    /// The agent's own deny and ask rules.
    pub fn rules(&self) -> Vec<RuleSpec> {
        self.known
            .iter()
            .flat_map(|(_, launch)| launch.rules.restricting(&launch.project))
            .collect()
    }

    pub(super) fn agent(&self) -> Option<&'static dyn Agent> {
        self.known.as_ref().map(|(agent, _)| *agent)
    }

    pub(super) fn in_editor(&self) -> Option<&'static InEditor> {
        Some(&self.agent()?.facts().in_editor)
    }

    pub(super) fn name(&self) -> &'static str {
        self.agent().map_or("acp", Agent::name)
    }

    pub(super) fn has_hooks(&self) -> bool {
        self.in_editor().is_some_and(|agent| agent.has_hooks)
    }

    /// A hook reads the agent's rules for its own session. Without one there are only those of the launch.
    pub(super) fn check_rules(&self, cwd: &Path) -> Result<()> {
        let Some(agent) = self.agent() else { return Ok(()) };
        if self.has_hooks() {
            return Ok(());
        }
        let (project, known) = (Project::at(cwd)?, self.rules());
        let is_known = |rule: &RuleSpec| {
            known
                .iter()
                .any(|known| (known.decision, known.shown()) == (rule.decision, rule.shown()))
        };
        match agent.own_rules(&project)?.restricting(&project).iter().find(|rule| !is_known(rule)) {
            Some(rule) => {
                Err(Failure::new(format!("{} was not in force where byleave started", rule.origin))
                    .hint(format!(
                        "restart the agent from the editor, with {} as its directory",
                        cwd.display()
                    )))
            }
            None => Ok(()),
        }
    }

    /// Returns the file in which the session's hooks will look for its name, if the parameters now name one.
    pub(super) fn add_to_session(&self, params: &mut Value) -> Result<Option<PathBuf>> {
        match &self.known {
            Some((agent, launch)) => agent.add_to_acp_session(launch, params),
            None => Ok(None),
        }
    }

    /// Fails if byleave has stopped the agent.
    pub(super) fn check_not_stopped(&self) -> Result<()> {
        self.known.as_ref().map_or(Ok(()), |(_, launch)| launch.check_not_stopped())
    }

    /// The proxy's threads never end, so it is never dropped.
    pub(super) fn clean_up(&self) {
        if let Some((_, launch)) = &self.known {
            launch.clean_up();
        }
    }
}
