//! `byleave rules import`

use crate::flags::Format;
use crate::output::{self, note, say};
use crate::{local, policy_text};
use byleave_agents::agent::Agent;
use byleave_agents::agents;
use byleave_agents::project::Project;
use byleave_agents::translation::Translation;
use byleave_assess::policy;
use byleave_core::rule::RuleSpec;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Import {
    #[arg(value_parser = agents::parse, help = format!("{} [default: all of them]", agents::names()))]
    agent: Option<&'static dyn Agent>,
    /// The settings file [default: the agent's files for you and for this project]
    #[arg(requires = "agent")]
    file: Option<PathBuf>,
    /// Add the rules to your policy, or the project's if that is where they came from, instead of printing them
    #[arg(long, conflicts_with = "json")]
    write: bool,
    #[command(flatten)]
    format: Format,
}

impl Import {
    pub fn run(self, home: &Home) -> Result<()> {
        let workspace = local::workspace()?;
        let project = Project::at(&workspace)?;
        let mut users = Translation::default();
        let mut projects = Translation::default();
        for source in self.agent.map_or(agents::ALL.to_vec(), |agent| vec![agent]) {
            let mut found = source.rule_files(&project);
            found.retain(|file| file.exists());
            for file in self.file.clone().map_or(found, |file| vec![file]) {
                let real = file.canonicalize().map_err(|error| {
                    Failure::new(format!("cannot read {}: {error}", file.display()))
                })?;
                let is_projects = file.starts_with(&workspace) || real.starts_with(&workspace);
                let translation = if is_projects { &mut projects } else { &mut users };
                source.translate_file(&file, &project, translation)?;
            }
        }
        let all = Translation {
            rules: [&users.rules[..], &projects.rules].concat(),
            skipped: [users.skipped, projects.skipped].concat(),
            ..Translation::default()
        };
        if self.format.json {
            return output::json(&all);
        }
        if self.write {
            append(&home.policy(), &users.rules, &workspace)?;
            append(&policy::project_file(&workspace), &projects.rules, &workspace)?;
        } else {
            for rule in &all.rules {
                say(policy_text::rule(rule, &rule.origin));
            }
        }
        for skipped in &all.skipped {
            say(format!(
                "# Not carried over: {}",
                byleave_core::text::escape(&format!(
                    "`{}` in {}: {}",
                    skipped.rule, skipped.origin, skipped.why
                ))
            ));
        }
        if !self.write {
            note(format!(
                "translated {} rules and left out {}; --write adds them to the policy",
                all.rules.len(),
                all.skipped.len()
            ));
        }
        Ok(())
    }
}

/// Leaves out the rules that the file has already.
fn append(file: &Path, rules: &[RuleSpec], workspace: &Path) -> Result<()> {
    let mut present: Vec<_> = local::parse(policy::read(file)?.as_deref(), file, workspace)?
        .rules
        .iter()
        .map(|rule| (rule.spec.decision, rule.spec.shown()))
        .collect();
    let mut added = Vec::new();
    for rule in rules {
        if !present.contains(&(rule.decision, rule.shown())) {
            present.push((rule.decision, rule.shown()));
            added.push(policy_text::rule(rule, &rule.origin));
        }
    }
    if !added.is_empty() {
        policy_text::append(file, &added.join("\n"), workspace)?;
    }
    if !rules.is_empty() {
        say(format!("Added {} rules to {}.", added.len(), file.display()));
    }
    Ok(())
}
