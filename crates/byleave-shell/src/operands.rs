//! Guesses which of a command's arguments are files. In a sandbox, a path that is missed just stays hidden.

use crate::word::Argument;
use byleave_core::text::base_name;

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

pub fn possible_paths(arguments: &[Argument]) -> Vec<&str> {
    let program = base_name(arguments[0].text());
    let mut paths: Vec<&str> =
        arguments[0].value.as_deref().filter(|name| name.contains('/')).into_iter().collect();
    if ["echo", "printf", "basename", "dirname", "tr"].contains(&program) {
        return paths;
    }
    let searches = ["grep", "egrep", "rg", "sed", "awk", "jq"].contains(&program);
    // With its pattern attached to an option, a search takes the next word for a file. jq's `-e` is a plain flag.
    let has_pattern = |text: &str| {
        let value = |option: &&str| text.strip_prefix(*option).is_some_and(|it| !it.is_empty());
        program != "jq" && ["-e", "--regexp=", "--expression="].iter().any(value)
    };
    let mut awaits_pattern = searches;
    for (before, argument) in arguments.iter().map(Argument::text).zip(&arguments[1..]) {
        let text = argument.value.as_deref().unwrap_or_default();
        let is_prose = NOT_PATHS.contains(&before)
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
                if !NOT_PATHS.contains(&option) {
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
            ["add", "diff", "log", "status", "check-ignore", "ls-files", "commit"]
                .contains(&subcommand.text())
        }),
        _ => false,
    }
}

/// Whether all that the command does to the named file is to make it or remove it.
pub fn only_makes_or_removes(arguments: &[Argument], name: &str) -> bool {
    match base_name(arguments[0].text()) {
        "touch" | "tee" | "rm" => true,
        "cp" | "mv" => arguments.last().is_some_and(|last| last.value.as_deref() == Some(name)),
        _ => false,
    }
}
