//! An agent's own permission rules, as byleave's.

use crate::project::Project;
use byleave_core::decide::Verdict;
use byleave_core::rule::{Rule, RuleSpec, Subject};

#[derive(Clone, Debug, serde::Serialize)]
pub struct Skipped {
    pub rule: String,
    pub origin: String,
    pub why: String,
    /// Whether leaving it out allows more than the agent would.
    pub restricts: bool,
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Translation {
    pub rules: Vec<RuleSpec>,
    pub skipped: Vec<Skipped>,
    /// Whether the agent has a sandbox of its own that would hide the files which its rules deny.
    #[serde(skip)]
    pub hides_denied_files: bool,
}

impl Translation {
    pub(crate) fn add(
        &mut self,
        written: &str,
        decision: Verdict,
        origin: &str,
        translated: Result<RuleSpec, &str>,
    ) {
        let spec = translated.map_err(str::to_owned).map(|spec| RuleSpec {
            decision,
            origin: format!("`{written}` in {origin}"),
            ..spec
        });
        match spec.and_then(|spec| Rule::new(spec).map_err(|error| error.to_string())) {
            Ok(rule) => self.rules.push(rule.spec),
            Err(why) => self.skipped.push(Skipped {
                rule: written.to_owned(),
                origin: origin.to_owned(),
                why,
                restricts: decision != Verdict::Allow,
            }),
        }
    }

    /// The deny and ask rules, as the gate applies them for the agent.
    pub fn restricting(&self, project: &Project) -> Vec<RuleSpec> {
        let mut rules: Vec<RuleSpec> =
            self.rules.iter().filter(|rule| rule.decision != Verdict::Allow).cloned().collect();
        for rule in &mut rules {
            rule.leaves_visible = rule.subject == Subject::Read && !self.hides_denied_files;
            byleave_assess::policy::add_spellings(rule, &project.workspace, &project.home);
        }
        rules
    }

    /// A note on each deny or ask rule that the gate cannot apply. A rule that was found twice has one.
    pub(crate) fn lost_restrictions(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        self.skipped
            .iter()
            .filter(|skipped| skipped.restricts && seen.insert(&skipped.rule))
            .map(|Skipped { rule, origin, why, .. }| {
                format!("cannot apply `{rule}` in {origin}: {why}")
            })
            .collect()
    }
}

/// Word patterns for a pattern in which `*` is any text. A `*` in the middle stands for one to three words.
pub(crate) fn command_patterns(text: &str) -> Vec<String> {
    let text = text.trim().replace("**", "*");
    let open = if text.ends_with('*') && !text.ends_with(" *") && text != "*" {
        format!("{text} *")
    } else {
        text
    };
    let mut patterns: Vec<String> =
        [" * ", " * * ", " * * * "].iter().map(|words| open.replacen(" * ", words, 1)).collect();
    patterns.dedup();
    patterns
}
