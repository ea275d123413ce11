//! An agent's own permission rules, as byleave's.

use crate::{claude, codex, opencode};
use byleave_core::Result;
use byleave_core::decide::Verdict;
use byleave_core::rule::{Rule, RuleSpec};
use std::path::{Path, PathBuf};

byleave_core::named_enum! {
    /// Whose settings can be translated.
    Source { Claude = "claude", Codex = "codex", OpenCode = "opencode" }
}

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
}

impl Source {
    /// The settings files that exist, the user's first.
    pub fn files(self, workspace: &Path, home: &Path) -> Vec<PathBuf> {
        let mut files = match self {
            Self::Claude => claude::permissions::files(workspace, home),
            Self::Codex => codex::rules::files(workspace, home),
            Self::OpenCode => opencode::files(workspace, home),
        };
        files.retain(|file| file.exists());
        files
    }
}

impl Translation {
    pub fn add_file(&mut self, source: Source, file: &Path, home: &Path) -> Result<()> {
        match source {
            Source::Claude => claude::permissions::add_file(self, file, home),
            Source::Codex => codex::rules::add_file(self, file),
            Source::OpenCode => opencode::add_file(self, file, home),
        }
    }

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

    /// The deny and ask rules.
    pub fn restricting(&self) -> Vec<RuleSpec> {
        self.rules.iter().filter(|rule| rule.decision != Verdict::Allow).cloned().collect()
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
