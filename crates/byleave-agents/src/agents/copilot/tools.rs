//! Copilot's tools. Which of them a model gets depends on the model.

use super::settings;
use crate::payload::Payload;
use crate::tool::{self, Change};
use crate::{patch, search, shell};
use byleave_assess::assessor::Assessor;
use byleave_core::effect::Effect;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use serde_json::Value;
use std::path::{Path, PathBuf};

const TALK: &[&str] = &[
    "Agent",
    "AskUserQuestion",
    "TodoWrite",
    "skill",
    "report_intent",
    "task_complete",
    "exit_plan_mode",
    "tool_search_tool",
    "fetch_copilot_cli_documentation",
    "read_bash",
    "stop_bash",
    "list_bash",
    "read_agent",
    "write_agent",
    "list_agents",
    // These reach only Copilot's own records. It refuses the statements that would open another file.
    "sql",
    "session_store_sql",
];

pub fn assess(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let tool = payload.tool_name.clone();
    if tool != "Bash" {
        assessor.places.scratch = own_places(payload, &assessor.places.session.home);
    }
    let file = || Ok::<_, Failure>(absolute(payload, payload.field("path")?));
    match payload.tool_name.as_str() {
        "Bash" => {
            assessor.shell = shell::bin_bash();
            tool::add_line_in(assessor, None, payload.field("command")?)?
        }
        "Read" => {
            let file = PathBuf::from(file()?);
            assessor.places.scratch.extend(tool::long_output_file(&file, is_long_output));
            assessor.add_read(&file)?;
        }
        "Write" => {
            tool::add_change(assessor, &file()?, Change::Content(payload.field("file_text")?))?;
        }
        // A patch comes under the same name as an edit, with its text as the whole input.
        "Edit" => match payload.input.as_str() {
            Some(text) => patch::add(payload, text, assessor)?,
            None => {
                let old = payload.field("old_str")?;
                let new = payload.optional("new_str").unwrap_or_default();
                tool::add_change(assessor, &file()?, Change::Replace { old, new, all: false })?;
            }
        },
        "Glob" => {
            for path in searched_paths(payload)? {
                let directory = absolute(payload, path);
                tool::add_listing(assessor, Some(&directory), payload.optional("pattern"))?
            }
        }
        "Grep" => return grep(payload, assessor),
        "WebFetch" => assessor.add(tool::connection(payload.optional("url"))?),
        "WebSearch" => assessor.add(Effect::Search { tool }),
        // The calls of such a subagent would name only its parent, and so would miss the session's mode and provenance.
        "Agent" if payload.agent_id.is_some() => {
            return Err(
                Failure::refusal("a subagent cannot start another").hint("do this task yourself")
            );
        }
        name if TALK.contains(&name) => assessor.add(Effect::Talk { tool }),
        _ => assessor.add(Effect::Tool { tool }),
    }
    Ok(None)
}

/// The whole input with one field changed, since Copilot takes it in place of the model's.
pub fn with_field(payload: &Payload, field: &str, value: Value) -> Result<Value> {
    let mut input = payload.input.as_object().cloned().ok_or_else(|| {
        Failure::new(format!("the input of {} is not an object", payload.tool_name))
    })?;
    input.insert(field.into(), value);
    Ok(input.into())
}

/// To Copilot, `~` is a directory like any other.
fn absolute(payload: &Payload, path: &str) -> String {
    payload.cwd.join(path).to_string_lossy().into_owned()
}

/// Where Copilot has the model keep its plan and its notes.
fn own_places(payload: &Payload, home: &Path) -> Vec<PathBuf> {
    if payload.session_id.contains(['/', '.']) {
        return Vec::new();
    }
    let sessions = resolve(&settings::directory(home).join("session-state"));
    ["plan.md", "files", "research"]
        .map(|name| sessions.join(&payload.session_id).join(name))
        .into()
}

fn is_long_output(name: &str) -> bool {
    name.contains("-copilot-tool-output-") && name.ends_with(".txt")
}

/// Copilot takes one path or a list, under either of two names. If a path does not exist, it looks for several in its
/// text, and so would search what was not judged.
fn searched_paths(payload: &Payload) -> Result<Vec<&str>> {
    let mut given = Vec::new();
    for field in ["paths", "path"] {
        match &payload.input[field] {
            Value::Null => {}
            Value::Array(several) => given.extend(several),
            one => given.push(one),
        }
    }
    let mut paths = Vec::new();
    for path in given {
        match path.as_str() {
            Some(path) if payload.cwd.join(path).exists() => paths.push(path),
            _ => {
                return Err(Failure::refusal(format!("there is no path {path}"))
                    .hint("give paths that exist, and several as a list"));
            }
        }
    }
    // One name may be ignored for the other, and an empty list means the current directory.
    let is_empty_list = |field: &str| payload.input[field].as_array().is_some_and(Vec::is_empty);
    if paths.is_empty() || is_empty_list("paths") || is_empty_list("path") {
        paths.push(".");
    }
    Ok(paths)
}

fn grep(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let mut directories = Vec::new();
    for path in searched_paths(payload)? {
        let path = payload.cwd.join(path);
        assessor.places.scratch.extend(tool::long_output_file(&path, is_long_output));
        directories.extend(search::add_root(assessor, &path)?);
    }
    let asked_for = payload.optional("glob").filter(|glob| !glob.is_empty());
    match search::only_glob(assessor, &directories, asked_for, "glob")? {
        Some(glob) => with_field(payload, "glob", glob.into()).map(Some),
        None => Ok(None),
    }
}
