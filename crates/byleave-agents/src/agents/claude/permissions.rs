//! Translates Claude Code's permission rules, and the denials of its sandbox.

use super::settings;
use crate::project::Project;
use crate::settings::read_json;
use crate::translation::{Translation, command_patterns};
use byleave_core::Result;
use byleave_core::rule::{PathPattern, RuleSpec, Subject, Verdict};
use serde_json::Value;
use std::path::Path;

/// The directories that a rule's paths start from.
#[derive(Clone, Copy)]
struct Bases<'a> {
    /// For a path with one leading slash.
    of_settings: &'a Path,
    project: &'a Project,
}

pub fn add_file(translation: &mut Translation, file: &Path, project: &Project) -> Result<()> {
    let users = settings::directory(&project.home);
    let base = match file.parent() {
        Some(directory) if directory == users && file.ends_with("settings.json") => directory,
        Some(directory) if directory == project.workspace.join(".claude") => &project.workspace,
        _ => &project.started_in,
    };
    if let Some(settings) = read_json(file)? {
        add_settings(translation, &settings, &file.to_string_lossy(), base, project);
    }
    Ok(())
}

/// Each item of a list as it is written, and its text.
fn texts(list: &Value) -> impl Iterator<Item = (String, Result<&str, &'static str>)> {
    list.as_array().into_iter().flatten().map(|item| match item.as_str() {
        Some(text) => (text.to_owned(), Ok(text.trim())),
        None => (item.to_string(), Err("it is not text")),
    })
}

/// `base` is what a path with one leading slash is relative to.
pub fn add_settings(
    translation: &mut Translation,
    settings: &Value,
    origin: &str,
    base: &Path,
    project: &Project,
) {
    let bases = Bases { of_settings: base, project };
    for decision in Verdict::ALL {
        for (written, rule) in texts(&settings["permissions"][decision.name()]) {
            translation.add(
                &written,
                *decision,
                origin,
                rule.and_then(|rule| translate(rule, *decision, bases)),
            );
        }
    }
    for key in ["defaultMode", "additionalDirectories"] {
        if !settings["permissions"][key].is_null() {
            translation.add(
                key,
                Verdict::Allow,
                origin,
                Err("set `mode` or `[sandbox] write` instead"),
            );
        }
    }
    add_sandbox(translation, &settings["sandbox"], origin, bases);
}

fn add_sandbox(translation: &mut Translation, sandbox: &Value, origin: &str, bases: Bases<'_>) {
    if sandbox.is_null() {
        return;
    }
    let own = translation.sandbox.get_or_insert_default();
    own.is_on = sandbox["enabled"].as_bool().or(own.is_on);
    let path = |text: &str| match text.strip_prefix("~/") {
        Some(rest) => below(&bases.project.home, rest, bases.project),
        None if text.starts_with('/') => format!("/{}", text.trim_start_matches('/')),
        None => below(bases.of_settings, text.trim_start_matches("./"), bases.project),
    };
    let files = &sandbox["filesystem"];
    own.readable.extend(texts(&files["allowRead"]).filter_map(|(_, text)| text.ok().map(path)));
    for (subject, denied) in [
        (Subject::Read, &files["denyRead"]),
        (Subject::Write, &files["denyWrite"]),
        (Subject::Domain, &sandbox["network"]["deniedDomains"]),
    ] {
        for (written, text) in texts(denied) {
            let rule = text.map(|text| RuleSpec {
                subject,
                patterns: vec![if subject == Subject::Domain { text.into() } else { path(text) }],
                ..RuleSpec::default()
            });
            own.denials.add(&written, Verdict::Deny, &format!("`sandbox` of {origin}"), rule);
        }
    }
}

/// The value of `--disallowedTools`: rules separated by commas or spaces.
pub fn add_listed(translation: &mut Translation, list: &str, project: &Project) {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && (c == ',' || c == ' ')
    };
    let bases = Bases { of_settings: &project.started_in, project };
    for rule in list.split(separates).filter(|rule| !rule.is_empty()) {
        translation.add(
            rule,
            Verdict::Deny,
            "--disallowedTools",
            translate(rule, Verdict::Deny, bases),
        );
    }
}

/// In the workspace the pattern stays relative, so that an imported rule holds in each checkout.
fn below(directory: &Path, pattern: &str, project: &Project) -> String {
    let start = match directory.strip_prefix(&project.workspace) {
        Ok(relative) => Path::new(".").join(relative),
        Err(_) => directory.to_owned(),
    };
    format!("{}/{pattern}", PathPattern::exact(&start).unwrap_or_default().trim_end_matches('/'))
}

fn path_pattern(pattern: &str, decision: Verdict, bases: Bases<'_>) -> String {
    let Bases { of_settings, project } = bases;
    if let Some(absolute) = pattern.strip_prefix("//") {
        return format!("/{absolute}");
    }
    if let Some(rest) = pattern.strip_prefix('/') {
        return below(of_settings, rest, project);
    }
    if let Some(rest) = pattern.strip_prefix("~/") {
        return below(&project.home, rest, project);
    }
    let relative = pattern.strip_prefix("./").unwrap_or(pattern);
    let is_one_name = |text: &str| !text.trim_end_matches('/').contains('/');
    // Claude Code restricts such a directory wherever it is, but allows only the one at the top.
    if decision != Verdict::Allow && relative.strip_suffix("/**").is_some_and(is_one_name) {
        format!("**/{relative}")
    } else if pattern.starts_with("**/")
        || is_one_name(pattern)
        || project.started_in == project.workspace
    {
        pattern.to_owned()
    } else {
        below(&project.started_in, relative, project)
    }
}

/// Why an allow rule cannot be carried over, if that is so.
fn why_not_allowed(tool: &str, detail: Option<&str>) -> Option<&'static str> {
    let is_everything = |pattern: &str| {
        let rest = pattern.strip_prefix("//").or(pattern.strip_prefix("~/"));
        rest.is_some_and(|rest| rest.chars().all(|c| "*/".contains(c)))
    };
    let names_server =
        |name: &str| name.split("__").next().is_some_and(|server| !server.contains('*'));
    match tool {
        "Read" | "Edit" | "Write" if detail.is_none_or(is_everything) => {
            Some("it would open every file, secrets too")
        }
        "Write" => Some("Claude Code ignores it too"),
        "WebFetch" if detail.is_none_or(|detail| detail == "domain:*") => {
            Some("it would open the whole network to commands too")
        }
        _ if tool.contains('*') && !tool.strip_prefix("mcp__").is_some_and(names_server) => {
            Some("Claude Code ignores it too")
        }
        _ => None,
    }
}

fn translate(rule: &str, decision: Verdict, bases: Bases<'_>) -> Result<RuleSpec, &'static str> {
    let (tool, detail) = rule
        .strip_suffix(')')
        .and_then(|rule| rule.split_once('('))
        .map_or((rule, None), |(tool, detail)| (tool, Some(detail)));
    if !tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-.*".contains(c)) {
        return Err("it does not start with a tool's name");
    }
    if let Some(why) = why_not_allowed(tool, detail)
        && decision == Verdict::Allow
    {
        return Err(why);
    }
    let path = |pattern: &str| path_pattern(pattern, decision, bases);
    let (subject, patterns) = match (tool, detail) {
        ("Bash", detail) => (
            Subject::Command,
            command_patterns(&detail.map_or("*".into(), |detail| {
                detail.strip_suffix(":*").map_or(detail.into(), |prefix| format!("{prefix} *"))
            })),
        ),
        ("Read", detail) => (Subject::Read, vec![detail.map_or("/".into(), path)]),
        ("Edit" | "Write", detail) => (Subject::Write, vec![detail.map_or("/".into(), path)]),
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
