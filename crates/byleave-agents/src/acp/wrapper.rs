//! Stands between codex-acp and Codex, and takes byleave's wrappers out of what the editor is shown.

use byleave_core::text::{OsText, base_name, quote_all};
use byleave_core::{Doing, Failure, Result};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The name of the link to byleave that codex-acp is given as Codex.
pub const NAME: &str = "byleave-codex";
/// Beside the link: the real Codex and the flags for it, as JSON.
const SETUP: &str = "codex.json";

pub(super) fn prepare(
    directory: &Path,
    codex: &Path,
    flags: impl Iterator<Item = OsString>,
) -> Result<PathBuf> {
    let (link, words) = (
        directory.join(NAME),
        [OsText::from(codex)].into_iter().chain(flags.map(OsText::from)).collect::<Vec<_>>(),
    );
    let program = byleave_assess::home::own_program()?;
    let linked = std::fs::write(directory.join(SETUP), json!(words).to_string())
        .and_then(|()| std::os::unix::fs::symlink(program, &link));
    linked.doing("set up Codex's wrapper").map(|()| link)
}

/// Runs Codex with the hooks, and keeps its own protections on in each turn, whichever mode codex-acp is in.
pub fn run(link: &Path, arguments: &[OsString]) -> Result<u8> {
    let words: Vec<OsText> = serde_json::from_slice(
        &std::fs::read(link.with_file_name(SETUP)).doing("read the wrapper's setup")?,
    )
    .doing("read the wrapper's setup")?;
    let (codex, flags) =
        words.split_first().ok_or_else(|| Failure::new("the wrapper's setup is empty"))?;
    let mut child = Command::new(codex.path())
        .args(arguments)
        .args(flags.iter().map(|flag| flag.as_os_str()))
        .stdin(Stdio::piped())
        .spawn()
        .doing("start Codex")?;
    let mut input = child.stdin.take().ok_or_else(|| Failure::new("Codex has no input"))?;
    let restrain = |line: String| match serde_json::from_str::<Value>(&line) {
        Ok(mut message) if message["method"] == "turn/start" && message["params"].is_object() => {
            let params = &mut message["params"];
            (params["approvalPolicy"], params["approvalsReviewer"], params["sandboxPolicy"]) =
                ("on-request".into(), "user".into(), json!({ "type": "readOnly" }));
            message.to_string()
        }
        _ => line,
    };
    std::thread::spawn(move || {
        std::io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| input.write_all(format!("{}\n", restrain(line)).as_bytes()))
    });
    Ok(child
        .wait()
        .doing("wait for Codex")?
        .code()
        .and_then(|code| code.try_into().ok())
        .unwrap_or(125))
}

/// The label of a wrapper, which may itself be the argument of a shell. Only byleave's own spelling counts, or a
/// model could have any command shown as a harmless one.
fn original(text: &str, claim: &[String], in_shell: bool) -> Option<String> {
    let text = Some(text.trim_matches('`')).filter(|text| text.contains("claim --home"))?;
    let words = shlex::split(text)?;
    match (words.strip_prefix(claim), &words[..]) {
        (Some([_ticket, label]), _) if quote_all(&words) == text => Some(label.clone()),
        (None, [shell, flag, line])
            if !in_shell
                && ["bash", "zsh", "sh"].contains(&base_name(shell))
                && ["-c", "-lc"].contains(&flag.as_str()) =>
        {
            original(line, claim, true)
        }
        _ => None,
    }
}

/// Says whether it found any.
pub(super) fn unwrap_all(value: &mut Value, claim: &[String]) -> bool {
    let inner: Vec<&mut Value> = match value {
        Value::String(text) => {
            return original(text, claim, false).map(|line| *text = line).is_some();
        }
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => return false,
    };
    inner.into_iter().fold(false, |found, value| found | unwrap_all(value, claim))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_true_wrapper_is_shown_as_its_label() {
        let claim = ["/bin/byleave", "claim", "--home", "/state", "--"].map(String::from);
        let shown = |line: &str| original(line, &claim, false);
        let wrapper = "/bin/byleave claim --home /state -- ticket 'ls -l'";
        assert_eq!(shown(wrapper).as_deref(), Some("ls -l"));
        assert_eq!(shown(&quote_all(["/bin/bash", "-lc", wrapper])).as_deref(), Some("ls -l"));
        assert_eq!(shown(&format!("rm -r src; {wrapper}")), None);
        assert_eq!(shown(&wrapper.replace("ticket", "\"$(rm -r src)\"")), None);
        assert_eq!(shown(&quote_all(["rm", "-r", "src", wrapper])), None);
    }
}
