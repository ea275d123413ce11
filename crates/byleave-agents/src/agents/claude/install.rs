//! Lasting hooks in Claude Code's settings.

use super::{settings, wrapper};
use crate::hook_command::Hook;
use crate::hooks_file::HooksFile;
use crate::launch::Launch;
use byleave_core::{Failure, Result};
use byleave_host::home::user_home;
use jsonc_parser::cst::CstObject;
use std::path::PathBuf;

const SKILL_SHELL: &str = "disableSkillShellExecution";
const EXCLUDED: &str = "excludedCommands";

pub fn hooks_file() -> Result<HooksFile> {
    let path = settings::directory(&user_home()?).join("settings.json");
    Ok(HooksFile { path, agent: settings::NAME, strip_extras })
}

pub fn install(hook: &Hook) -> Result<Vec<PathBuf>> {
    let exclusions = wrapper::exclusions(&hook.home)?;
    let changed = hooks_file()?.install(hook, settings::handlers(hook)?, |settings| {
        if settings.get(SKILL_SHELL).is_none() {
            settings.append(SKILL_SHELL, true.into());
        }
        // Any project can turn Claude Code's sandbox on, so these are there from the start.
        for exclusion in exclusions {
            let sandbox = settings.object_value_or_create("sandbox")?;
            sandbox.array_value_or_create(EXCLUDED)?.append(exclusion.into());
        }
        Some(())
    })?;
    Ok(Vec::from_iter(changed))
}

fn strip_extras(settings: &CstObject, before: Option<&str>) {
    let remove_if_added = |object: &CstObject, key: &str| {
        if let Some(added) = object.get(key)
            && before.is_some_and(|before| !before.contains(key))
        {
            added.remove();
        }
    };
    remove_if_added(settings, SKILL_SHELL);
    let Some(sandbox) = settings.object_value("sandbox") else { return };
    let Some(excluded) = sandbox.array_value(EXCLUDED) else { return };
    for entry in excluded.elements() {
        if entry
            .to_serde_value()
            .is_some_and(|entry| entry.as_str().is_some_and(wrapper::is_exclusion))
        {
            entry.remove();
        }
    }
    if excluded.elements().is_empty() {
        remove_if_added(&sandbox, EXCLUDED);
    }
    if sandbox.properties().is_empty() {
        remove_if_added(settings, "sandbox");
    }
}

/// The probe has settings of its own, which outrank the user's.
pub fn check(launch: &Launch) -> Result<()> {
    let file = hooks_file()?.path;
    let users = crate::settings::read_json(&file)?.unwrap_or_default();
    let is_set = |name: &&str| users["env"][*name].as_str().is_some_and(settings::is_on);
    let switch = (users["disableAllHooks"] == true)
        .then_some("disableAllHooks")
        .or_else(|| settings::HOOKLESS_MODES.into_iter().find(is_set));
    match switch {
        Some(key) => Err(Failure::new(format!("`{key}` in {} turns hooks off", file.display()))
            .hint("remove it")),
        // One invalid value makes Claude Code drop the whole file.
        None => super::probe::run(&launch.program, &users, &launch.directory).map(drop),
    }
}
