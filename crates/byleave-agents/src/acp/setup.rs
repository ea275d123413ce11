//! Starts an ACP agent so that its actions reach the gate.

use crate::agent::Agent;
use crate::facts::InEditor;
use crate::launch::Launch;
use crate::launcher::Order;
use crate::project::Project;
use crate::{agents, launcher};
use byleave_core::rule::RuleSpec;
use byleave_core::{Failure, Result};
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Setup {
    /// `None` for an agent that byleave does not know.
    agent: Option<&'static dyn Agent>,
    pub launch: Launch,
    /// The first word of the command, which is an adapter's for some agents.
    program: OsString,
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
    pub fn new(order: &Order<'_>) -> Result<Self> {
        let (program, claim) =
            (order.found()?.remove(0), crate::wrapper::labelled_prefix(order.own)?);
        Ok(Self { agent: order.agent, launch: launcher::for_editor(order)?, program, claim })
    }

    pub(super) fn argv(&self) -> Vec<OsString> {
        [self.program.clone()]
            .into_iter()
            .chain(self.launch.arguments.clone().into_words())
            .collect()
    }

    /// The agent's own deny and ask rules.
    pub fn rules(&self) -> Vec<RuleSpec> {
        self.launch.rules.restricting(&self.launch.project)
    }

    pub(super) fn agent(&self) -> Option<&'static dyn Agent> {
        self.agent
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
        self.agent.map_or(Ok(None), |agent| agent.add_to_acp_session(&self.launch, params))
    }
}
