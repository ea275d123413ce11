//! OpenCode's tools. Version 2 has other names for some of them, and for their fields.

use crate::agent::Call;
use crate::payload::Payload;
use crate::tool::{self, Change};
use crate::{patch, search, shell};
use byleave_assess::assessor::Assessor;
use byleave_core::Result;
use byleave_core::effect::Effect;
use byleave_host::path::resolve;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const TALK: &[&str] = &[
    "task",
    "subagent",
    "todowrite",
    "todoread",
    "question",
    "skill",
    "invalid",
    "plan_enter",
    "plan_exit",
    // A script of code mode, each of whose calls is gated.
    "execute",
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "opencode_list_mcp_resources",
    "opencode_models",
    "opencode_session_rename",
    "opencode_worktree_list",
];

/// Where it has the model read long output and that of background commands, and write plans.
fn own_directories(home: &Path) -> Vec<PathBuf> {
    let data = byleave_host::caller::variable("XDG_DATA_HOME")
        .map_or_else(|| home.join(".local/share"), PathBuf::from);
    let own = ["tool-output", "shell", "plans"].map(|name| data.join("opencode").join(name));
    own.iter().chain([&home.join(".opencode/plan")]).map(|directory| resolve(directory)).collect()
}

pub fn assess(call: &Call<'_>, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let payload = call.payload;
    let tool = payload.tool_name.clone();
    // Each version ignores the other's field, so only its own may be judged.
    let file = || payload.field(if payload.plugin["version"] == 2 { "path" } else { "filePath" });
    if !["bash", "shell"].contains(&tool.as_str()) {
        assessor.places.scratch = own_directories(&assessor.places.session.home);
    }
    match payload.tool_name.as_str() {
        "bash" | "shell" => {
            assessor.shell = match payload.plugin["shell"].as_str() {
                Some(name @ ("bash" | "zsh")) => shell::system_program(name),
                Some(path) => shell::if_known(path),
                None => shell::in_variable("SHELL"),
            };
            tool::add_line_in(assessor, payload.optional("workdir"), payload.field("command")?)?;
            if let Some(patterns) = payload.plugin.get("commandRules") {
                super::permissions::apply_command_rules(patterns, assessor)?;
            }
        }
        "read" | "lsp" => {
            assessor.add_read(Path::new(file()?))?;
        }
        "write" => {
            tool::add_change(assessor, file()?, Change::Content(payload.field("content")?))?;
        }
        "edit" => {
            let change = Change::replacing(payload, ["oldString", "newString", "replaceAll"])?;
            tool::add_change(assessor, file()?, change)?;
        }
        "apply_patch" | "patch" => patch::add(payload, payload.field("patchText")?, assessor)?,
        "glob" | "list" => {
            tool::add_listing(assessor, payload.optional("path"), payload.optional("pattern"))?
        }
        "grep" => return search(payload, assessor),
        "webfetch" => assessor.add(tool::connection(payload.optional("url"))?),
        "websearch" | "codesearch" => assessor.add(Effect::Search { tool }),
        "read_mcp_resource" | "opencode_read_mcp_resource" => {
            tool::add_resource(assessor, payload)?
        }
        name if TALK.contains(&name) => assessor.add(Effect::Talk { tool }),
        _ => assessor.add(Effect::Tool { tool }),
    }
    Ok(None)
}

fn search(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let root = assessor.add_read(Path::new(payload.optional("path").unwrap_or(".")))?;
    // Given a file, it searches the directory around it.
    let root =
        if root.is_dir() { root } else { assessor.add_read(root.parent().unwrap_or(&root))? };
    let glob = search::only_glob(assessor, &[root], payload.optional("include"), "include")?;
    Ok(glob.map(|glob| json!({ "include": glob })))
}
