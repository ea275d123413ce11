//! The line that takes the place of a granted command. Claude Code shows the original, so it needs no label.

use super::settings;
use crate::hook_command::Hook;
use crate::payload::Payload;
use crate::project::Project;
use crate::wrapper::{Directory, claim_command};
use byleave_core::Result;
use byleave_core::text::{base_name, quote, quote_all};
use byleave_host::home::Home;
use serde_json::Value;

/// Claude Code judges a status by the line's last command, and for these it takes 1 for an answer, not a failure.
const ANSWERING: &[&str] = &["grep", "egrep", "fgrep", "rg", "find", "diff", "test", "["];
/// One of them that the shell has built in, so that no program on `PATH` runs outside the sandbox.
const ANSWERING_END: &str = "test byleave";
const MOVING: &[&str] = &["cd", "pushd", "popd", "source", "."];

pub fn is_background(payload: &Payload) -> bool {
    payload.tool_name == "Monitor" || payload.input["run_in_background"] == true
}

fn line(claim: &[String], home: &Home, ticket: &str, directory: Directory) -> String {
    let claim = quote_all(claim.iter().map(String::as_str).chain(directory.flag()));
    if directory != Directory::Kept {
        return format!("{claim} -- {ticket}");
    }
    let link = quote(&home.directory_link(ticket).to_string_lossy());
    format!("{claim} -- {ticket} && {{ builtin cd -P {link} 2>/dev/null || :; }}")
}

/// The wrapper for a command whose failing status Claude Code should take for an answer.
fn with_answering_end(line: &str) -> String {
    format!("{line} && {ANSWERING_END}")
}

/// The entries of `sandbox.excludedCommands` that let a wrapper out of Claude Code's sandbox. There are none if
/// byleave's path needs quotes, since no entry matches such a program.
pub fn exclusions(home: &Home) -> Result<Vec<String>> {
    let program = &claim_command(home)?[0];
    if quote(program) != *program {
        return Ok(Vec::new());
    }
    Ok(vec![format!("{program} claim *"), ANSWERING_END.into()])
}

/// Whether the entry is one of those, wherever byleave was when it was installed.
pub fn is_exclusion(entry: &str) -> bool {
    entry == ANSWERING_END
        || entry
            .strip_suffix(" claim *")
            .is_some_and(|program| base_name(program).starts_with("byleave"))
}

fn ends_in_answer(command: &str) -> bool {
    let words = byleave_shell::last_command(command);
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["git", "grep" | "diff", ..] => true,
        [program, ..] => ANSWERING.contains(program),
        [] => false,
    }
}

/// Whether to rely on the exclusions, where Claude Code's sandbox is on. The other way out of it is
/// `dangerouslyDisableSandbox`, for which Claude Code flashes a dialog until the hook has answered.
fn goes_by_exclusion(payload: &Payload, hook: &Hook) -> Result<bool> {
    let started_in = byleave_host::caller::claimed_variable("CLAUDE_PROJECT_DIR")
        .map_or(payload.cwd.clone(), Into::into);
    let project = Project::at(&started_in)?;
    let files = match hook.launch {
        Some(_) => settings::managed_files(&project.home),
        None => settings::files(&project),
    };
    let all = settings::read_all(&files)?;
    let is =
        |key: &str, value: bool| settings::effective(&all, key).is_some_and(|set| *set == value);
    if !is("/sandbox/enabled", true) || hook.revision < 2 || exclusions(&hook.home)?.is_empty() {
        return Ok(false);
    }
    let mut words =
        payload.field("command")?.split(|c: char| c.is_whitespace() || ";&|({".contains(c));
    let may_move = !is_background(payload) && words.any(|word| MOVING.contains(&word));
    // In auto mode that dialog is not a hook's to answer: a model would judge the wrapper, or the user would have to.
    let is_auto = payload.permission_mode.as_deref() == Some("auto");
    Ok(!may_move || is_auto || is("/sandbox/allowUnsandboxedCommands", false))
}

pub fn wrap(payload: &Payload, hook: &Hook, ticket: &str) -> Result<Value> {
    let is_excluded = goes_by_exclusion(payload, hook)?;
    let directory = match (is_background(payload), is_excluded) {
        (true, _) => Directory::Ignored,
        (false, true) => Directory::Reported,
        (false, false) => Directory::Kept,
    };
    let mut wrapper = line(&claim_command(&hook.home)?, &hook.home, ticket, directory);
    if directory != Directory::Ignored && ends_in_answer(payload.field("command")?) {
        wrapper = with_answering_end(&wrapper);
    }
    let mut input = payload.input.clone();
    input["command"] = wrapper.into();
    if payload.tool_name == "Bash" {
        input["dangerouslyDisableSandbox"] = (!is_excluded).into();
        // A notice about a command in the background names it by this, or else by the wrapper.
        if payload.optional("description").is_none_or(str::is_empty) {
            input["description"] = payload.input["command"].clone();
        }
    }
    Ok(input)
}

/// The ticket, if the line is exactly one of byleave's wrappers.
pub fn ticket_in(text: &str, home: &Home) -> Option<String> {
    let claim = claim_command(home).ok()?;
    let after_claim = text.strip_prefix(&quote_all(&claim))?;
    let ticket =
        after_claim.split_once(" -- ")?.1.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
    let is_wrapper = Directory::ALL.into_iter().any(|directory| {
        let line = line(&claim, home, ticket, directory);
        line == text || with_answering_end(&line) == text
    });
    is_wrapper.then(|| ticket.to_owned())
}
