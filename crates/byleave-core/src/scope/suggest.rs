//! The rules that would have saved the most of a project's prompts.

use super::offer;
use crate::action::Target;
use crate::decide::{Situation, decide};
use crate::effect::{Effect, Place};
use crate::history::Basis;
use crate::id::SessionId;
use crate::rule::{Match, Rule, RuleSpec, Verdict};
use crate::session::Provenance;
use crate::text::digest;
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_SUGGESTIONS: usize = 20;
/// Only the scopes that were offered most often are weighed against each other.
const MAX_CANDIDATES: usize = 200;

/// A request that a person has answered.
pub struct Answered {
    pub basis: Basis,
    pub session: SessionId,
    pub summary: String,
    pub is_allowed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suggestion {
    /// Stands for exactly these rules in this project.
    pub id: String,
    /// No other suggestion has any of them.
    pub rules: Vec<RuleSpec>,
    /// Beyond those that the suggestions before it save.
    pub prompts_saved: usize,
    /// The last action that it would have allowed.
    pub example: String,
    /// That action's, under which the rules are saved.
    pub session: SessionId,
}

/// A request that the rules in force would still raise.
struct Prompt<'a> {
    answered: &'a Answered,
    /// The effects that ask.
    asking: Vec<Effect>,
}

impl<'a> Prompt<'a> {
    /// `None` if it is allowed by now, or if no allow rule could change its verdict.
    fn of(answered: &'a Answered, in_force: &[&Rule]) -> Option<Self> {
        let effects = &answered.basis.effects;
        let decision = decide(effects, answered.basis.situation(), in_force);
        let is_by_mode = decision.verdict == Verdict::Ask && decision.rules().is_empty();
        let asking = decision.deciding().map(|(index, _)| effects[index].clone()).collect();
        is_by_mode.then_some(Self { answered, asking })
    }

    fn is_touched_by(&self, rules: &[Rule]) -> bool {
        let workspace = &self.answered.basis.workspace;
        let covers =
            |effect| rules.iter().any(|rule| rule.matches(effect, workspace) == Match::Yes);
        self.asking.iter().any(covers)
    }

    fn is_saved_by(&self, rules: &[&Rule]) -> bool {
        decide(&self.asking, self.answered.basis.situation(), rules).verdict == Verdict::Allow
    }
}

/// Rules that belong together, and the prompts on which they have any bearing.
struct Candidate<'p, 'a> {
    rules: Vec<Rule>,
    prompts: Vec<&'p Prompt<'a>>,
}

impl<'a> Candidate<'_, 'a> {
    /// What it would save beyond the rules that are chosen. `None` if it is not to be suggested.
    fn saved(&self, chosen: &[Rule]) -> Option<Vec<&'a Answered>> {
        let before = Vec::from_iter(chosen);
        let after = Vec::from_iter(chosen.iter().chain(&self.rules));
        let saved =
            self.prompts.iter().filter(|it| it.is_saved_by(&after) && !it.is_saved_by(&before));
        let saved = Vec::from_iter(saved.map(|prompt| prompt.answered));
        (!saved.is_empty() && saved.iter().all(|it| it.is_allowed)).then_some(saved)
    }
}

/// The most useful come first. `answered` are a project's, newest first. `holds_projects` says whether a directory
/// has other projects in it.
pub fn suggest(
    answered: &[Answered],
    in_force: &[&Rule],
    project: &Path,
    home: &Path,
    holds_projects: &dyn Fn(&Path) -> bool,
) -> Vec<Suggestion> {
    let prompts = Vec::from_iter(answered.iter().filter_map(|it| Prompt::of(it, in_force)));
    let mut candidates = Vec::new();
    for scope in most_offered(&prompts, home, holds_projects) {
        let rules = Vec::from_iter(scope.into_iter().flat_map(Rule::new));
        let prompts = prompts.iter().filter(|prompt| prompt.is_touched_by(&rules)).collect();
        candidates.push(Candidate { rules, prompts });
    }
    let (mut chosen, mut suggestions) = (Vec::<Rule>::new(), Vec::new());
    while suggestions.len() < MAX_SUGGESTIONS {
        let savings = candidates.iter().filter_map(|it| Some((it, it.saved(&chosen)?)));
        // Of two that save as much, the first is the narrower.
        let Some((best, saved)) = savings.rev().max_by_key(|(_, saved)| saved.len()) else { break };
        let mut rules = best.rules.clone();
        rules.retain(|rule| !chosen.iter().any(|other| other.spec == rule.spec));
        let specs = Vec::from_iter(rules.iter().map(|rule| rule.spec.clone()));
        suggestions.push(Suggestion {
            id: digest(format!("{project:?} {specs:?}"))[..12].to_owned(),
            rules: specs,
            prompts_saved: saved.len(),
            example: saved[0].summary.clone(),
            session: saved[0].session.clone(),
        });
        chosen.extend(rules);
    }
    suggestions
}

/// The scopes of single files come before those of their directories.
fn most_offered(
    prompts: &[Prompt<'_>],
    home: &Path,
    holds_projects: &dyn Fn(&Path) -> bool,
) -> Vec<Vec<RuleSpec>> {
    let mut counted: Vec<(Vec<RuleSpec>, Reach, usize)> = Vec::new();
    for prompt in
        prompts.iter().filter(|prompt| prompt.answered.is_allowed && is_worth_a_rule(prompt))
    {
        for reach in [Reach::NamedPaths, Reach::TheirDirectories] {
            let scope = scope_for(prompt, reach, home, holds_projects);
            match counted.iter_mut().find(|(other, ..)| *other == scope) {
                Some((.., count)) => *count += 1,
                None if scope.is_empty() => {}
                None => counted.push((scope, reach, 1)),
            }
        }
    }
    counted.sort_by_key(|(.., count)| std::cmp::Reverse(*count));
    counted.truncate(MAX_CANDIDATES);
    counted.sort_by_key(|(_, reach, _)| *reach);
    counted.into_iter().map(|(scope, ..)| scope).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    NamedPaths,
    TheirDirectories,
}

/// Empty if there is none that is narrow enough.
fn scope_for(
    prompt: &Prompt<'_>,
    reach: Reach,
    home: &Path,
    holds_projects: &dyn Fn(&Path) -> bool,
) -> Vec<RuleSpec> {
    let basis = &prompt.answered.basis;
    let paths = Vec::from_iter(prompt.asking.iter().filter_map(|effect| Some(effect.path()?.0)));
    let is_too_wide = |path: &Path| {
        let opened = if reach == Reach::NamedPaths { path } else { path.parent().unwrap_or(path) };
        !opened.starts_with(&basis.workspace) && holds_projects(opened)
    };
    if paths.iter().any(|path| is_too_wide(path)) {
        return Vec::new();
    }
    // A directory is offered alone, without its neighbours, so a file is too if it passes for one.
    let alone = paths.iter().filter(|_| reach == Reach::NamedPaths).map(|&path| Target {
        named: path.clone(),
        resolved: path.clone(),
        content: Some(Target::DIRECTORY.into()),
    });
    // A rule for a session that has read a secret and seen external content needs that in view when it is saved.
    let unexposed = Situation { provenance: Provenance::default(), ..basis.situation() };
    offer(&prompt.asking, &Vec::from_iter(alone), unexposed, &[], home)
}

/// Secrets, credentials, protected files, a main branch and the host are for a person to open one at a time. Most
/// commands that would be worth a rule on the host, such as `docker compose up`, run what the project's files say, and
/// the sandbox can rewrite those.
fn is_worth_a_rule(prompt: &Prompt<'_>) -> bool {
    let is_guarded = |effect: &Effect| match effect {
        Effect::GivenSecret { .. } | Effect::ApiCall { .. } | Effect::ServerNeed { .. } => true,
        Effect::Read { place, .. } | Effect::Write { place, .. } => {
            matches!(place, Place::Secret | Place::Protected)
        }
        Effect::Push(push) => {
            !push.short_name().contains('/') || push.short_name() == push.reference
        }
        _ => effect.is_on_host(),
    };
    !prompt.asking.iter().any(is_guarded)
}
