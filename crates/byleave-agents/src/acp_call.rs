//! What a tool call or a terminal does, as far as an agent's description of it shows.

use crate::tool::{self, Change};
use byleave_assess::assessor::Assessor;
use byleave_core::effect::Effect;
use byleave_core::text::{digest, quote, quote_all};
use byleave_core::{Failure, Result};
use serde_json::{Value, json};
use std::path::Path;

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn field<'v>(value: &'v Value, name: &str) -> Result<&'v str> {
    value[name].as_str().ok_or_else(|| Failure::new(format!("the request has no text `{name}`")))
}

pub(crate) fn is_finished(update: &Value) -> bool {
    update["status"] == "completed" || update["status"] == "failed"
}

fn diffs(call: &Value) -> impl Iterator<Item = &Value> {
    items(&call["content"]).filter(|content| content["type"] == "diff")
}

fn locations(call: &Value) -> impl Iterator<Item = &str> {
    items(&call["locations"]).filter_map(|location| location["path"].as_str())
}

/// Some agents have the tool's name only at the start of the call's id.
pub(crate) fn tool_name(call: &Value) -> Option<&str> {
    call["name"].as_str().or_else(|| Some(call["toolCallId"].as_str()?.split_once("__")?.0))
}

/// Where the description is not enough, the call is an outside tool.
pub(crate) fn assess(call: &Value, assessor: &mut Assessor<'_>) -> Result<()> {
    let title = call["title"].as_str().unwrap_or("unnamed");
    let tool = tool_name(call).unwrap_or(title).to_owned();
    let kind = call["kind"].as_str();
    // Some agents label a command by what they take it to do, such as `read`. Others have it only as the title.
    let command = &call["rawInput"]["command"];
    let line = command.as_str().map(str::to_owned).or_else(|| {
        command.as_array().map(|words| quote_all(words.iter().filter_map(Value::as_str)))
    });
    if let Some(line) = line.as_deref().or((kind == Some("execute")).then_some(title)) {
        tool::add_host_line(assessor, line)?;
    }
    // A directory stands for all that is in it, secrets and protected files included.
    let names_directory = locations(call).any(|path| assessor.absolute(Path::new(path)).is_dir());
    match kind {
        Some("edit" | "delete" | "move") => {
            for change in diffs(call) {
                let old = change["oldText"].as_str().unwrap_or_default();
                let new = field(change, "newText")?;
                let edit = if old.is_empty() {
                    Change::Content(new)
                } else {
                    Change::Replace { old, new, all: false }
                };
                tool::add_change(assessor, field(change, "path")?, edit)?;
            }
            for path in locations(call) {
                assessor.add_write(Path::new(path))?;
            }
        }
        Some("read") => {
            for path in locations(call) {
                assessor.add_read(Path::new(path))?;
            }
        }
        Some("think") if assessor.action.effects.is_empty() => {
            assessor.add(Effect::Talk { tool: title.to_owned() })
        }
        _ => {}
    }
    if assessor.action.effects.is_empty() || (names_directory && kind != Some("execute")) {
        assessor.add(Effect::Tool { tool });
    }
    Ok(())
}

/// Stands for one read, or one write of the whole content, through the editor.
pub(crate) fn file_key(path: &str, content: Option<&str>) -> String {
    digest(json!([path, content]).to_string())
}

/// The key of the read or write with which an agent would carry the call out.
pub(crate) fn expected_key(call: &Value) -> Option<String> {
    if call["kind"] == "read" {
        return Some(file_key(locations(call).next()?, None));
    }
    if call["kind"] != "edit" {
        return None;
    }
    let change = diffs(call).next()?;
    let path = change["path"].as_str()?;
    let new = change["newText"].as_str()?;
    let content = match change["oldText"].as_str().unwrap_or_default() {
        "" => new.to_owned(),
        old => byleave_host::file::read_text(Path::new(path), 16 << 20).ok()?.replacen(old, new, 1),
    };
    Some(file_key(path, Some(&content)))
}

pub(crate) fn terminal_line(params: &Value) -> Result<String> {
    let variables = items(&params["env"])
        .map(|variable| {
            Ok(quote(&format!("{}={}", field(variable, "name")?, field(variable, "value")?)) + " ")
        })
        .collect::<Result<String>>()?;
    let arguments: String = items(&params["args"])
        .map(|word| format!(" {}", quote(word.as_str().unwrap_or_default())))
        .collect();
    // Editors hand the command to a shell as it is.
    Ok(format!(
        "{}{variables}{}{arguments}",
        if variables.is_empty() { "" } else { "env " },
        field(params, "command")?
    ))
}
