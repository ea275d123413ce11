//! Guesses which of a command's arguments are files. In a sandbox, a path that is missed just stays hidden.

use crate::word::Argument;
use byleave_core::mode::Confinement;
use byleave_core::text::base_name;
use std::path::{Path, PathBuf};

/// Options whose value is a pattern or prose, although it may look like a path.
const NOT_PATHS: &[&str] = &[
    "--exclude",
    "--exclude-dir",
    "--ignore",
    "--glob",
    "--grep",
    "--message",
    "-name",
    "-iname",
    "-path",
    "-ipath",
    "-regex",
];

/// To most programs these are prose or patterns too. On the host a path that is missed would go unsealed, so there they
/// count.
const SELDOM_PATHS: &[&str] = &["--title", "--body", "--jq", "--filter", "--ignore-pattern"];

#[rustfmt::skip]
const READERS: &[&str] = &[
    ".", "awk", "base64", "bat", "cat", "curl", "cut", "dd", "diff", "egrep", "grep", "head", "jq", "less", "more", "nl",
    "od", "rg", "rsync", "scp", "sed", "sort", "source", "strings", "tac", "tail", "tar", "wc", "xxd", "zip",
];

pub fn possible_paths(arguments: &[Argument], confinement: Confinement) -> Vec<&str> {
    let is_confined = confinement == Confinement::Sandbox;
    let takes_no_path = |option: &str| {
        NOT_PATHS.contains(&option) || (is_confined && SELDOM_PATHS.contains(&option))
    };
    let program = base_name(arguments[0].text());
    let mut paths: Vec<&str> =
        arguments[0].value.as_deref().filter(|name| name.contains('/')).into_iter().collect();
    if ["echo", "printf", "basename", "dirname", "tr"].contains(&program) {
        return paths;
    }
    let searches = ["grep", "egrep", "rg", "sed", "awk", "jq"].contains(&program)
        || (is_confined && program == "yq");
    // With its pattern attached to an option, a search takes the next word for a file. jq's `-e` is a plain flag.
    let has_pattern = |text: &str| {
        let value = |option: &&str| text.strip_prefix(*option).is_some_and(|it| !it.is_empty());
        !["jq", "yq"].contains(&program) && ["-e", "--regexp=", "--expression="].iter().any(value)
    };
    let mut awaits_pattern = searches;
    for (before, argument) in arguments.iter().map(Argument::text).zip(&arguments[1..]) {
        let text = argument.value.as_deref().unwrap_or_default();
        let is_prose = takes_no_path(before)
            || (program == "git" && ["-m", "-am", "-S", "-G", "grep"].contains(&before))
            || (program == "rg" && before == "-g");
        match text.split_once('=') {
            _ if is_prose || (searches && ["-A", "-B", "-C", "-m"].contains(&before)) => {}
            _ if searches && ["-e", "--regexp", "--expression"].contains(&before) => {
                awaits_pattern = false
            }
            _ if searches && has_pattern(text) => awaits_pattern = false,
            Some((option, value)) if option.starts_with('-') || ["if", "of"].contains(&option) => {
                awaits_pattern &= option != "--file";
                if !takes_no_path(option) {
                    paths.push(value);
                }
            }
            _ if text.starts_with('-') => {}
            _ if std::mem::take(&mut awaits_pattern) && before != "-f" => {}
            _ => paths.push(text.strip_prefix('@').unwrap_or(text)),
        }
    }
    paths
}

/// Whether the command does its job without seeing into the secrets that it names, so that asking would be needless.
pub fn leaves_unread(arguments: &[Argument]) -> bool {
    match base_name(arguments[0].text()) {
        "test" | "[" | "ls" | "stat" => true,
        "git" => arguments.get(1).is_some_and(|subcommand| {
            [
                "add",
                "diff",
                "log",
                "status",
                "check-ignore",
                "ls-files",
                "commit",
                "grep",
                "branch",
                "switch",
                "tag",
            ]
            .contains(&subcommand.text())
        }),
        _ => false,
    }
}

/// Whether the command is there to read the file of this name. To most programs a word can be anything: a branch, a
/// test's name, a key in a document, or a file that they are about to make.
pub fn is_meant_for_reading(arguments: &[Argument], name: &str) -> bool {
    match base_name(arguments[0].text()) {
        "cp" | "mv" => arguments.last().is_none_or(|last| last.value.as_deref() != Some(name)),
        program => READERS.contains(&program),
    }
}

/// How many of git's first arguments change nothing but its pager, or lead to a directory that `is_inside` accepts.
pub fn idle_git_options(arguments: &[Argument], is_inside: impl Fn(&Path) -> bool) -> usize {
    let values = Vec::from_iter(arguments.iter().map(|argument| argument.value.as_deref()));
    let [Some("git"), all @ ..] = values.as_slice() else { return 0 };
    let (mut rest, mut directory) = (all, PathBuf::new());
    loop {
        rest = match rest {
            [Some("--no-pager" | "-P" | "--no-optional-locks"), rest @ ..] => rest,
            // Each `-C` starts from where the one before it has led.
            [Some("-C"), Some(step), rest @ ..] if is_inside(&directory.join(step)) => {
                directory.push(step);
                rest
            }
            _ => return all.len() - rest.len(),
        };
    }
}
