//! Translates OpenCode's `permission` settings.

use crate::launch::read_settings;
use crate::translation::{Translation, command_patterns};
use byleave_core::Result;
use byleave_core::decide::Verdict;
use byleave_core::rule::{RuleSpec, Subject};
use serde_json::Value;
use std::path::{Path, PathBuf};

pub(crate) fn files(workspace: &Path, home: &Path) -> Vec<PathBuf> {
    let config = super::config_directory(home);
    [config.as_path(), workspace, &workspace.join(".opencode")]
        .iter()
        .flat_map(|directory| ["opencode.json", "opencode.jsonc"].map(|name| directory.join(name)))
        .chain(
            std::env::var_os("OPENCODE_CONFIG").filter(|file| !file.is_empty()).map(PathBuf::from),
        )
        .collect()
}

pub(crate) fn add_file(translation: &mut Translation, file: &Path, home: &Path) -> Result<()> {
    let (settings, origin) = (read_settings(file)?.unwrap_or_default(), file.to_string_lossy());
    let entries = |value: &Value| match value {
        Value::Object(entries) => entries.clone().into_iter().collect(),
        Value::Null => Vec::new(),
        all => vec![("*".to_owned(), all.clone())],
    };
    for (tool, value) in entries(&settings["permission"]) {
        let rules: Vec<(String, Option<Verdict>)> = entries(&value)
            .into_iter()
            .map(|(pattern, decision)| {
                (pattern, decision.as_str().and_then(|name| name.parse().ok()))
            })
            .collect();
        for (index, (pattern, decision)) in rules.iter().enumerate() {
            let translated = decision.ok_or("its decision is unknown").and_then(|decision| {
                let (subject, patterns) = translate(&tool, pattern, decision, home)?;
                // In OpenCode the last match wins, and here the strictest, so what a later rule eases becomes an exception.
                let eased = rules[index + 1..].iter().filter_map(|(later, eased)| {
                    Some((later, eased.filter(|eased| *eased < decision)?))
                });
                let except = eased
                    .filter_map(|(later, _)| translate(&tool, later, Verdict::Deny, home).ok())
                    .flat_map(|(_, patterns)| patterns)
                    .collect();
                Ok(RuleSpec { subject, patterns, except, ..RuleSpec::default() })
            });
            translation.add(
                &format!("{tool}: {pattern}"),
                decision.unwrap_or(Verdict::Deny),
                &origin,
                translated,
            );
        }
    }
    for (agent, _) in settings["agent"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, agent)| !agent["permission"].is_null())
    {
        translation.add(
            &format!("agent.{agent}.permission"),
            Verdict::Deny,
            &origin,
            Err("byleave's rules are the same for every agent"),
        );
    }
    Ok(())
}

fn translate(
    tool: &str,
    pattern: &str,
    decision: Verdict,
    home: &Path,
) -> Result<(Subject, Vec<String>), &'static str> {
    let in_home = ["~/", "$HOME/"]
        .iter()
        .find_map(|prefix| pattern.strip_prefix(prefix))
        .map(|rest| format!("{}/{rest}", home.display()));
    // Its `*` crosses directories.
    let path = match in_home.as_deref().unwrap_or(pattern) {
        "*" => "/".to_owned(),
        path => path
            .strip_suffix("/*")
            .map_or_else(|| path.replace("/*.", "/**/*."), |directory| format!("{directory}/**")),
    };
    match tool {
        _ if pattern.contains('?') && tool == "bash" => Err("command patterns have no `?`"),
        _ if tool == "*" || (pattern == "*" && decision == Verdict::Ask) => {
            Err("byleave's mode decides what no rule covers")
        }
        "bash" => Ok((Subject::Command, command_patterns(pattern))),
        "read" | "edit" | "external_directory" | "webfetch"
            if pattern == "*" && decision == Verdict::Allow =>
        {
            Err("it would open far more than the project")
        }
        "external_directory" if pattern == "*" => {
            Err("byleave asks about outside paths, and has no pattern for them all")
        }
        "read" | "external_directory" => Ok((Subject::Read, vec![path])),
        "edit" => Ok((Subject::Write, vec![path])),
        "webfetch" if pattern == "*" => Ok((Subject::Domain, vec!["*".into()])),
        _ => Err("byleave has no rule of this kind"),
    }
}
