//! Translates Claude Code's permission rules.

use crate::launch::read_settings;
use crate::translation::{Translation, command_patterns};
use byleave_core::Result;
use byleave_core::decide::Verdict;
use byleave_core::rule::{RuleSpec, Subject};
use serde_json::Value;
use std::path::{Path, PathBuf};

pub(crate) fn files(workspace: &Path, home: &Path) -> Vec<PathBuf> {
    vec![
        super::launch::MANAGED_SETTINGS.into(),
        super::config_directory(home).join("settings.json"),
        workspace.join(".claude/settings.json"),
        workspace.join(".claude/settings.local.json"),
    ]
}

pub(crate) fn add_file(translation: &mut Translation, file: &Path, home: &Path) -> Result<()> {
    let users = super::config_directory(home);
    let base = (file.parent() == Some(&users)).then_some(users.as_path());
    read_settings(file)?.iter().for_each(|settings| {
        add_settings(translation, settings, &file.to_string_lossy(), base, home)
    });
    Ok(())
}

/// `base` is what a path with one leading slash is relative to, if that is not the workspace.
pub(crate) fn add_settings(
    translation: &mut Translation,
    settings: &Value,
    origin: &str,
    base: Option<&Path>,
    home: &Path,
) {
    for decision in Verdict::ALL {
        for rule in settings["permissions"][decision.name()].as_array().into_iter().flatten() {
            let translated = rule
                .as_str()
                .ok_or("it is not text")
                .and_then(|rule| translate(rule.trim(), *decision, base, home));
            translation.add(
                &rule.as_str().map_or_else(|| rule.to_string(), str::to_owned),
                *decision,
                origin,
                translated,
            );
        }
    }
    for key in ["defaultMode", "additionalDirectories"]
        .iter()
        .filter(|key| !settings["permissions"][**key].is_null())
    {
        translation.add(
            key,
            Verdict::Allow,
            origin,
            Err("set `mode` or `[sandbox] write` instead"),
        );
    }
}

/// The value of `--disallowedTools`: rules separated by commas or spaces.
pub(crate) fn add_listed(translation: &mut Translation, list: &str, home: &Path) {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && (c == ',' || c == ' ')
    };
    for rule in list.split(separates).filter(|rule| !rule.is_empty()) {
        translation.add(
            rule,
            Verdict::Deny,
            "--disallowedTools",
            translate(rule, Verdict::Deny, None, home),
        );
    }
}

fn translate(
    rule: &str,
    decision: Verdict,
    base: Option<&Path>,
    home: &Path,
) -> Result<RuleSpec, &'static str> {
    let (tool, detail) = rule
        .strip_suffix(')')
        .and_then(|rule| rule.split_once('('))
        .map_or((rule, None), |(tool, detail)| (tool, Some(detail)));
    let allows = decision == Verdict::Allow;
    let path = |pattern: &str| match (pattern.strip_prefix('/'), pattern.strip_prefix("~/"), base) {
        (Some(absolute), ..) if absolute.starts_with('/') => absolute.to_owned(),
        (Some(relative), _, Some(base)) => format!("{}/{relative}", base.display()),
        (Some(relative), ..) => format!("./{relative}"),
        (_, Some(relative), _) => format!("{}/{relative}", home.display()),
        _ => pattern.to_owned(),
    };
    let (subject, patterns) = match (tool, detail) {
        _ if !tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-.*".contains(c)) => {
            return Err("it does not start with a tool's name");
        }
        ("Bash", detail) => (
            Subject::Command,
            command_patterns(&detail.map_or("*".into(), |detail| {
                detail.strip_suffix(":*").map_or(detail.into(), |prefix| format!("{prefix} *"))
            })),
        ),
        ("Read" | "Edit" | "Write", None) if allows => {
            return Err("it would open every file, secrets too");
        }
        ("Write", Some(_)) if allows => return Err("Claude Code ignores it too"),
        ("Read", detail) => (Subject::Read, vec![detail.map_or("/".into(), path)]),
        ("Edit" | "Write", detail) => (Subject::Write, vec![detail.map_or("/".into(), path)]),
        ("WebFetch", None) if allows => {
            return Err("it would open the whole network to commands too");
        }
        ("WebFetch", None) => (Subject::Domain, vec!["*".into()]),
        ("WebFetch", Some(detail)) => (
            Subject::Domain,
            vec![detail.strip_prefix("domain:").ok_or("only `domain:` is understood")?.into()],
        ),
        (server, None)
            if server
                .strip_prefix("mcp__")
                .is_some_and(|name| !name.contains("__") && !name.contains('*')) =>
        {
            (Subject::Tool, vec![format!("{server}__*")])
        }
        (tool, None) => (Subject::Tool, vec![tool.into()]),
        (_, Some(_)) => return Err("byleave's tool rules do not look at a tool's input"),
    };
    Ok(RuleSpec { subject, patterns, ..RuleSpec::default() })
}
