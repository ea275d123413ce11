//! Gemini CLI in an editor, where it fires no hooks and so has to ask about everything.

use super::{policy, tools};
use crate::acp_call::{self, items};
use crate::launch::Launch;
use crate::tool;
use byleave_assess::assessor::Assessor;
use byleave_core::effect::Effect;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use serde_json::Value;
use std::path::{Path, PathBuf};

pub fn prepare(launch: &mut Launch) -> Result<()> {
    if Path::new(policy::SYSTEM).read_dir().is_ok_and(|mut policies| policies.next().is_some()) {
        return Err(Failure::new(format!(
            "{} keeps Gemini from taking byleave's policy",
            policy::SYSTEM
        ))
        .hint("use `byleave run -- gemini` instead"));
    }
    let file = launch.write("policy.toml", policy::asking_always(&launch.project)?)?;
    launch.arguments.append([Path::new("--admin-policy"), &file]);
    Ok(())
}

/// Gemini names a command's directory only in a sentence, `[in DIRECTORY] (DESCRIPTION)`.
fn directory_of(call: &Value, cwd: &Path) -> Result<PathBuf> {
    let sentence = items(&call["content"])
        .find_map(|content| content["content"]["text"].as_str()?.strip_prefix("[in "));
    let Some(sentence) = sentence else { return Ok(cwd.to_owned()) };
    let readings = sentence.match_indices(']').map(|(end, _)| &sentence[..end]);
    match readings.filter(|directory| cwd.join(directory).is_dir()).collect::<Vec<_>>()[..] {
        [only] => tools::literal_path(only, cwd).map(|directory| resolve(&directory)),
        _ => Err(Failure::refusal("the command's directory is unclear")),
    }
}

pub fn assess(call: &Value, assessor: &mut Assessor<'_>) -> Result<()> {
    let tool = acp_call::tool_name(call).unwrap_or_default().to_owned();
    match tool.as_str() {
        "run_shell_command" => {
            assessor.action.cwd = directory_of(call, &assessor.action.cwd)?.into()
        }
        // Gemini does not say where these tools look, but keeps them to its workspace.
        "glob" | "list_directory" => return tool::add_listing(assessor, None, None),
        "google_web_search" => assessor.add(Effect::Search { tool }),
        // Accepting a plan is for the user.
        "exit_plan_mode" => {}
        name if tools::is_talk(name) => assessor.add(Effect::Talk { tool }),
        _ => {}
    }
    acp_call::assess(call, assessor)
}
