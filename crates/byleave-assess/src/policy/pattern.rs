//! Reads a rule's patterns as their author meant them, so that none silently fails to match.

use byleave_core::rule::{PathPattern, RuleSpec, Subject, Verdict};
use byleave_core::text::is_deceptive;
use byleave_host::path::resolve_noting;
use std::path::{Path, PathBuf};

const HOME_SPELLINGS: [&str; 3] = ["~", "$HOME", "${HOME}"];

/// What a match of a pattern does to an action.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Allows,
    Restricts,
}

/// What follows the home directory at the start of the text.
pub(super) fn after_home(text: &str) -> Option<&str> {
    HOME_SPELLINGS
        .iter()
        .filter_map(|home| text.strip_prefix(home))
        .find(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Text that was copied from a page often has no-break spaces or invisible characters in it.
pub(super) fn without_oddities(pattern: &str) -> String {
    let spaced = pattern.replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ");
    spaced.replace(|c: char| is_deceptive(c) && !c.is_ascii(), "").trim().to_owned()
}

pub(super) fn with_home(path: &str, home: &Path) -> String {
    match after_home(path).zip(PathPattern::exact(home)) {
        Some((rest, home)) => format!("{home}{rest}"),
        None => path.to_owned(),
    }
}

/// Why the pattern can never match, if that is so.
pub(super) fn why_useless(subject: Subject, pattern: &str) -> Option<&'static str> {
    let is_variable = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    let first = pattern.split(['/', ' ']).next().unwrap_or_default();
    let variable = first.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    match subject {
        Subject::Read | Subject::Write if variable.is_some_and(is_variable) => {
            Some("starts with a variable, and only $HOME is known; write the path out")
        }
        Subject::Command if first.split_once('=').is_some_and(|(name, _)| is_variable(name)) => {
            Some("starts with an assignment, which is not among a command's words; leave it out")
        }
        _ => None,
    }
}

/// Adds to each pattern the other spellings of what it names.
pub fn add_spellings(rule: &mut RuleSpec, workspace: &Path, home: &Path) {
    let (of_patterns, of_exceptions) = match rule.decision {
        Verdict::Allow => (Purpose::Allows, Purpose::Restricts),
        Verdict::Ask | Verdict::Deny => (Purpose::Restricts, Purpose::Allows),
    };
    for (patterns, purpose) in
        [(&mut rule.patterns, of_patterns), (&mut rule.except, of_exceptions)]
    {
        for pattern in patterns.clone() {
            let others = match rule.subject {
                // `/var/run` is a link that only root can change.
                Subject::Socket if pattern.starts_with("/var/run/") => {
                    vec![pattern.replacen("/var", "", 1)]
                }
                Subject::Read | Subject::Write | Subject::Socket => {
                    Vec::from_iter(behind_links(&pattern, workspace, home, purpose))
                }
                Subject::Command if purpose == Purpose::Restricts => home_spellings(&pattern, home),
                _ => Vec::new(),
            };
            for other in others {
                if !patterns.contains(&other) {
                    patterns.push(other);
                }
            }
        }
    }
}

/// The path that a pattern starts with, if any, and the rest of the pattern.
pub(super) fn split_at_wildcard(pattern: &str) -> Option<(&str, &str)> {
    let pattern = pattern.trim_end_matches('/');
    let fixed_end = match pattern.find(['*', '?', '[']) {
        Some(wildcard) => pattern[..wildcard].rfind('/')?,
        None => pattern.len(),
    };
    (fixed_end > 0).then(|| pattern.split_at(fixed_end))
}

/// Paths are judged after their links are resolved, so a pattern that leads through a link has to be resolved too.
fn behind_links(pattern: &str, workspace: &Path, home: &Path, purpose: Purpose) -> Option<String> {
    let (fixed, rest) = split_at_wildcard(pattern)?;
    let mut links = Vec::new();
    let real = resolve_noting(&workspace.join(fixed), &mut |link, _| links.push(link.to_owned()));
    // A command must not widen a rule by changing a link. No sandbox writes to the home directory or those above it.
    let is_fixed = |link: &PathBuf| link.parent().is_some_and(|parent| home.starts_with(parent));
    if links.is_empty() || (purpose == Purpose::Allows && !links.iter().all(is_fixed)) {
        return None;
    }
    Some(format!("{}{rest}", PathPattern::exact(&real)?))
}

/// A command can name the home directory in several ways, whichever of them the pattern uses.
fn home_spellings(pattern: &str, home: &Path) -> Vec<String> {
    let home = home.to_string_lossy();
    let spelled_out = byleave_core::text::quote(&home);
    let in_home = |word: &'_ str| after_home(word.trim_matches('"')).map(str::to_owned);
    if !pattern.split(' ').any(|word| in_home(word).is_some()) {
        return Vec::new();
    }
    let respell = |spelling: &str| {
        let words = pattern
            .split(' ')
            .map(|word| in_home(word).map_or(word.to_owned(), |rest| format!("{spelling}{rest}")));
        words.collect::<Vec<_>>().join(" ")
    };
    HOME_SPELLINGS.into_iter().chain([spelled_out.as_str()]).map(respell).collect()
}
