//! byleave's extension, and where Pi finds it.

use crate::hook_script;
use byleave_core::Result;
use byleave_host::home::user_home;
use std::path::{Path, PathBuf};

/// The extension's text, given the words of its hook.
pub fn source(words: &[String]) -> String {
    hook_script::with_words(include_str!("extension.js"), words)
}

/// Where Pi keeps the user's settings, sign-in and sessions.
pub fn agent_directory(home: &Path) -> PathBuf {
    let chosen = byleave_host::caller::variable("PI_CODING_AGENT_DIR").filter(|it| !it.is_empty());
    let Some(chosen) = chosen.map(PathBuf::from) else { return home.join(".pi/agent") };
    chosen.strip_prefix("~").map_or_else(|_| chosen.clone(), |rest| home.join(rest))
}

pub fn installed_file() -> Result<PathBuf> {
    Ok(agent_directory(&user_home()?).join("extensions/byleave.js"))
}
