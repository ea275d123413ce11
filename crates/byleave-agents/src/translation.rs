//! An agent's own permission rules, as byleave's.

use crate::{Agent, claude, codex, gemini, opencode};
use byleave_core::Result;
use byleave_core::decide::Verdict;
use byleave_core::rule::{Rule, RuleSpec};
use std::path::{Path, PathBuf};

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

/// The files of one kind in these directories, less byleave's own.
pub(crate) fn files_in(directories: &[PathBuf], extension: &str, own: &Path) -> Vec<PathBuf> {
    let entries = directories
        .iter()
        .flat_map(|directory| directory.read_dir().into_iter().flatten().flatten());
    let mut files: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|file| file.extension() == Some(extension.as_ref()) && file != own)
        .collect();
    files.sort();
    files
}

impl Agent {
    /// The files with its own rules that exist, the user's first.
    pub fn files(self, workspace: &Path, home: &Path) -> Vec<PathBuf> {
        let mut files = match self {
            Self::Claude => claude::permissions::files(workspace, home),
            Self::Codex => codex::rules::files(workspace, home),
            Self::OpenCode => opencode::permissions::files(workspace, home),
            Self::Gemini => gemini::policy::files(workspace, home),
        };
        files.retain(|file| file.exists());
        files
    }
}

impl Translation {
    pub fn add_file(&mut self, agent: Agent, file: &Path, home: &Path) -> Result<()> {
        match agent {
            Agent::Claude => claude::permissions::add_file(self, file, home),
            Agent::Codex => codex::rules::add_file(self, file),
            Agent::OpenCode => opencode::permissions::add_file(self, file, home),
            Agent::Gemini => gemini::policy::add_file(self, file),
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
