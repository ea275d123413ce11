//! Finds the user's agents, and the rules of theirs that are worth having in the policy.

use super::{Proposal, is_on_path};
use byleave_agents::agents;
use byleave_agents::project::Project;
use byleave_agents::translation::Translation;
use byleave_core::rule::{RuleSpec, Subject, Verdict};
use byleave_core::scope::wide_patterns;
use byleave_core::text::counted;
use byleave_core::{Context, Result};

/// Returns the name of the first agent that is installed.
pub(super) fn survey(proposal: &mut Proposal) -> Result<Option<&'static str>> {
    let installed = Vec::from_iter(agents::ALL.iter().filter(|agent| is_on_path(agent.name())));
    let names = Vec::from_iter(installed.iter().map(|agent| agent.name().to_owned()));
    proposal.report("Agents", &names, &format!("none on PATH, of {}", agents::names()));
    // A project's settings come with its repository, so only the user's own are read.
    let nowhere = tempfile::tempdir().doing("make an empty directory")?;
    let project = Project::at(nowhere.path())?;
    let mut found = Vec::new();
    for agent in agents::ALL {
        let Translation { rules, skipped, .. } = match agent.own_rules(&project) {
            Ok(translation) => translation,
            Err(failure) => {
                found.push(format!("{}'s cannot be read ({})", agent.name(), failure.cause));
                continue;
            }
        };
        let all = rules.len() + skipped.len();
        let kept =
            Vec::from_iter(rules.into_iter().filter(|rule| is_worth_keeping(rule, proposal)));
        if all > 0 {
            found.push(format!("{} of {} from {}", kept.len(), counted(all, "rule"), agent.name()));
        }
        let comment = format!(
            "From your settings for {}. Here they hold for every agent.",
            agent.facts().title
        );
        let before = proposal.paragraphs.len();
        for rule in merged(kept) {
            let is_first = proposal.paragraphs.len() == before;
            proposal.propose(rule, if is_first { &comment } else { "" });
        }
    }
    if !found.is_empty() {
        found.push("`byleave rules import` lists them all".into());
    }
    proposal.report("Their rules", &found, "none");
    Ok(installed.first().map(|agent| agent.name()))
}

/// In the sandbox, commands and the project's files need no allow rule.
fn is_worth_keeping(rule: &RuleSpec, proposal: &Proposal) -> bool {
    let is_narrow =
        wide_patterns(std::slice::from_ref(rule), &proposal.here, &proposal.user_home).is_empty();
    rule.decision != Verdict::Allow
        || (matches!(rule.subject, Subject::Domain | Subject::Tool) && is_narrow)
}

/// One rule for all that differ only in their patterns.
fn merged(rules: Vec<RuleSpec>) -> Vec<RuleSpec> {
    let rest =
        |rule: &RuleSpec| RuleSpec { patterns: Vec::new(), origin: String::new(), ..rule.clone() };
    let mut merged: Vec<RuleSpec> = Vec::new();
    for rule in rules {
        match merged.iter_mut().find(|other| rest(other) == rest(&rule)) {
            Some(other) => other.patterns.extend(rule.patterns),
            None => merged.push(rule),
        }
    }
    merged
}
