//! OpenCode's tools. Its plugin speaks to the hook as Claude Code does.

pub(crate) mod launch;
pub(crate) mod permissions;

use crate::codex;
use crate::hook::Adapter;
use crate::payload::Payload;
use crate::tool::{self, Change};
use byleave_assess::assessor::Assessor;
use byleave_assess::home::Home;
use byleave_core::effect::Effect;
use byleave_core::{Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub(crate) struct OpenCode;

pub(crate) fn config_directory(home: &Path) -> PathBuf {
    std::env::var_os("XDG_CONFIG_HOME")
        .map_or_else(|| home.join(".config"), PathBuf::from)
        .join("opencode")
}

impl Adapter for OpenCode {
    fn assess(
        &self,
        payload: &Payload,
        assessor: &mut Assessor<'_>,
        _: bool,
        shown: bool,
    ) -> Result<Option<Value>> {
        let tool = payload.tool_name.clone();
        // Where it has the model read the rest of a long output.
        assessor.places.scratch =
            vec![assessor.places.session.home.join(".local/share/opencode/tool-output")];
        match payload.tool_name.as_str() {
            "bash" => {
                tool::add_line_in(assessor, payload.optional("workdir"), payload.field("command")?)?
            }
            "read" => _ = assessor.file(Path::new(payload.field("filePath")?), false)?,
            "write" => {
                _ = tool::add_change(
                    assessor,
                    payload.field("filePath")?,
                    Change::Content(payload.field("content")?),
                    shown,
                )?
            }
            "edit" => {
                _ = tool::add_change(
                    assessor,
                    payload.field("filePath")?,
                    Change::replacing(payload, ["oldString", "newString", "replaceAll"])?,
                    shown,
                )?
            }
            "apply_patch" => {
                codex::add_patch(payload, payload.field("patchText")?, assessor, shown)?
            }
            "glob" | "list" => {
                tool::add_listing(assessor, payload.optional("path"), payload.optional("pattern"))?
            }
            "grep" => return search(payload, assessor),
            "webfetch" => assessor.add(tool::connection(payload.optional("url"))?),
            "websearch" | "codesearch" => assessor.add(Effect::Search { tool }),
            "task" | "todowrite" | "todoread" | "question" | "skill" | "invalid" | "plan_enter"
            | "plan_exit" => assessor.add(Effect::Talk { tool }),
            _ => assessor.add(Effect::Tool { tool }),
        }
        Ok(None)
    }

    fn wrap(&self, payload: &Payload, home: &Home, ticket: &str) -> Result<Value> {
        codex::Codex.wrap(payload, home, ticket)
    }
}

/// It takes one glob, which can pick files or leave them out, but not both.
fn search(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let root = assessor.file(Path::new(payload.optional("path").unwrap_or(".")), false)?;
    // Given a file, it searches the directory around it.
    let root =
        if root.is_dir() { root } else { assessor.file(root.parent().unwrap_or(&root), false)? };
    let Some(include) = payload.optional("include") else {
        return Ok(Some(
            json!({ "include": format!("!{{{}}}", Vec::from_iter(assessor.search_exclusions(&root, true)?).join(",")) }),
        ));
    };
    // Braces anywhere but around the endings could name any file.
    let endings = include
        .rsplit_once("*.")
        .filter(|(start, _)| !start.contains(['!', '{', '[', '\\']))
        .map(|(_, endings)| endings.trim_matches(['{', '}']).split(','));
    let kept_out = assessor.search_exclusions(&root, false)?;
    let is_safe = |ending: &str| {
        ending.chars().all(char::is_alphanumeric)
            && !kept_out
                .iter()
                .filter_map(|glob| glob.rsplit(['.', '/']).next())
                .any(|theirs| theirs == ending || theirs.contains(['*', '?', ']']))
    };
    if kept_out.is_empty() || endings.is_some_and(|mut endings| endings.all(is_safe)) {
        return Ok(None);
    }
    Err(Failure::refusal("this `include` could match a secret")
        .hint("search without it, or with a shell command"))
}
