//! Gemini CLI runs no hooks in a folder that it does not trust.

use super::settings;
use crate::settings::read_json;
use byleave_core::Result;
use byleave_host::path::resolve;
use std::path::{Path, PathBuf};

/// Whether Gemini will trust the directory.
pub fn is_trusted(cwd: &Path, is_told_to: bool, home: &Path) -> Result<bool> {
    let variable = |name| byleave_host::caller::text_variable(name).unwrap_or_default();
    match (&*variable("GEMINI_RESTRICTED_MODE"), &*variable("GEMINI_CLI_TRUST_WORKSPACE")) {
        ("true", _) | (_, "false") => return Ok(false),
        (_, told) if told == "true" || is_told_to => return Ok(true),
        _ => {}
    }
    let config = settings::directory(home);
    let is_on = |file: PathBuf| {
        read_json(&file).map(|settings| {
            settings.unwrap_or_default()["security"]["folderTrust"]["enabled"].as_bool()
        })
    };
    if is_on(settings::system_file())?.or(is_on(config.join(settings::FILE))?) == Some(false) {
        return Ok(true);
    }
    let file = byleave_host::caller::variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        .map_or_else(|| config.join("trustedFolders.json"), PathBuf::from);
    let folders = read_json(&file)?.unwrap_or_default();
    let covering = folders.as_object().into_iter().flatten().filter(|(folder, level)| {
        let folder = Path::new(folder).ancestors().nth((**level == "TRUST_PARENT").into());
        folder.is_some_and(|folder| folder.is_absolute() && cwd.starts_with(resolve(folder)))
    });
    // The first of the longest decides.
    let deciding = covering.min_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
    Ok(deciding.is_some_and(|(_, level)| level == "TRUST_FOLDER" || level == "TRUST_PARENT"))
}
