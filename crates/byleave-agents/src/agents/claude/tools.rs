//! Claude Code's tools.

use super::{settings, shell};
use crate::agent::Call;
use crate::escalation;
use crate::payload::Payload;
use crate::settings::read_json;
use crate::tool::{self, Change, add_host_line, connection};
use byleave_assess::assessor::{Assessor, Exclude};
use byleave_core::action::{Confinement, Exhibit, ExhibitKind};
use byleave_core::effect::Effect;
use byleave_core::text::shorten;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use serde_json::Value;
use std::path::{Path, PathBuf};

const TALK: &[&str] = &[
    "Agent",
    "Task",
    "Skill",
    "ToolSearch",
    "TaskStop",
    "TaskOutput",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskUpdate",
    "TodoWrite",
    "ListAgents",
    "ReportFindings",
    "ScheduleWakeup",
    "CronList",
    "CronDelete",
    "McpTaskCheck",
    "StructuredOutput",
    "SubagentHandback",
    "WaitForMcpServers",
    "RefreshMcpTools",
    "ListMcpResourcesTool",
    "PushNotification",
    "ReadNotifications",
    "ProposeGoal",
    "ProposeSkills",
    "EndConversation",
];
/// These tools are dialogs with the user, which a verdict would skip.
pub const DIALOGS: &[&str] = &["AskUserQuestion", "EnterPlanMode", "ExitPlanMode"];
/// What `Projects` and `RemoteTrigger` do without changing anything in the user's account.
const LOOKING: &[&str] = &[
    "project_info",
    "project_read",
    "project_search",
    "project_memory_list",
    "project_memory_read",
    "list",
    "get",
    "list_runs",
    "get_run_log",
];

pub fn assess(call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let payload = call.payload;
    let tool = payload.tool_name.clone();
    let path = |field| payload.field(field).map(Path::new);
    let only_looks = |field| payload.optional(field).is_some_and(|what| LOOKING.contains(&what));
    assessor.places.scratch = own_directories(payload, &assessor.places.session.home)?;
    assessor.shell = Some(shell::program());
    match payload.tool_name.as_str() {
        "Monitor"
            if payload.input.get("ws").is_some() && payload.input.get("command").is_none() =>
        {
            assessor
                .add(connection(payload.input["ws"]["url"].as_str().or(payload.optional("ws")))?)
        }
        "Bash" | "Monitor" if !call.is_question && payload.input.get("ws").is_none() => {
            let leaves = payload.input["dangerouslyDisableSandbox"] == true;
            let place = if leaves { Confinement::Host } else { Confinement::Sandbox };
            escalation::add_line(assessor, payload.field("command")?, place)?
        }
        "Bash" => add_host_line(assessor, payload.field("command")?)?,
        "PowerShell" => {
            let text = payload.field("command")?.to_owned();
            assessor.add(Effect::Opaque {
                text: shorten(&text, 300),
                why: "runs in PowerShell".into(),
                host: true,
            });
            assessor.action.exhibits.push(Exhibit { kind: ExhibitKind::Command, path: None, text });
        }
        "Read" => {
            assessor.add_read(path("file_path")?)?;
        }
        "LSP" => {
            assessor.add_read(Path::new(payload.optional("filePath").unwrap_or(".")))?;
        }
        "SendUserFile" if payload.input["files"].is_array() => {
            for file in payload.input["files"].as_array().into_iter().flatten() {
                let file =
                    file.as_str().ok_or_else(|| Failure::new("a file to send is not a path"))?;
                assessor.add_read(Path::new(file))?;
            }
        }
        "Glob" => {
            tool::add_listing(assessor, payload.optional("path"), payload.optional("pattern"))?
        }
        "Grep" => return search(payload, assessor),
        "Write" => {
            let change = Change::Content(payload.field("content")?);
            tool::add_change(assessor, payload.field("file_path")?, change)?;
        }
        "Edit" => {
            let change = Change::replacing(payload, ["old_string", "new_string", "replace_all"])?;
            tool::add_change(assessor, payload.field("file_path")?, change)?;
        }
        "MultiEdit" => {
            assessor.add_write(path("file_path")?)?;
        }
        "NotebookEdit" => {
            assessor.add_write(path("notebook_path")?)?;
        }
        "WebFetch" => assessor.add(connection(payload.optional("url"))?),
        "WebSearch" => assessor.add(Effect::Search { tool }),
        "ReadMcpResourceTool" | "ReadMcpResourceDirTool" => tool::add_resource(assessor, payload)?,
        "Projects" if only_looks("method") => assessor.add(Effect::Search { tool }),
        "RemoteTrigger" if only_looks("action") => assessor.add(Effect::Search { tool }),
        "SendMessage" if is_for_own_subagent(payload) => assessor.add(Effect::Talk { tool }),
        // An isolated subagent makes a worktree outside the sandbox.
        name if TALK.contains(&name) && payload.input["isolation"].is_null() => {
            assessor.add(Effect::Talk { tool })
        }
        _ => assessor.add(Effect::Tool { tool }),
    }
    Ok(None)
}

/// Where Claude Code has the model read and write its own notes, plans and background output.
fn own_directories(payload: &Payload, home: &Path) -> Result<Vec<PathBuf>> {
    if !["Read", "Write", "Edit", "Grep", "Glob"].contains(&payload.tool_name.as_str()) {
        return Ok(Vec::new());
    }
    let config = settings::directory(home);
    let mut directories = vec![config.join("plans")];
    let is_one_name = !payload.session_id.contains(['/', '.']);
    if let Some(project) = payload
        .transcript_path
        .as_deref()
        .and_then(Path::parent)
        .filter(|project| is_one_name && project.parent() == Some(&config.join("projects")))
    {
        let temporary = temporary_directory();
        let session =
            temporary.join(project.file_name().unwrap_or_default()).join(&payload.session_id);
        directories.extend([
            project.join("memory"),
            project.join(&payload.session_id).join("tool-results"),
            session,
        ]);
    }
    directories.extend(chosen_memory(home)?);
    Ok(directories.iter().map(|directory| resolve(directory)).collect())
}

/// Only the user's own settings count, or a project could open any directory.
pub fn chosen_memory(home: &Path) -> Result<Option<PathBuf>> {
    let users = read_json(&settings::directory(home).join("settings.json"))?.unwrap_or_default();
    let chosen = users["autoMemoryDirectory"]
        .as_str()
        .map(|path| home.join(path.strip_prefix("~/").unwrap_or(path)));
    Ok(chosen.filter(|directory| !home.starts_with(resolve(directory))))
}

/// Whether a message goes to a subagent of this session, which is how one is resumed, and not to another session.
fn is_for_own_subagent(payload: &Payload) -> bool {
    let Some((transcript, to)) = payload.transcript_path.as_deref().zip(payload.optional("to"))
    else {
        return false;
    };
    let subagent = transcript.with_extension("").join(format!("subagents/agent-{to}.jsonl"));
    to.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && subagent.exists()
}

fn search(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let root = assessor.add_read(Path::new(payload.optional("path").unwrap_or(".")))?;
    if !root.is_dir() {
        return Ok(None);
    }
    let excluded = assessor
        .search_exclusions(&root, Exclude::PresentAndByName)?
        .into_iter()
        .map(|glob| format!("!{glob}"));
    let mut input = payload
        .input
        .as_object()
        .cloned()
        .ok_or_else(|| Failure::new("the input of Grep is not an object"))?;
    input.insert(
        "glob".into(),
        payload
            .optional("glob")
            .map(str::to_owned)
            .into_iter()
            .chain(excluded)
            .collect::<Vec<_>>()
            .join(" ")
            .into(),
    );
    Ok(Some(input.into()))
}

/// Where it keeps the output of background commands, and each session's scratch files.
pub fn temporary_directory() -> PathBuf {
    byleave_host::caller::variable("CLAUDE_CODE_TMPDIR")
        .or_else(|| byleave_host::caller::variable("TMPDIR"))
        .map_or_else(|| "/tmp".into(), PathBuf::from)
        .join(format!("claude-{}", rustix::process::getuid().as_raw()))
}
