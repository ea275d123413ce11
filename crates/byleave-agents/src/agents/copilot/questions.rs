//! Answers the question that Copilot asks about a change, a fetch or an MCP tool after the hook has allowed it.
//!
//! The question has no id and another form than its call, and a patch raises one for each file, so the gate cannot
//! match the two. The session's supervisor remembers the questions that are due instead. Any other is left to
//! Copilot's own dialog, which so still stands before a call that the hook has missed.

use super::wrapper;
use crate::hook_command::Hook;
use crate::patch;
use crate::payload::Payload;
use crate::reply::Reply;
use crate::rpc::lock;
use serde_json::Value;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Mutex;

/// Many calls raise no question, and they must not fill memory.
const MAX_EXPECTED: usize = 1000;

/// Each with the id of its session. The oldest comes first.
static EXPECTED: Mutex<VecDeque<(String, Question)>> = Mutex::new(VecDeque::new());

#[derive(PartialEq)]
enum Question {
    Change(PathBuf),
    Fetch(Option<url::Url>),
    Tool { name: String, input: Value },
}

impl Question {
    fn change(payload: &Payload, path: &str) -> Self {
        Self::Change(byleave_host::path::tidy(&payload.cwd.join(path)))
    }

    fn fetch(payload: &Payload) -> Self {
        Self::Fetch(payload.optional("url").and_then(|address| address.parse().ok()))
    }

    /// An MCP tool is `server-tool` in its call, and `server/tool` in the question.
    fn tool(payload: &Payload) -> Self {
        let name = payload.tool_name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self::Tool { name, input: payload.input.clone() }
    }
}

/// Notes the questions that an allowed call will raise.
pub fn expect_about(call: &Payload) {
    let questions = match (call.tool_name.as_str(), call.input.as_str()) {
        ("Edit", Some(patch)) => {
            let mut paths: Vec<&str> = patch::paths(patch).iter().map(|(path, _)| *path).collect();
            paths.dedup();
            paths.into_iter().map(|path| Question::change(call, path)).collect()
        }
        ("Edit" | "Write", _) => {
            Vec::from_iter(call.optional("path").map(|path| Question::change(call, path)))
        }
        ("WebFetch", _) => vec![Question::fetch(call)],
        ("Bash" | "Read" | "Glob" | "Grep", _) => Vec::new(),
        _ => vec![Question::tool(call)],
    };
    let mut expected = lock(&EXPECTED);
    let surplus = expected.len().saturating_sub(MAX_EXPECTED);
    expected.drain(..surplus);
    expected.extend(questions.into_iter().map(|question| (call.session_id.clone(), question)));
}

/// Says yes, once, to a question that was expected.
pub fn answer(payload: &Payload) -> Reply {
    let question = match (payload.tool_name.as_str(), payload.optional("file_path")) {
        ("edit", Some(path)) => Question::change(payload, path),
        ("web_fetch", _) => Question::fetch(payload),
        _ => Question::tool(payload),
    };
    let asked = (payload.session_id.clone(), question);
    let mut expected = lock(&EXPECTED);
    let Some(position) = expected.iter().position(|due| *due == asked) else {
        return Reply::Nothing;
    };
    expected.remove(position);
    Reply::Allow(None)
}

/// Copilot asks about any command that is not a wrapper only if the hook has given no verdict. The command would
/// then run outside a command's sandbox, and unasked if Copilot takes it for harmless, as it does `cat .env`.
pub fn answer_about_command(payload: &Payload, hook: &Hook) -> Reply {
    if wrapper::is_genuine(payload.optional("command").unwrap_or_default(), &hook.home) {
        // The gate has granted this, and one of the user's own hooks or rules wants to ask as well.
        return Reply::Nothing;
    }
    let reason =
        "this command has not passed the gate, since byleave's hook gave no verdict in time";
    Reply::Refuse { reason: reason.into(), stop: false }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn is_allowed(session: &str, file: &str) -> bool {
        let question = json!({
            "hookName": "permissionRequest",
            "sessionId": session,
            "cwd": "/project",
            "toolName": "edit",
            "toolInput": { "file_path": file, "diff": "" },
        });
        let question = Payload::parse(question.to_string().as_bytes()).unwrap();
        matches!(answer(&question), Reply::Allow(None))
    }

    #[test]
    fn each_file_of_an_allowed_patch_gets_one_yes_in_its_own_session() {
        let call = json!({
            "hook_event_name": "PreToolUse",
            "session_id": "one",
            "cwd": "/project",
            "tool_name": "Edit",
            "tool_input": "*** Begin Patch\n*** Add File: a\n+x\n*** Delete File: src/../b\n*** End Patch\n",
        });
        expect_about(&Payload::parse(call.to_string().as_bytes()).unwrap());
        assert!(!is_allowed("two", "/project/a") && !is_allowed("one", "/project/c"));
        assert!(is_allowed("one", "/project/a") && is_allowed("one", "/project/b"));
        assert!(!is_allowed("one", "/project/a"));
    }
}
