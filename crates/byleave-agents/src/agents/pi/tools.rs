//! Pi's tools.

use super::extension;
use crate::payload::Payload;
use crate::settings::read_json;
use crate::tool::{self, Change};
use crate::{acp_call, search, shell};
use byleave_assess::assessor::Assessor;
use byleave_core::effect::Effect;
use byleave_core::{Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const TALK: &[&str] = &[
    // A script, each of whose calls is gated.
    "codemode",
    "tool_search",
    "list_mcp_resources",
    "list_mcp_resource_templates",
];

pub fn assess(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<Option<Value>> {
    let tool = payload.tool_name.clone();
    match payload.tool_name.as_str() {
        "bash" => {
            assessor.shell = users_shell(&assessor.places.session.home)?.or_else(shell::bin_bash);
            tool::add_line_in(assessor, None, payload.field("command")?)?
        }
        "read" => {
            let file = Path::new(path_to_look_up(payload, assessor)?);
            assessor.places.scratch.extend(tool::long_output_file(file, is_long_output));
            assessor.add_read(file)?;
        }
        "write" => {
            let file = plain_path(payload.field("path")?)?;
            tool::add_change(assessor, file, Change::Content(payload.field("content")?))?;
        }
        "edit" => edit(payload, assessor)?,
        "ls" | "find" => {
            let directory = path_to_look_up(payload, assessor)?;
            tool::add_listing(assessor, Some(directory), None)?
        }
        "grep" => {
            let root = Path::new(path_to_look_up(payload, assessor)?);
            assessor.places.scratch.extend(tool::long_output_file(root, is_long_output));
            let directories = search::add_root(assessor, root)?;
            let asked_for = payload.optional("glob").filter(|glob| !glob.is_empty());
            let glob = search::only_glob(assessor, &directories, asked_for, "glob")?;
            return Ok(glob.map(|glob| json!({ "glob": glob })));
        }
        "read_mcp_resource" => tool::add_resource(assessor, payload)?,
        name if TALK.contains(&name) => assessor.add(Effect::Talk { tool }),
        _ => assessor.add(Effect::Tool { tool }),
    }
    Ok(None)
}

/// A project can name a shell too, but only if Pi trusts it, which byleave cannot tell.
fn users_shell(home: &Path) -> Result<Option<PathBuf>> {
    let settings = read_json(&extension::agent_directory(home).join("settings.json"))?;
    Ok(settings.unwrap_or_default()["shellPath"].as_str().and_then(shell::if_known))
}

fn is_long_output(name: &str) -> bool {
    name.starts_with("pi-bash-") && name.ends_with(".log")
}

fn edit(payload: &Payload, assessor: &mut Assessor<'_>) -> Result<()> {
    let file = path_to_look_up(payload, assessor)?;
    // The file is judged even if the list of edits is empty.
    assessor.add_write(Path::new(file))?;
    for edit in acp_call::items(&payload.input["edits"]) {
        let (old, new) = (acp_call::field(edit, "oldText")?, acp_call::field(edit, "newText")?);
        tool::add_change(assessor, file, Change::Replace { old, new, all: false })?;
    }
    Ok(())
}

/// Pi decodes a `file://` address, so it would open another file than was judged.
fn plain_path(path: &str) -> Result<&str> {
    if path.starts_with("file://") {
        return Err(
            Failure::refusal("this is an address and not a path").hint("give the plain path")
        );
    }
    Ok(path)
}

/// The path of a tool that expects it to exist. If it does not, Pi tries other spellings of its spaces, apostrophes
/// and accents, which could lead to a file that was not judged.
fn path_to_look_up<'p>(payload: &'p Payload, assessor: &Assessor<'_>) -> Result<&'p str> {
    let path = plain_path(payload.optional("path").unwrap_or("."))?;
    let upper = path.to_ascii_uppercase();
    let has_other_spellings =
        !path.is_ascii() || ["'", " AM.", " PM."].iter().any(|part| upper.contains(part));
    let whole = byleave_host::path::tidy(&assessor.absolute(Path::new(path)));
    if has_other_spellings && whole.symlink_metadata().is_err() {
        return Err(Failure::refusal(format!("there is no file {path}"))
            .hint("list its directory, and give its name exactly as it is spelled there"));
    }
    Ok(path)
}
