//! Translates OpenCode's permission rules: the table `permission` of version 1, and the list `permissions` of 2.

use crate::project::Project;
use crate::settings::read_json;
use crate::translation::{REPORTED, Skipped, Translation, command_patterns};
use byleave_assess::assessor::Assessor;
use byleave_core::effect::Effect;
use byleave_core::mode::Mode;
use byleave_core::rule::{Match, Rule, RuleSpec, Subject, Verdict};
use byleave_core::{Context, Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// What OpenCode asks about by default. byleave has its own list of secrets.
const DEFAULT_SECRETS: [&str; 2] = ["*.env", "*.env.*"];

/// One rule as it is written. Of those that match, the last wins.
struct Written {
    tool: String,
    pattern: String,
    decision: Option<Verdict>,
}

pub fn config_directory(home: &Path) -> PathBuf {
    byleave_host::caller::variable("XDG_CONFIG_HOME")
        .map_or_else(|| home.join(".config"), PathBuf::from)
        .join("opencode")
}

/// The usual places. The plugin reports the rules that OpenCode has merged from all of them.
pub fn files(project: &Project) -> Vec<PathBuf> {
    let mut directories = vec![config_directory(&project.home)];
    for directory in project.directories() {
        directories.extend([directory.to_owned(), directory.join(".opencode")]);
    }
    directories
        .iter()
        .flat_map(|directory| ["opencode.json", "opencode.jsonc"].map(|name| directory.join(name)))
        .chain(
            byleave_host::caller::variable("OPENCODE_CONFIG")
                .filter(|file| !file.is_empty())
                .map(PathBuf::from),
        )
        .collect()
}

fn written_in(settings: &Value) -> Vec<Written> {
    let rule = |tool: &str, pattern: &str, decision: &Value| Written {
        tool: if tool == "shell" { "bash" } else { tool }.into(),
        pattern: pattern.into(),
        decision: decision.as_str().and_then(|name| name.parse().ok()),
    };
    let entries = |value: &Value| match value {
        Value::Object(entries) => entries.clone().into_iter().collect(),
        Value::Null => Vec::new(),
        all => vec![("*".to_owned(), all.clone())],
    };
    let mut rules = Vec::new();
    for (tool, patterns) in entries(&settings["permission"]) {
        rules.extend(
            entries(&patterns).iter().map(|(pattern, decision)| rule(&tool, pattern, decision)),
        );
    }
    for listed in settings["permissions"].as_array().into_iter().flatten() {
        let text = |key: &str| listed[key].as_str().unwrap_or("*");
        rules.push(rule(text("action"), text("resource"), &listed["effect"]));
    }
    rules
}

fn add_rules(translation: &mut Translation, rules: &[Written], origin: &str, home: &Path) {
    for (index, Written { tool, pattern, decision }) in rules.iter().enumerate() {
        let translated = decision.ok_or("its decision is unknown").and_then(|decision| {
            let (subject, patterns) = translate(tool, pattern, decision, home)?;
            // Here the strictest rule wins, so what a later one eases becomes an exception.
            let except = rules[index + 1..]
                .iter()
                .filter(|later| {
                    later.tool == *tool && later.decision.is_some_and(|eased| eased < decision)
                })
                .filter_map(|later| translate(tool, &later.pattern, Verdict::Deny, home).ok())
                .flat_map(|(_, patterns)| patterns)
                .collect();
            Ok(RuleSpec { subject, patterns, except, ..RuleSpec::default() })
        });
        translation.add(
            &format!("{tool}: {pattern}"),
            decision.unwrap_or(Verdict::Deny),
            origin,
            translated,
        );
    }
}

pub fn add_file(translation: &mut Translation, file: &Path, home: &Path) -> Result<()> {
    add_settings(translation, &read_json(file)?.unwrap_or_default(), &file.to_string_lossy(), home);
    Ok(())
}

pub fn add_settings(translation: &mut Translation, settings: &Value, origin: &str, home: &Path) {
    add_rules(translation, &written_in(settings), origin, home);
    let agents = settings["agent"].as_object().into_iter().flatten();
    for (agent, _) in agents.filter(|(_, agent)| !agent["permission"].is_null()) {
        // No restriction is lost: OpenCode and `apply_command_rules` go on applying these.
        let why = "byleave's rules are the same for every agent";
        translation.add(&format!("agent.{agent}.permission"), Verdict::Allow, origin, Err(why));
    }
}

/// Adds what the plugin has reported.
pub fn add_reported(translation: &mut Translation, report: &Value, home: &Path) {
    let mut rules = written_in(report);
    if report["version"] == 2 {
        // These are one agent's rules, and OpenCode applies its denials itself.
        rules.retain(|rule| {
            let is_default =
                rule.tool == "read" && DEFAULT_SECRETS.contains(&rule.pattern.as_str());
            rule.decision != Some(Verdict::Deny) && !is_default
        });
    }
    add_rules(translation, &rules, REPORTED, home);
    for (agent, patterns) in report["commandRulesByAgent"].as_object().into_iter().flatten() {
        for lost in translate_command_rules(patterns, REPORTED, home).skipped {
            let rule = format!("agent.{agent}.permission.{}", lost.rule);
            translation.skipped.push(Skipped { rule, ..lost });
        }
    }
}

fn translate_command_rules(patterns: &Value, origin: &str, home: &Path) -> Translation {
    let mut found = Translation::default();
    add_settings(&mut found, &json!({ "permission": { "bash": patterns } }), origin, home);
    found
}

/// Applies a named agent's patterns to a command of its own. They cannot be rules of the session, in which other agents
/// work too.
pub fn apply_command_rules(patterns: &Value, assessor: &mut Assessor<'_>) -> Result<()> {
    let project = Project::of(assessor.places.session);
    let found = translate_command_rules(patterns, "this agent's settings", &project.home);
    // As for the user's other rules, the mode decides in place of asking about everything.
    let mut asks = found.skipped.iter().any(|lost| lost.restricts && lost.rule != "bash: *");
    for spec in found.restricting(&project) {
        let rule = Rule::new(spec).doing("read this agent's rules")?;
        for effect in &assessor.action.effects {
            match (rule.matches(effect, &project.workspace), rule.spec.decision) {
                (Match::No, _) => {}
                (Match::Yes, Verdict::Deny) => {
                    let (part, origin) = (effect.part(), &rule.spec.origin);
                    return Err(Failure::refusal(format!("{part}: denied by {origin}")));
                }
                _ => asks = true,
            }
        }
    }
    // full-access would answer the question itself.
    if asks && assessor.places.session.mode == Mode::FullAccess {
        return Err(Failure::refusal(
            "this agent's settings ask about the command, which full-access mode cannot do",
        )
        .hint("the user can allow the command in those settings, or choose another mode"));
    }
    if asks {
        assessor.add(Effect::Question);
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
    // OpenCode's `*` crosses directories.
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
