//! Gemini CLI's tools.

use super::{launch, settings};
use crate::agent::Call;
use crate::payload::Payload;
use crate::shell;
use crate::tool::{self, Change};
use byleave_assess::assessor::Assessor;
use byleave_core::effect::Effect;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use std::path::{Path, PathBuf};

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
    "list_mcp_resources",
];

pub fn is_talk(tool: &str) -> bool {
    TALK.contains(&tool) || tool.starts_with("tracker_")
}

/// Gemini decodes `%2E` and drops a NUL or a leading `@`, so it would open another file than was judged.
pub fn literal_path(path: &str, cwd: &Path) -> Result<PathBuf> {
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
    let temporary = resolve(&settings::directory(home).join("tmp"));
    match project.map(resolve) {
        Some(project)
            if project.parent() == Some(&temporary) && !payload.session_id.contains(['/', '.']) =>
        {
            vec![project.join("tool-outputs"), project.join(&payload.session_id).join("plans")]
        }
        _ => Vec::new(),
    }
}

pub fn assess(call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<()> {
    let payload = call.payload;
    let tool = payload.tool_name.clone();
    let state = &assessor.places.home.state;
    let path = |path: &str| {
        let path = literal_path(path, &payload.cwd)?;
        let real = launch::behind_mirror(&path, state).unwrap_or(path);
        Ok::<_, Failure>(real.to_string_lossy().into_owned())
    };
    let file = || path(payload.field("file_path")?);
    let directory = || payload.optional("dir_path").map(path).transpose();
    if tool != "run_shell_command" {
        assessor.places.scratch = own_directories(payload, &assessor.places.session.home);
    }
    match payload.tool_name.as_str() {
        "run_shell_command" => {
            assessor.shell = shell::system_program("bash");
            tool::add_line_in(assessor, directory()?.as_deref(), payload.field("command")?)?
        }
        "read_file" => {
            assessor.add_read(Path::new(&file()?))?;
        }
        "write_file" => {
            tool::add_change(assessor, &file()?, Change::Content(payload.field("content")?))?;
        }
        // Gemini would look all over the project for a file whose path ends like this one.
        "replace" if !payload.field("old_string")?.is_empty() && !Path::new(&file()?).exists() => {
            return Err(Failure::refusal(format!("there is no file {}", file()?))
                .hint("give its absolute path"));
        }
        "replace" => {
            let change =
                Change::replacing(payload, ["old_string", "new_string", "allow_multiple"])?;
            tool::add_change(assessor, &file()?, change)?;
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
        "read_mcp_resource" => tool::add_resource(assessor, payload)?,
        "google_web_search" => assessor.add(Effect::Search { tool }),
        name if is_talk(name) => assessor.add(Effect::Talk { tool }),
        _ => assessor.add(Effect::Tool { tool }),
    }
    Ok(())
}
