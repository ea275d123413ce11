//! Claude Code's tools.

pub mod guard;
pub(crate) mod launch;
pub(crate) mod permissions;

use crate::escalation;
use crate::hook::{Adapter, claim_command};
use crate::payload::Payload;
use crate::tool::{self, Change, add_host_line, connection};
use byleave_assess::assessor::Assessor;
use byleave_assess::home::Home;
use byleave_assess::place::resolve;

use byleave_core::effect::Effect;
use byleave_core::text::{quote, quote_all};
use byleave_core::{Failure, Result};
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
];
/// These are dialogs with the user, which a verdict would skip.
const DIALOGS: &[&str] = &["AskUserQuestion", "EnterPlanMode", "ExitPlanMode"];

pub(crate) struct Claude;

pub fn config_directory(home: &Path) -> PathBuf {
    std::env::var_os("CLAUDE_CONFIG_DIR").map_or_else(|| home.join(".claude"), PathBuf::from)
}

impl Adapter for Claude {
    fn assess(
        &self,
        payload: &Payload,
        assessor: &mut Assessor<'_>,
        wraps: bool,
        shown: bool,
    ) -> Result<Option<Value>> {
        let tool = payload.tool_name.clone();
        let path = |field| payload.field(field).map(Path::new);
        assessor.places.scratch = own_directories(payload, &assessor.places.session.home);
        match payload.tool_name.as_str() {
            "Monitor"
                if payload.input.get("ws").is_some() && payload.input.get("command").is_none() =>
            {
                assessor.add(connection(
                    payload.input["ws"]["url"].as_str().or(payload.optional("ws")),
                )?)
            }
            "Bash" | "Monitor" if wraps && payload.input.get("ws").is_none() => {
                escalation::add_line(assessor, payload.field("command")?)?
            }
            "Bash" => add_host_line(assessor, payload.field("command")?)?,
            "Read" => _ = assessor.file(path("file_path")?, false)?,
            "Glob" => {
                tool::add_listing(assessor, payload.optional("path"), payload.optional("pattern"))?
            }
            "Grep" => return search(payload, assessor),
            "Write" => {
                _ = tool::add_change(
                    assessor,
                    payload.field("file_path")?,
                    Change::Content(payload.field("content")?),
                    shown,
                )?
            }
            "Edit" => {
                _ = tool::add_change(
                    assessor,
                    payload.field("file_path")?,
                    Change::replacing(payload, ["old_string", "new_string", "replace_all"])?,
                    shown,
                )?
            }
            "MultiEdit" => _ = assessor.file(path("file_path")?, true)?,
            "NotebookEdit" => _ = assessor.file(path("notebook_path")?, true)?,
            "WebFetch" => assessor.add(connection(payload.optional("url"))?),
            "WebSearch" => assessor.add(Effect::Search { tool }),
            // An isolated subagent makes a worktree outside the sandbox.
            name if TALK.contains(&name) && payload.input["isolation"].is_null() => {
                assessor.add(Effect::Talk { tool })
            }
            _ => assessor.add(Effect::Tool { tool }),
        }
        Ok(None)
    }

    fn wrap(&self, payload: &Payload, home: &Home, ticket: &str) -> Result<Value> {
        let mut input = payload.input.clone();
        input["command"] = wrapper(home, ticket, !self.is_background(payload))?.into();
        Ok(input)
    }

    fn is_background(&self, payload: &Payload) -> bool {
        payload.tool_name == "Monitor" || payload.input["run_in_background"] == true
    }

    fn normalised(&self, payload: &Payload) -> Value {
        let mut input = payload.input.clone();
        if let ("Grep", Some(fields)) = (payload.tool_name.as_str(), input.as_object_mut()) {
            fields.remove("glob");
        }
        input
    }

    fn passes_by(&self, payload: &Payload) -> bool {
        DIALOGS.contains(&payload.tool_name.as_str())
    }
}

/// Where Claude Code has the model read and write its own notes, plans and background output.
fn own_directories(payload: &Payload, home: &Path) -> Vec<PathBuf> {
    if !["Read", "Write", "Edit", "Grep", "Glob"].contains(&payload.tool_name.as_str()) {
        return Vec::new();
    }
    let config = config_directory(home);
    let mut directories = vec![config.join("plans")];
    let is_one_name = !payload.session_id.contains(['/', '.']);
    if let Some(project) = payload
        .transcript_path
        .as_deref()
        .and_then(Path::parent)
        .filter(|project| is_one_name && project.parent() == Some(&config.join("projects")))
    {
        let temporary = std::env::var_os("CLAUDE_CODE_TMPDIR")
            .map_or_else(std::env::temp_dir, PathBuf::from)
            .join(format!("claude-{}", rustix::process::getuid().as_raw()));
        let session =
            temporary.join(project.file_name().unwrap_or_default()).join(&payload.session_id);
        directories.extend([
            project.join("memory"),
            project.join(&payload.session_id).join("tool-results"),
            session,
        ]);
    }
    directories.iter().map(|directory| resolve(directory)).collect()
}

fn search(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let root = assessor.file(Path::new(payload.optional("path").unwrap_or(".")), false)?;
    if !root.is_dir() {
        return Ok(None);
    }
    let excluded =
        assessor.search_exclusions(&root, true)?.into_iter().map(|glob| format!("!{glob}"));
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

/// Where `claim` leaves the directory in which a command ended, so that `cd` carries over to the next.
pub fn directory_file(home: &Home, ticket: &str) -> PathBuf {
    home.state.join("directories").join(ticket)
}

fn wrapper(home: &Home, ticket: &str, keeps_directory: bool) -> Result<String> {
    let claim = quote_all(claim_command(home)?);
    if !keeps_directory {
        return Ok(format!("{claim} -- {ticket}"));
    }
    let file = quote(&directory_file(home, ticket).to_string_lossy());
    Ok(format!(
        "{claim} --keep-directory -- {ticket}; __s=$?; [ -s {file} ] && builtin cd -- \"$(<{file})\"; (exit $__s)"
    ))
}

/// The ticket, if the line is exactly one of byleave's wrappers.
pub(crate) fn ticket_in(line: &str, home: &Home) -> Option<String> {
    let tickets = line
        .split(" -- ")
        .skip(1)
        .take(8)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
    tickets
        .into_iter()
        .find(|ticket| {
            [true, false]
                .iter()
                .any(|keeps| wrapper(home, ticket, *keeps).is_ok_and(|wrapper| wrapper == line))
        })
        .map(str::to_owned)
}
