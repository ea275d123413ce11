//! Writes rules as a policy file has them.

use crate::local;
use byleave_assess::policy;
use byleave_core::Result;
use byleave_core::rule::RuleSpec;
use byleave_core::text::escape;
use std::path::Path;

/// A longer list has a line for each item.
const MAX_LINE: usize = 100;

fn list(key: impl std::fmt::Display, items: &[String]) -> String {
    let quoted =
        Vec::from_iter(items.iter().map(|item| toml::Value::from(item.as_str()).to_string()));
    match format!("{key} = [{}]\n", quoted.join(", ")) {
        _ if items.is_empty() => String::new(),
        line if line.len() <= MAX_LINE => line,
        _ => format!("{key} = [\n  {},\n]\n", quoted.join(",\n  ")),
    }
}

/// A rule under its comment, if it has one.
pub fn rule(rule: &RuleSpec, comment: &str) -> String {
    let mut text =
        if comment.is_empty() { String::new() } else { format!("# {}\n", escape(comment)) };
    text += &format!("[[rule]]\ndecision = \"{}\"\n", rule.decision);
    text += &list(rule.subject, &rule.patterns);
    text += &list("except", &rule.except);
    if let Some(message) = rule.message.as_deref() {
        text += &format!("message = {}\n", toml::Value::from(message));
    }
    text += &list("secrets", &rule.secrets);
    if rule.host {
        text += "host = true\n";
    }
    text
}

/// Adds lines to a policy file, in its own line endings, unless that would make it invalid.
pub fn append(file: &Path, lines: &str, workspace: &Path) -> Result<()> {
    let mut text = policy::read(file)?.unwrap_or_default();
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let gap = if text.is_empty() { "" } else { "\n" };
    text += &format!("{gap}{lines}").replace('\n', line_end);
    local::parse(Some(&text), file, workspace)?;
    byleave_agents::settings::write(file, Some(&text))
}
