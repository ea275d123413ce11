//! Gemini CLI's policy files: the user's, which are translated, and byleave's.

use super::settings;
use crate::project::Project;
use crate::settings::files_in;
use crate::translation::Translation;
use byleave_core::decide::Verdict;
use byleave_core::rule::RuleSpec;
use byleave_core::text::quote_all;
use byleave_core::{Context, Result};
use byleave_host::home::Home;
use std::path::{Path, PathBuf};

/// An organisation's policies.
pub const SYSTEM: &str = "/etc/gemini-cli/policies";

/// These would print secrets, so they are taken away.
const NO_SEARCH: &str = "[[rule]]\ntoolName = [\"grep_search\", \"read_many_files\"]\ndecision = \"deny\"\npriority = 999\n";

/// byleave's allow rules would otherwise outrank the limits of plan mode.
const UNLESS_PLANNING: &str = "modes = [\"default\", \"autoEdit\", \"yolo\"]";
/// Allowing these would skip their dialogs.
const DIALOGS: &str = "[[rule]]\ntoolName = [\"ask_user\", \"exit_plan_mode\"]\ndecision = \"ask_user\"\ninteractive = true\npriority = 1\n";

pub fn own_file(home: &Path) -> PathBuf {
    settings::directory(home).join("policies/byleave.toml")
}

/// Gemini applies its policy after a hook's rewrite, so this lets the wrapped commands through.
pub fn allowing_claims(home: &Home) -> Result<String> {
    let prefix = toml::Value::from(quote_all(crate::wrapper::claim_prefix(home)?));
    Ok(format!(
        "# Lets byleave claim approved commands, which it runs in its own sandbox.\n[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = {prefix}\ndecision = \"allow\"\npriority = 998\n{UNLESS_PLANNING}\n\n{NO_SEARCH}"
    ))
}

/// For a launch: no other command runs, and the hook alone decides the rest, unless a rule of the user's objects.
pub fn for_launch(home: &Home) -> Result<String> {
    let rest = "[[rule]]\ntoolName = \"run_shell_command\"\nargsPattern = \".\"\ndecision = \"deny\"\npriority = 997\n\n[[rule]]\ntoolName = \"*\"\ndecision = \"allow\"\npriority = 0\n";
    Ok(format!("{}\n{rest}{UNLESS_PLANNING}\n\n{DIALOGS}", allowing_claims(home)?))
}

/// Under ACP no hook fires, so Gemini has to ask about everything. Without the pattern it runs "safe" commands unasked.
/// That outranks the user's own deny rules, so they are repeated above it.
pub fn asking_always(project: &Project) -> Result<String> {
    let mut denials = Vec::new();
    for file in files(project) {
        denials.extend(rules_in(&file)?.into_iter().filter(|rule| verdict(rule) == Verdict::Deny));
    }
    for rule in denials.iter_mut().filter_map(toml::Value::as_table_mut) {
        rule.insert("priority".into(), 999.into());
    }
    let denials =
        toml::Table::from_iter((!denials.is_empty()).then(|| ("rule".into(), denials.into())));
    Ok(format!(
        "[[rule]]\ntoolName = \"*\"\nargsPattern = \".\"\ndecision = \"ask_user\"\npriority = 998\n\n[[rule]]\ntoolName = \"*\"\ndecision = \"ask_user\"\npriority = 997\n\n{NO_SEARCH}\n{denials}"
    ))
}

pub fn files(project: &Project) -> Vec<PathBuf> {
    let mut directories = vec![settings::directory(&project.home).join("policies"), SYSTEM.into()];
    directories
        .extend(project.directories().iter().map(|directory| directory.join(".gemini/policies")));
    let mut files: Vec<PathBuf> =
        directories.iter().flat_map(|directory| files_in(directory, "toml")).collect();
    files.retain(|file| *file != own_file(&project.home));
    files
}

fn rules_in(file: &Path) -> Result<Vec<toml::Value>> {
    let doing = format!("read {}", file.display());
    let policy: toml::Table =
        byleave_host::file::read_text(file, 4 << 20).doing(&doing)?.parse().doing(&doing)?;
    Ok(policy.get("rule").and_then(toml::Value::as_array).cloned().unwrap_or_default())
}

fn verdict(rule: &toml::Value) -> Verdict {
    match rule.get("decision").and_then(toml::Value::as_str) {
        Some("allow") => Verdict::Allow,
        Some("ask_user") => Verdict::Ask,
        _ => Verdict::Deny,
    }
}

pub fn add_file(translation: &mut Translation, file: &Path) -> Result<()> {
    for rule in &rules_in(file)? {
        let prefixes = rule
            .get("commandPrefix")
            .map(|prefix| prefix.as_array().map_or(std::slice::from_ref(prefix), Vec::as_slice));
        let patterns = prefixes.and_then(|prefixes| {
            prefixes
                .iter()
                .map(|prefix| Some(format!("{} *", prefix.as_str()?.trim())))
                .collect::<Option<Vec<_>>>()
        });
        let translated = patterns
            .map(|patterns| RuleSpec { patterns, ..RuleSpec::default() })
            .ok_or("only rules with a `commandPrefix` are understood");
        translation.add(&rule.to_string(), verdict(rule), &file.to_string_lossy(), translated);
    }
    Ok(())
}
