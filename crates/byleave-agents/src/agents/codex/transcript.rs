//! Finds the options of a shell call, which Codex leaves out of a hook's input, at the end of its transcript.
//!
//! They only choose what is asked for and which shell runs it, so a wrong reading lets nothing past the gate.

use crate::payload::Payload;
use serde_json::Value;
use std::io::{Read, Seek, SeekFrom};

/// Room for the longest command, and for the calls that were made together with it.
const MAX_TAIL: u64 = 1 << 20;
/// How many closing braces are tried as the end of a call's options in a script.
const MAX_ENDS: usize = 16;

/// The arguments that the model gave `exec_command`, or null.
pub fn options_of(payload: &Payload) -> Value {
    let tail = read_tail(payload).unwrap_or_default();
    let calls = tail
        .lines()
        .rev()
        .filter(|line| line.contains("\"function_call\"") || line.contains("\"custom_tool_call\""))
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    for call in calls.map(|mut line| line["payload"].take()) {
        match (call["arguments"].as_str(), call["input"].as_str()) {
            (Some(arguments), _) if call["call_id"].as_str() == payload.tool_use_id.as_deref() => {
                return serde_json::from_str(arguments).unwrap_or_default();
            }
            // In code mode the call comes from the newest script, and has an id that the transcript lacks.
            (_, Some(script)) if call["name"] == "exec" => {
                return options_in_script(script, payload.optional("command").unwrap_or_default());
            }
            _ => {}
        }
    }
    Value::Null
}

fn read_tail(payload: &Payload) -> Option<String> {
    let mut file = byleave_host::file::open_regular(payload.transcript_path.as_ref()?).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(MAX_TAIL))).ok()?;
    let mut tail = Vec::new();
    file.take(MAX_TAIL).read_to_end(&mut tail).ok()?;
    Some(String::from_utf8_lossy(&tail).into())
}

/// Where the command is computed, its call is known only if every such call in the script has the same options.
fn options_in_script(script: &str, command: &str) -> Value {
    let mut computed = Vec::new();
    for call in script.split("exec_command(").skip(1) {
        let mut ends = call
            .match_indices('}')
            .filter(|(end, _)| call[end + 1..].trim_start().starts_with(')'));
        let literal = ends.by_ref().take(MAX_ENDS).find_map(|(end, _)| {
            jsonc_parser::parse_to_serde_value::<Value>(&call[..=end], &Default::default()).ok()
        });
        match literal {
            Some(options) if options["cmd"] == command => return options,
            Some(_) => {}
            None => computed.push(call.contains("require_escalated")),
        }
    }
    if !computed.is_empty() && !computed.contains(&false) {
        serde_json::json!({ "sandbox_permissions": "require_escalated" })
    } else {
        Value::Null
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_call_that_asks_to_leave_the_sandbox_does() {
        let leaves = |script: &str, command: &str| {
            options_in_script(script, command)["sandbox_permissions"] == "require_escalated"
        };
        let two = r#"await tools.exec_command({cmd: "ls"});
            text(await tools.exec_command({ cmd: 'awk "{print})"', sandbox_permissions: "require_escalated", }))"#;
        assert_eq!([leaves(two, "ls"), leaves(two, "awk \"{print})\"")], [false, true]);
        assert!(!leaves(
            r#"tools.exec_command({cmd: "grep require_escalated a"})"#,
            "grep require_escalated a"
        ));
        assert!(leaves(
            "tools.exec_command({cmd: `git push ${to}`, sandbox_permissions: 'require_escalated'})",
            "git push a"
        ));
        assert!(!leaves(
            "tools.exec_command({cmd}); tools.exec_command({cmd: b, sandbox_permissions: 'require_escalated'})",
            "ls"
        ));
    }
}
