//! Codex's tools.

pub(crate) mod launch;
mod patch;
pub(crate) mod rules;

use crate::gate::Gate;
use crate::hook::{Adapter, claim_command};
use crate::payload::Payload;
use crate::{escalation, tool};
use byleave_assess::assessor::Assessor;
use byleave_assess::home::Home;
use byleave_core::action::{Confinement, Exhibit, ExhibitKind, Program};
use byleave_core::effect::Effect;
use byleave_core::job::Job;
use byleave_core::rule::wildcard_match;
use byleave_core::text::{quote_all, shorten};
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::call::Jobs;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const TALK: &[&str] = &[
    "spawn_agent",
    "wait_agent",
    "close_agent",
    "resume_agent",
    "send_input",
    "multi_agent_v1*",
    "list_agent_models",
    "tool_search",
    "update_plan",
    "*_goal",
    "goals__*",
    "clock__*",
    "request_user_input",
    "message_user__*",
];

pub(crate) struct Codex;

pub fn config_directory(home: &Path) -> PathBuf {
    std::env::var_os("CODEX_HOME").map_or_else(|| home.join(".codex"), PathBuf::from)
}

/// The start of every wrapper. After `--` no argument can change where the claim goes.
pub(crate) fn claim_prefix(home: &Home) -> Result<Vec<String>> {
    Ok(claim_command(home)?.into_iter().chain(["--".into()]).collect())
}

impl Adapter for Codex {
    fn assess(
        &self,
        payload: &Payload,
        assessor: &mut Assessor<'_>,
        wraps: bool,
        shown: bool,
    ) -> Result<Option<Value>> {
        let tool = payload.tool_name.clone();
        match payload.tool_name.as_str() {
            _ if payload.tool_target_is_remote => assessor.add(Effect::Tool { tool }),
            "Bash" if wraps => escalation::add_line(assessor, payload.field("command")?)?,
            "Bash" => tool::add_host_line(assessor, payload.field("command")?)?,
            "apply_patch" => add_patch(payload, payload.field("command")?, assessor, shown)?,
            "view_image" => _ = assessor.file(Path::new(payload.field("path")?), false)?,
            name if !name.starts_with("mcp__")
                && TALK.iter().any(|talk| wildcard_match(talk, name)) =>
            {
                assessor.add(Effect::Talk { tool })
            }
            _ => assessor.add(Effect::Tool { tool }),
        }
        Ok(None)
    }

    /// Codex shows the wrapper in its transcript, so the original follows the ticket as a label.
    fn wrap(&self, payload: &Payload, home: &Home, ticket: &str) -> Result<Value> {
        let label = shorten(payload.field("command")?, 2000);
        Ok(
            json!({ "command": quote_all(claim_prefix(home)?.into_iter().chain([ticket.to_owned(), label])) }),
        )
    }

    fn normalised(&self, payload: &Payload) -> Value {
        match (payload.tool_name.as_str(), payload.optional("command")) {
            // Not its directory: the call has the one that a shell line led to, but the question has the session's.
            ("apply_patch", Some(text)) => json!(patch::sections(text)),
            ("Bash", Some(line)) => line.into(),
            _ => payload.input.clone(),
        }
    }

    /// Codex turns such a command into a call of its `apply_patch` tool, which comes to the hook next.
    fn passes_by(&self, payload: &Payload) -> bool {
        payload.hook_event_name == "PreToolUse"
            && payload.tool_name == "Bash"
            && payload.optional("command").is_some_and(patch::is_whole_line)
    }

    /// A question about a patch has the session's directory, even if the patch is to be applied in another.
    fn is_vague(&self, payload: &Payload) -> bool {
        let text = payload.optional("command").filter(|_| payload.tool_name == "apply_patch");
        patch::paths(text.unwrap_or_default()).iter().any(|(path, _)| !path.starts_with('/'))
    }
}

pub(crate) fn add_patch(
    payload: &Payload,
    text: &str,
    assessor: &mut Assessor<'_>,
    shown: bool,
) -> Result<()> {
    let paths = patch::paths(text);
    if paths.is_empty() {
        return Err(Failure::refusal("the patch names no file"));
    }
    // A leading `~` may or may not be expanded.
    paths.iter().try_for_each(|(path, _)| {
        assessor
            .file(&payload.cwd.join(path), true)
            .and(assessor.file(Path::new(path), true))
            .map(drop)
    })?;
    assessor.action.exhibits.extend(shown.then(|| Exhibit {
        kind: ExhibitKind::Patch,
        path: None,
        text: text.to_owned(),
    }));
    Ok(())
}

/// Codex cannot create directories from its read-only sandbox, so an allowed patch would fail without them.
pub(crate) fn make_room(payload: &Payload) -> Result<()> {
    for (path, _) in patch::paths(payload.field("command")?)
        .into_iter()
        .filter(|(_, is_new)| *is_new && !payload.tool_target_is_remote)
    {
        let file = byleave_assess::place::resolve(&payload.cwd.join(path));
        file.parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .doing(format_args!("create the directory of {path}"))?;
    }
    Ok(())
}

/// The job that `write_stdin` types into, if it is byleave's.
pub(crate) fn parent_job(payload: &Payload, gate: &Gate) -> Result<Option<Job>> {
    let is_parent = |job: &Job| {
        job.session == gate.opened.session.id
            && Some(job.call.as_str()) == payload.optional("parent_call_id")
    };
    Ok(gate.client.call(&Jobs {})?.into_iter().rfind(is_parent))
}

/// Typed text can do whatever the job can, so it is judged as a command with the job's reach.
pub(crate) fn add_typing(
    payload: &Payload,
    job: Option<&Job>,
    assessor: &mut Assessor<'_>,
) -> Result<()> {
    let text = payload.field("chars")?;
    if text == "\u{3}" {
        assessor.add(Effect::Talk { tool: payload.tool_name.clone() });
        return Ok(());
    }
    let host = job.is_none_or(|job| job.confinement == Confinement::Host);
    assessor.forgoes_hidden = true;
    assessor.command(&Program::Line(text.to_owned()), host)?;
    let into = job.map_or("a running command", |job| &job.summary);
    assessor.add(Effect::Opaque {
        text: shorten(text, 300),
        why: format!("is typed into `{}`", shorten(into, 200)),
        host,
    });
    assessor.action.effects.extend(
        job.filter(|job| job.widened)
            .into_iter()
            .flat_map(|job| &job.effects)
            .filter(|effect| effect.path().is_some())
            .cloned(),
    );
    assessor.action.exhibits.push(Exhibit {
        kind: ExhibitKind::Command,
        path: None,
        text: text.to_owned(),
    });
    Ok(())
}
