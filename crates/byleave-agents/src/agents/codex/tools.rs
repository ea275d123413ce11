//! Codex's tools.

use super::transcript;
use crate::agent::Call;
use crate::patch::PatchLine;
use crate::payload::Payload;
use crate::{escalation, patch, shell, tool};
use byleave_assess::assessor::Assessor;
use byleave_core::action::{Confinement, Exhibit, ExhibitKind, Program};
use byleave_core::effect::Effect;
use byleave_core::job::Job;
use byleave_core::rule::wildcard_match;
use byleave_core::text::{base_name, shorten};
use byleave_core::{Context, Failure, Result};
use serde_json::json;
use std::path::{Path, PathBuf};

/// A hook gets a tool's namespace and name joined, with nothing between them.
const TALK: &[&str] = &[
    "collaboration*_agent",
    "collaborationlist_agents",
    "collaborationsend_message",
    "collaborationfollowup_task",
    "multi_agent_v1*",
    "spawn_agent",
    "wait_agent",
    "close_agent",
    "resume_agent",
    "send_input",
    "list_agent_models",
    "tool_search",
    "update_plan",
    "get_goal",
    "create_goal",
    "update_goal",
    "get_context_remaining",
    "clocksleep",
    "clockcurr_time",
    "request_user_input",
    "request_user_input_async",
    "send_message_to_user_async",
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "skillslist",
    "skillsread",
    "memorieslist",
    "memoriesread",
    "memoriessearch",
];

pub fn assess(call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<()> {
    let payload = call.payload;
    let tool = payload.tool_name.clone();
    match payload.tool_name.as_str() {
        _ if payload.tool_target_is_remote => assessor.add(Effect::Tool { tool }),
        "Bash" if call.is_question => {
            assessor.shell = login_shell();
            tool::add_host_line(assessor, payload.field("command")?)?
        }
        "Bash" => add_command(payload, assessor)?,
        "write_stdin" if is_interrupt(payload) => assessor.add(Effect::Talk { tool }),
        "write_stdin" => {
            let is_parent =
                |job: &Job| Some(job.call.as_str()) == payload.optional("parent_call_id");
            add_typing(payload, (call.jobs)()?.into_iter().rfind(is_parent).as_ref(), assessor)?
        }
        "apply_patch" => patch::add(payload, payload.field("command")?, assessor)?,
        "view_image" => {
            assessor.add_read(Path::new(payload.field("path")?))?;
        }
        "read_mcp_resource" => tool::add_resource(assessor, payload)?,
        name if TALK.iter().any(|talk| wildcard_match(talk, name)) => {
            assessor.add(Effect::Talk { tool })
        }
        _ => assessor.add(Effect::Tool { tool }),
    }
    Ok(())
}

/// Codex takes its shell from the user's account, not from `$SHELL`.
fn login_shell() -> Option<PathBuf> {
    let accounts =
        byleave_host::file::read_text(Path::new("/etc/passwd"), 64 << 20).unwrap_or_default();
    let own = rustix::process::getuid().as_raw().to_string();
    match accounts.lines().find(|account| account.split(':').nth(2) == Some(&own)) {
        Some(account) => shell::if_known(account.rsplit(':').next()?),
        None => shell::in_variable("SHELL"),
    }
}

fn add_command(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<()> {
    let options = transcript::options_of(payload);
    // Only the kind of a shell that the model names counts, since its path could lead to anything.
    assessor.shell = match (options["shell"].as_str().map(base_name), login_shell()) {
        (Some(kind), Some(own)) if own.ends_with(kind) => Some(own),
        (Some("zsh"), _) => shell::system_program("zsh"),
        (Some(_), _) => None,
        (None, own) => own,
    };
    // With its approvals off, Codex refuses such a call whatever the answer.
    let leaves = options["sandbox_permissions"] == "require_escalated"
        && payload.permission_mode.as_deref() != Some("bypassPermissions");
    if leaves {
        assessor.action.intent = options["justification"].as_str().map(str::to_owned);
    }
    let place = if leaves { Confinement::Host } else { Confinement::Sandbox };
    escalation::add_line(assessor, payload.field("command")?, place)
}

/// Codex applies a patch that is piped to `apply_patch` by itself, and runs no shell for it. Version 0.177 then sends
/// it to the hook again, but 0.172, which codex-acp brings, does not. So it is judged as a patch the first time.
pub fn restate_piped_patch(payload: &mut Payload) -> Result<()> {
    if payload.tool_name == "apply_patch" && payload.parent_tool_use_id.is_some() {
        payload.tool_use_id = payload.parent_tool_use_id.take();
        payload.is_repeated = true;
    }
    let is_command = payload.hook_event_name == "PreToolUse" && payload.tool_name == "Bash";
    let line = payload.optional("command").filter(|_| is_command);
    let Some(PatchLine { directory, patch, expands }) = line.and_then(PatchLine::parse) else {
        return Ok(());
    };
    if expands {
        return Err(Failure::refusal("a shell could run commands that are written in this patch")
            .hint("quote the here-document's delimiter, as in <<'EOF'"));
    }
    let input = json!({ "command": patch });
    payload.cwd = payload.cwd.join(directory).components().collect();
    payload.tool_name = "apply_patch".into();
    payload.tool_input = Some(serde_json::value::to_raw_value(&input).doing("read the patch")?);
    payload.input = input;
    Ok(())
}

/// Codex cannot create directories from its read-only sandbox, so an allowed patch would fail without them.
pub fn make_room(payload: &Payload) -> Result<()> {
    let paths = patch::paths(payload.field("command")?);
    if payload.tool_target_is_remote {
        return Ok(());
    }
    for (path, is_new) in paths {
        let file = byleave_host::path::resolve(&payload.cwd.join(path));
        if is_new && let Some(directory) = file.parent() {
            std::fs::create_dir_all(directory)
                .doing(format_args!("create the directory of {path}"))?;
        }
    }
    Ok(())
}

/// Whether the model only presses Ctrl-C in a command of its own.
pub fn is_interrupt(payload: &Payload) -> bool {
    payload.tool_name == "write_stdin" && payload.optional("chars") == Some("\u{3}")
}

/// Typed text can do whatever the job can, so it is judged as a command with the job's reach.
fn add_typing(payload: &Payload, job: Option<&Job>, assessor: &mut Assessor<'_>) -> Result<()> {
    let text = payload.field("chars")?;
    let confinement = job.map_or(Confinement::Host, |job| job.confinement);
    assessor.forgoes_hidden = true;
    assessor.command(&Program::Line(text.to_owned()), confinement)?;
    let into = job.map_or("a running command", |job| &job.summary);
    assessor.add(Effect::Opaque {
        text: shorten(text, 300),
        why: format!("is typed into `{}`", shorten(into, 200)),
        host: confinement == Confinement::Host,
    });
    if let Some(job) = job.filter(|job| job.widened) {
        let files = job.effects.iter().filter(|effect| effect.path().is_some());
        assessor.action.effects.extend(files.cloned());
    }
    assessor.action.exhibits.push(Exhibit {
        kind: ExhibitKind::Command,
        path: None,
        text: text.to_owned(),
    });
    Ok(())
}
