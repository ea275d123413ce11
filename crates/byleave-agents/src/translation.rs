//! An agent's own permission rules, as byleave's.

use crate::project::Project;
use byleave_core::rule::{Rule, RuleSpec, Subject, Verdict};
use serde::{Deserialize, Serialize};

/// Where a rule is from that the agent has reported with a call.
pub(crate) const REPORTED: &str = "the agent's merged settings";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skipped {
    pub rule: String,
    pub origin: String,
    pub why: String,
    /// Whether leaving it out allows more than the agent would.
    pub restricts: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Translation {
    pub rules: Vec<RuleSpec>,
    pub skipped: Vec<Skipped>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Box<OwnSandbox>>,
}

/// The settings of a sandbox that the agent has, and whose place byleave's takes. They add up across its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OwnSandbox {
    pub is_on: Option<bool>,
    pub denials: Translation,
    /// The exceptions to each denial of reading.
    pub readable: Vec<String>,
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

    /// Adds settings that outrank these.
    pub(crate) fn extend(&mut self, later: Self) {
        self.rules.extend(later.rules);
        self.skipped.extend(later.skipped);
        if let Some(later) = later.sandbox {
            let sandbox = self.sandbox.get_or_insert_default();
            sandbox.is_on = later.is_on.or(sandbox.is_on);
            sandbox.denials.extend(later.denials);
            sandbox.readable.extend(later.readable);
        }
    }

    pub(crate) fn sandbox_in_force(&self) -> Option<&OwnSandbox> {
        self.sandbox.as_deref().filter(|sandbox| sandbox.is_on == Some(true))
    }

    /// The deny and ask rules, as the gate applies them for the agent.
    pub fn restricting(&self, project: &Project) -> Vec<RuleSpec> {
        let mut rules: Vec<RuleSpec> =
            self.rules.iter().filter(|rule| rule.decision != Verdict::Allow).cloned().collect();
        let sandbox = self.sandbox_in_force();
        if let Some(OwnSandbox { denials, readable, .. }) = sandbox {
            rules.extend(denials.rules.iter().cloned().map(|rule| match rule.subject {
                Subject::Read => RuleSpec { except: readable.clone(), ..rule },
                _ => rule,
            }));
        }
        for rule in &mut rules {
            // Only with a sandbox of its own would the agent have kept its commands from these files.
            rule.leaves_visible = rule.subject == Subject::Read && sandbox.is_none();
            byleave_assess::policy::add_spellings(rule, &project.workspace, &project.home);
        }
        rules
    }

    /// A note on each deny or ask rule that the gate cannot apply. A rule that was found twice has one.
    pub fn lost_restrictions(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let of_sandbox = self.sandbox_in_force().into_iter().flat_map(|own| &own.denials.skipped);
        self.skipped
            .iter()
            .chain(of_sandbox)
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
