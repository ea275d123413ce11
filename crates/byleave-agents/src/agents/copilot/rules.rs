//! Copilot's own deny and ask rules. A hook's yes outranks most of them, so byleave has to apply them.

use super::settings;
use crate::acp_call::items;
use crate::arguments::Arguments;
use crate::project::Project;
use crate::settings::read_json;
use crate::translation::{Translation, command_patterns};
use byleave_core::Result;
use byleave_core::rule::{PathPattern, RuleSpec, Subject, Verdict};
use std::path::{Path, PathBuf};

/// A rule, or why there can be none.
type Translated = std::result::Result<RuleSpec, &'static str>;

pub fn files(project: &Project) -> Vec<PathBuf> {
    let mut files = vec![settings::users_file(&project.home)];
    files.extend(settings::projects_files(project, ".github/copilot"));
    files.push(settings::MANAGED_FILE.into());
    files
}

pub fn add_file(into: &mut Translation, file: &Path, project: &Project) -> Result<()> {
    let settings = read_json(file)?.unwrap_or_default();
    let origin = file.display().to_string();
    for (decision, list) in [
        (Verdict::Deny, &settings["permissions"]["deny"]),
        (Verdict::Ask, &settings["permissions"]["ask"]),
    ] {
        // An administrator can wrap a list, to let teams replace it.
        for entry in items(list.get("overridable").unwrap_or(list)) {
            let written = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
            into.add(&written, decision, &origin, selector(&written, project));
        }
    }
    for address in items(&settings["deniedUrls"]).filter_map(|address| address.as_str()) {
        into.add(address, Verdict::Deny, &origin, host_of(address));
    }
    Ok(())
}

pub fn add_flags(into: &mut Translation, arguments: &Arguments) {
    for list in arguments.lists(&["--deny-tool"]) {
        for written in entries(&list) {
            into.add(written, Verdict::Deny, "--deny-tool", denied_tool(written));
        }
    }
    for list in arguments.lists(&["--deny-url"]) {
        for address in entries(&list) {
            into.add(address, Verdict::Deny, "--deny-url", host_of(address));
        }
    }
}

/// Splits a flag's value at each comma that is not in parentheses.
fn entries(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && c == ','
    };
    list.split(separates).map(str::trim).filter(|entry| !entry.is_empty()).collect()
}

/// Splits `kind(argument)`. The argument is empty if there is none.
fn kind_and_argument(written: &str) -> (&str, &str) {
    written.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((written, ""))
}

fn rule(subject: Subject, patterns: Vec<String>) -> Translated {
    Ok(RuleSpec { subject, patterns, ..RuleSpec::default() })
}

/// A value of `--deny-tool`, such as `shell(git push)`.
fn denied_tool(written: &str) -> Translated {
    match kind_and_argument(written) {
        ("shell", "") => rule(Subject::Command, vec!["*".into()]),
        ("shell", command) => {
            let start = command.trim_end_matches(":*").trim_end_matches(" *");
            rule(Subject::Command, command_patterns(&format!("{start} *")))
        }
        ("read", path) => rule(Subject::Read, vec![by_last_components(path)]),
        ("write", path) => rule(Subject::Write, vec![by_last_components(path)]),
        ("url", address) => host_of(address),
        ("memory", _) => rule(Subject::Tool, vec!["*_memory".into()]),
        (server, "") => rule(Subject::Tool, vec![format!("{server}-*")]),
        (server, tool) => rule(Subject::Tool, vec![format!("{server}-{tool}")]),
    }
}

/// In a flag, a relative path matches in any directory.
fn by_last_components(path: &str) -> String {
    match path {
        "" => "/".into(),
        absolute if absolute.starts_with('/') => absolute.into(),
        relative => format!("**/{}", relative.trim_start_matches("./")),
    }
}

/// An entry of `permissions`, such as `Shell(git push *)`.
fn selector(written: &str, project: &Project) -> Translated {
    match kind_and_argument(written) {
        ("Shell" | "Bash", "") => rule(Subject::Command, vec!["*".into()]),
        ("Shell" | "Bash", command) => {
            rule(Subject::Command, command_patterns(&command.replace(":*", " *")))
        }
        ("Read", path) => rule(Subject::Read, vec![rooted(path, project)?]),
        ("Edit" | "Write", path) => rule(Subject::Write, vec![rooted(path, project)?]),
        ("Domain", address) => host_of(address),
        _ => Err("only `Shell`, `Read`, `Edit` and `Domain` are understood"),
    }
}

/// In a selector, `//` is the root of the file system and `/` that of the workspace.
fn rooted(path: &str, project: &Project) -> std::result::Result<String, &'static str> {
    let roots = [
        ("//", Path::new("/")),
        ("/", &project.workspace),
        ("~/", &project.home),
        ("./", &project.started_in),
    ];
    for (start, root) in roots {
        if let Some(rest) = path.strip_prefix(start) {
            let root = PathPattern::exact(root).ok_or("a pattern cannot name its directory")?;
            return Ok(format!("{}/{rest}", root.trim_end_matches('/')));
        }
    }
    Ok(by_last_components(path))
}

/// byleave judges connections and not addresses, so a denied address denies its whole host.
fn host_of(address: &str) -> Translated {
    let without_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    let host = without_scheme.split('/').next().unwrap_or_default().to_lowercase();
    let patterns = match host.strip_prefix("*.") {
        Some(domain) => vec![domain.to_owned(), host.clone()],
        None if host.is_empty() => vec!["*".into()],
        None => vec![host],
    };
    rule(Subject::Domain, patterns)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(rule: Translated) -> (Subject, String) {
        let rule = rule.unwrap();
        (rule.subject, rule.patterns.join(" | "))
    }

    #[test]
    fn a_flags_denials_cover_what_they_do_in_copilot() {
        let list = "shell(git push), shell(rm:*),write(.env),url(https://*.example.com/a),notes(add),notes";
        let found: Vec<_> = entries(list).into_iter().map(denied_tool).map(shown).collect();
        let expected = [
            (Subject::Command, "git push *"),
            (Subject::Command, "rm *"),
            (Subject::Write, "**/.env"),
            (Subject::Domain, "example.com | *.example.com"),
            (Subject::Tool, "notes-add"),
            (Subject::Tool, "notes-*"),
        ];
        assert_eq!(found, expected.map(|(subject, patterns)| (subject, patterns.to_owned())));
    }

    #[test]
    fn a_selectors_path_starts_at_the_root_that_it_names() {
        let project =
            Project { started_in: "/p/sub".into(), workspace: "/p".into(), home: "/h".into() };
        let paths = ["//etc/**", "/src/**", "~/.ssh/**", "./a", "*.pem"];
        let found = paths.map(|path| shown(selector(&format!("Read({path})"), &project)).1);
        assert_eq!(found, ["/etc/**", "/p/src/**", "/h/.ssh/**", "/p/sub/a", "**/*.pem"]);
    }
}
