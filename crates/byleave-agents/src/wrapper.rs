//! The shell line that takes the place of a granted command.

use crate::hook_command::{Hook, own_command};
use byleave_core::Result;
use byleave_core::text::{base_name, quote, shorten};
use byleave_host::home::Home;
use serde_json::Value;
use std::ffi::OsString;

/// The command that does nothing, and carries a label.
pub const LABEL: &str = ":";
/// How many characters of a command a transcript is given.
pub const MAX_LABEL: usize = 2000;

/// The start of a claim. It is kept short, since transcripts show it: a claim needs only the socket.
pub fn claim_command(home: &Home) -> Result<Vec<String>> {
    own_command(&["claim"], &Home::at(&home.state)?)
}

/// What a claim does about the directory in which its command ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Directory {
    /// The next command starts there.
    Kept,
    /// The model is told if it differs. A line that could keep it would stay in the agent's built-in sandbox.
    Reported,
    /// The directory is dropped, as it is for any command in the background.
    Ignored,
}

impl Directory {
    pub const ALL: [Self; 3] = [Self::Kept, Self::Reported, Self::Ignored];

    /// It follows the [`claim_command`].
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Self::Kept => Some("--keep-directory"),
            Self::Reported => Some("--report-directory"),
            Self::Ignored => None,
        }
    }
}

/// The ticket in a command line, if that is a claim as byleave's own wrappers spell it.
pub fn claim_in(command_line: &[OsString]) -> Option<(&str, Directory)> {
    let words: Vec<&str> = command_line.iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    let [_, "claim", "--home", _, ref flags @ .., "--", ticket] = words[..] else { return None };
    let directory = Directory::ALL.into_iter().find(|it| it.flag().as_slice() == flags)?;
    Some((ticket, directory))
}

/// All of a claim but its ticket. After `--` no argument can change where the claim goes.
pub fn claim_prefix(home: &Home) -> Result<Vec<String>> {
    Ok(claim_command(home)?.into_iter().chain(["--".into()]).collect())
}

/// As [`claim_prefix`], for a labelled wrapper. An agent's rules may match no program whose name is in quotes.
pub fn labelled_prefix(home: &Home) -> Result<Vec<String>> {
    let mut words = claim_prefix(home)?;
    if quote(&words[0]) != words[0] {
        words.insert(0, "exec".into());
    }
    Ok(words)
}

/// Quotes a word without a backslash, since an agent's rules may match no line that has an escape in it.
fn quote_plainly(word: &str) -> String {
    if !word.contains('\'') {
        return quote(word);
    }
    let (mut quoted, mut rest) = (String::new(), word);
    // Each piece gets the kind of quotes that reaches furthest, so that a person can still read it.
    while !rest.is_empty() {
        let in_single = rest.find('\'').unwrap_or(rest.len());
        let in_double = rest.find(['"', '$', '`', '\\']).unwrap_or(rest.len());
        let (mark, end) = if in_double > in_single { ('"', in_double) } else { ('\'', in_single) };
        quoted += &format!("{mark}{}{mark}", &rest[..end]);
        rest = &rest[end..];
    }
    quoted
}

fn claim_line(prefix: &[String], ticket: &str) -> String {
    let words = prefix.iter().map(String::as_str).chain([ticket]);
    words.map(quote_plainly).collect::<Vec<_>>().join(" ")
}

fn with_label(prefix: &[String], ticket: &str, label: &str) -> String {
    format!("{LABEL} {}\n{}", quote_plainly(label), claim_line(prefix, ticket))
}

/// For an agent that shows the wrapper in its transcript. The command comes first, as a label that nothing runs.
pub fn labelled(hook: &Hook, ticket: &str, command: &str) -> Result<String> {
    let label = shorten(command, MAX_LABEL);
    if hook.revision < 2 {
        // No rule of the agent's allows the label's command.
        let claim = claim_line(&claim_prefix(&hook.home)?, ticket);
        return Ok(format!("{claim} {}", quote_plainly(&label)));
    }
    Ok(with_label(&labelled_prefix(&hook.home)?, ticket, &label))
}

/// The label of a wrapper, which may itself be the argument of a shell. Only byleave's own spelling counts, or a
/// model could have any command shown as a harmless one.
fn label_of(text: &str, prefix: &[String]) -> Option<String> {
    match &words_of_wrapper(text)?[..] {
        [shell, flag, line]
            if ["bash", "zsh", "sh"].contains(&base_name(shell))
                && ["-c", "-lc"].contains(&flag.as_str()) =>
        {
            label_of_bare_wrapper(line, prefix)
        }
        _ => label_of_bare_wrapper(text, prefix),
    }
}

fn label_of_bare_wrapper(text: &str, prefix: &[String]) -> Option<String> {
    let [_, label, .., ticket] = &words_of_wrapper(text)?[..] else { return None };
    (with_label(prefix, ticket, label) == text.trim_matches('`')).then(|| label.clone())
}

/// `None` for text that cannot be a wrapper, which spares splitting it.
fn words_of_wrapper(text: &str) -> Option<Vec<String>> {
    if text.contains("claim --home") { shlex::split(text.trim_matches('`')) } else { None }
}

/// Puts each wrapper's label in its place, and says whether it found any.
pub fn unwrap_all(value: &mut Value, prefix: &[String]) -> bool {
    let inner: Vec<&mut Value> = match value {
        Value::String(text) => {
            let Some(label) = label_of(text, prefix) else { return false };
            *text = label;
            return true;
        }
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => return false,
    };
    let mut found = false;
    for value in inner {
        found |= unwrap_all(value, prefix);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use byleave_core::text::quote_all;

    #[test]
    fn only_a_true_wrapper_is_shown_as_its_label() {
        let prefix = ["/bin/byleave", "claim", "--home", "/state", "--"].map(String::from);
        let shown = |line: &str| label_of(line, &prefix);
        let wrapper = ": 'ls -l'\n/bin/byleave claim --home /state -- ticket";
        assert_eq!(shown(wrapper).as_deref(), Some("ls -l"));
        assert_eq!(shown(&quote_all(["/bin/bash", "-lc", wrapper])).as_deref(), Some("ls -l"));
        assert_eq!(shown(&format!("rm -r src; {wrapper}")), None);
        assert_eq!(shown(&wrapper.replace('\n', "; rm -r src\n")), None);
        assert_eq!(shown(&wrapper.replace("ticket", "\"$(rm -r src)\"")), None);
        assert_eq!(shown(&quote_all(["rm", "-r", "src", wrapper])), None);
    }

    #[test]
    fn bash_reads_every_short_label_as_one_word_and_runs_none_of_it() {
        let alphabet = ["", "'", "\"", "\\", "$", "`", "\n", " ", "!", "a"];
        let labels: Vec<String> = (0..10_000)
            .map(|number: usize| {
                [1, 10, 100, 1000].map(|place| alphabet[number / place % 10]).concat()
            })
            .collect();
        for labels in labels.chunks(2000) {
            let words: Vec<String> = labels.iter().map(|label| quote_plainly(label)).collect();
            let line = format!("printf '%s\\0' {}", words.join(" "));
            let output = std::process::Command::new("bash").args(["-c", &line]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), labels.join("\0") + "\0");
        }
    }
}
