//! Gemini CLI's tools, and its spelling of a hook's events and answers.

pub(crate) mod launch;
pub(crate) mod policy;

use crate::codex;
use crate::hook::Adapter;
use crate::payload::Payload;
use crate::tool::{self, Change};
use byleave_assess::assessor::Assessor;
use byleave_assess::home::Home;
use byleave_assess::place::resolve;
use byleave_core::effect::Effect;
use byleave_core::text::quote_all;
use byleave_core::{Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Its name for each event, and the other agents'.
pub(crate) const EVENTS: &[(&str, &str)] = &[
    ("SessionStart", "SessionStart"),
    ("BeforeAgent", "UserPromptSubmit"),
    ("BeforeTool", "PreToolUse"),
    ("AfterTool", "PostToolUse"),
    ("AfterAgent", "Stop"),
    ("SessionEnd", "SessionEnd"),
];
const TALK: &[&str] = &[
    "write_todos",
    "ask_user",
    "update_topic",
    "enter_plan_mode",
    "exit_plan_mode",
    "activate_skill",
    "invoke_agent",
    "complete_task",
    "get_internal_docs",
    "list_background_processes",
    "read_background_output",
];

pub(crate) struct Gemini;

pub(crate) fn config_directory(home: &Path) -> PathBuf {
    std::env::var_os("GEMINI_CLI_HOME")
        .map_or_else(|| home.to_owned(), PathBuf::from)
        .join(".gemini")
}

pub(crate) fn is_talk(tool: &str) -> bool {
    TALK.contains(&tool) || tool.starts_with("tracker_")
}

/// Gemini decodes `%2E` and drops a NUL or a leading `@`, so it would open another file than was judged.
pub(crate) fn literal_path(path: &str, cwd: &Path) -> Result<PathBuf> {
    let whole = cwd.join(path);
    let has_escape = whole
        .as_os_str()
        .as_encoded_bytes()
        .windows(3)
        .any(|bytes| bytes[0] == b'%' && bytes[1..].iter().all(u8::is_ascii_hexdigit));
    if has_escape || path.contains('\0') || path.starts_with('@') || path.starts_with("file:") {
        return Err(Failure::refusal("this path is not plain, so Gemini may take it for another")
            .hint("give the absolute path with no % escape, or use a shell command"));
    }
    Ok(whole)
}

/// Where Gemini has the model read long output, and write plans.
fn own_directories(payload: &Payload, home: &Path) -> Vec<PathBuf> {
    let project = payload.transcript_path.as_deref().and_then(|file| file.ancestors().nth(2));
    let temporary = resolve(&config_directory(home).join("tmp"));
    match project.map(resolve) {
        Some(project)
            if project.parent() == Some(&temporary) && !payload.session_id.contains(['/', '.']) =>
        {
            vec![project.join("tool-outputs"), project.join(&payload.session_id).join("plans")]
        }
        _ => Vec::new(),
    }
}

impl Adapter for Gemini {
    fn assess(
        &self,
        payload: &Payload,
        assessor: &mut Assessor<'_>,
        _: bool,
        shown: bool,
    ) -> Result<Option<Value>> {
        let tool = payload.tool_name.clone();
        let path = |path: &str| {
            literal_path(path, &payload.cwd).map(|path| path.to_string_lossy().into_owned())
        };
        let file = || path(payload.field("file_path")?);
        let directory = || payload.optional("dir_path").map(path).transpose();
        if tool != "run_shell_command" {
            assessor.places.scratch = own_directories(payload, &assessor.places.session.home);
        }
        match payload.tool_name.as_str() {
            "run_shell_command" => {
                tool::add_line_in(assessor, directory()?.as_deref(), payload.field("command")?)?
            }
            "read_file" => _ = assessor.file(Path::new(&file()?), false)?,
            "write_file" => {
                _ = tool::add_change(
                    assessor,
                    &file()?,
                    Change::Content(payload.field("content")?),
                    shown,
                )?
            }
            // It would look all over the project for a file whose path ends like this one.
            "replace"
                if !payload.field("old_string")?.is_empty() && !Path::new(&file()?).exists() =>
            {
                return Err(Failure::refusal(format!("there is no file {}", file()?))
                    .hint("give its absolute path"));
            }
            "replace" => {
                let change =
                    Change::replacing(payload, ["old_string", "new_string", "allow_multiple"])?;
                tool::add_change(assessor, &file()?, change, shown)?;
            }
            "glob" | "list_directory" => {
                tool::add_listing(assessor, directory()?.as_deref(), payload.optional("pattern"))?
            }
            "grep_search" | "read_many_files" => {
                return Err(Failure::refusal("this tool cannot be kept from printing secrets")
                    .hint("use a shell command, such as grep or cat"));
            }
            "web_fetch" => {
                let words = ["url", "prompt"]
                    .iter()
                    .filter_map(|field| payload.optional(field))
                    .flat_map(str::split_whitespace);
                let connections = words
                    .filter(|word| word.contains("://"))
                    .map(|word| tool::connection(Some(word)))
                    .collect::<Result<Vec<_>>>()?;
                assessor.action.effects.extend(if connections.is_empty() {
                    vec![Effect::Tool { tool }]
                } else {
                    connections
                });
            }
            "google_web_search" => assessor.add(Effect::Search { tool }),
            name if is_talk(name) => assessor.add(Effect::Talk { tool }),
            _ => assessor.add(Effect::Tool { tool }),
        }
        Ok(None)
    }

    /// With no label, since Gemini refuses some text even inside quotes. This replaces the whole input. The claim
    /// sets the directory itself, and `additional_permissions` is about Gemini's own sandbox.
    fn wrap(&self, payload: &Payload, home: &Home, ticket: &str) -> Result<Value> {
        let mut input =
            json!({ "command": format!("{} {ticket}", quote_all(codex::claim_prefix(home)?)) });
        for field in ["is_background", "delay_ms"] {
            if let Some(value) = payload.input.get(field) {
                input[field] = value.clone();
            }
        }
        Ok(input)
    }

    fn is_background(&self, payload: &Payload) -> bool {
        payload.input["is_background"] == true
    }

    fn spell(&self, mut answer: Value) -> Value {
        let specific = answer["hookSpecificOutput"].take();
        let event = EVENTS
            .iter()
            .find(|(_, common)| specific["hookEventName"] == *common)
            .map(|(own, _)| *own);
        answer["hookSpecificOutput"] = json!({ "hookEventName": event });
        if specific["permissionDecision"] == "deny" {
            (answer["decision"], answer["reason"]) =
                ("deny".into(), specific["permissionDecisionReason"].clone());
        }
        for (own, common) in
            [("tool_input", "updatedInput"), ("additionalContext", "additionalContext")]
                .into_iter()
                .filter(|(_, common)| !specific[*common].is_null())
        {
            answer["hookSpecificOutput"][own] = specific[common].clone();
        }
        answer
    }
}
