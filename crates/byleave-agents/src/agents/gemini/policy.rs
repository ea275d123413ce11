//! Gemini CLI's policy files: the user's, which are translated, and byleave's.

use super::settings;
use crate::project::Project;
use crate::settings::files_in;
use crate::translation::Translation;
use byleave_core::rule::{RuleSpec, Verdict};
use byleave_core::text::quote_all;
use byleave_core::{Context, Result};
use byleave_host::home::Home;
use std::path::{Path, PathBuf};

/// An organisation's policies.
pub const SYSTEM: &str = "/etc/gemini-cli/policies";

/// These tools would print secrets, so they are taken away.
const NO_SEARCH: &str = r#"[[rule]]
toolName = ["grep_search", "read_many_files"]
decision = "deny"
priority = 999
"#;

/// byleave's allow rules would otherwise outrank the limits of plan mode.
const UNLESS_PLANNING: &str = r#"modes = ["default", "autoEdit", "yolo"]"#;

/// Allowing these tools would skip their dialogs.
const DIALOGS: &str = r#"[[rule]]
toolName = ["ask_user", "exit_plan_mode"]
decision = "ask_user"
interactive = true
priority = 1
"#;

const DENY_COMMANDS_ALLOW_THE_REST: &str = r#"[[rule]]
toolName = "run_shell_command"
argsPattern = "."
decision = "deny"
priority = 997

[[rule]]
toolName = "*"
decision = "allow"
priority = 0
"#;

/// Without the pattern, Gemini runs "safe" commands unasked.
const ASK_ABOUT_EVERYTHING: &str = r#"[[rule]]
toolName = "*"
argsPattern = "."
decision = "ask_user"
priority = 998

[[rule]]
toolName = "*"
decision = "ask_user"
priority = 997
"#;

pub fn own_file(home: &Path) -> PathBuf {
    settings::directory(home).join("policies/byleave.toml")
}

/// Gemini applies its policy after a hook's rewrite, so this lets the wrapped commands through.
pub fn allowing_claims(home: &Home) -> Result<String> {
    let prefix = toml::Value::from(quote_all(crate::wrapper::claim_prefix(home)?));
    Ok(format!(
        r#"# Lets byleave claim approved commands, which it runs in its own sandbox.
[[rule]]
toolName = "run_shell_command"
commandPrefix = {prefix}
decision = "allow"
priority = 998
{UNLESS_PLANNING}

{NO_SEARCH}"#
    ))
}

/// For a launch: no other command runs, and the hook alone decides the rest, unless a rule of the user's objects.
pub fn for_launch(home: &Home) -> Result<String> {
    let claims = allowing_claims(home)?;
    Ok(format!("{claims}\n{DENY_COMMANDS_ALLOW_THE_REST}{UNLESS_PLANNING}\n\n{DIALOGS}"))
}

/// Under ACP no hook fires, so Gemini has to ask about everything. The rules for that outrank the user's own deny
/// rules, so those are repeated above them.
pub fn asking_always(project: &Project) -> Result<String> {
    let mut denials = Vec::new();
    for file in files(project) {
        denials.extend(rules_in(&file)?.into_iter().filter(|rule| verdict(rule) == Verdict::Deny));
    }
    for rule in denials.iter_mut().filter_map(toml::Value::as_table_mut) {
        rule.insert("priority".into(), 999.into());
    }
    let mut repeated = toml::Table::new();
    if !denials.is_empty() {
        repeated.insert("rule".into(), denials.into());
    }
    Ok(format!("{ASK_ABOUT_EVERYTHING}\n{NO_SEARCH}\n{repeated}"))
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
