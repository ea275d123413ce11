//! Starts OpenCode with byleave's plugin.

use crate::hook::Hook;
use crate::launch::{Environment, Launcher, VARIABLE};
use byleave_core::{Doing, Failure, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";

pub(crate) fn installed_plugin(home: &Path) -> PathBuf {
    super::config_directory(home).join("plugins/byleave.js")
}

pub(crate) fn plugin(words: &[String]) -> String {
    include_str!("plugin.js").replace("[/* HOOK */]", &json!(words).to_string())
}

/// The program that a text from [`plugin`] runs.
pub(crate) fn program_in(plugin: &str) -> Option<PathBuf> {
    let words =
        plugin.lines().find_map(|line| line.strip_prefix("const HOOK = ")?.strip_suffix(';'))?;
    serde_json::from_str::<Vec<PathBuf>>(words).ok()?.into_iter().next()
}

pub(crate) fn take_over(launcher: &mut Launcher) -> Result<()> {
    launcher.arguments.refuse(&["--pure"], "turns plugins off")?;
    launcher.arguments.refuse(&["--attach", "attach"], "moves the session out of byleave's reach")
}

/// OpenCode skips a plugin that fails to load. So everything is denied, and only the plugin lifts that.
fn environment(file: &Path, words: &[String]) -> Result<Environment> {
    std::fs::write(file, plugin(words)).doing("write OpenCode's plugin")?;
    let given = std::env::var(CONFIG).ok().filter(|text| !text.is_empty()).map(|text| {
        jsonc_parser::parse_to_serde_value::<serde_json::Map<String, Value>>(
            &text,
            &Default::default(),
        )
    });
    let mut config = given.transpose().doing(format_args!("read {CONFIG}"))?.unwrap_or_default();
    let url = url::Url::from_file_path(file)
        .map_err(|()| Failure::new("byleave's state is not at an absolute path"))?;
    config
        .entry("plugin")
        .or_insert(json!([]))
        .as_array_mut()
        .ok_or_else(|| Failure::new(format!("`plugin` in {CONFIG} is not a list")))?
        .push(url.as_str().into());
    Ok(vec![
        (CONFIG.into(), json!(config).to_string().into()),
        ("OPENCODE_PERMISSION".into(), r#"{"*":"deny"}"#.into()),
    ])
}

pub(crate) fn add_hooks(
    program: &[impl AsRef<std::ffi::OsStr>],
    hook: &Hook,
    directory: &Path,
) -> Result<Environment> {
    // A project can allow commands for one of its agents in spite of that, so the plugin has to be seen to load.
    let marker = directory.join("loaded");
    let probe = environment(
        &directory.join("probe.js"),
        &["touch".into(), marker.to_string_lossy().into()],
    )?;
    let mut opencode = Command::new("timeout");
    opencode
        .arg("120")
        .args(program)
        .args(["debug", "config"])
        .envs(probe)
        .env(VARIABLE, "opencode:probe");
    let output = opencode.stdin(Stdio::null()).output().doing("try OpenCode's plugins")?;
    if !marker.exists() {
        return Err(Failure::new(format!(
            "OpenCode does not load byleave's plugin. {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))
        .hint("check that `opencode debug config` works, and that OPENCODE_PURE is not set"));
    }
    environment(&directory.join("plugin.js"), &hook.words()?)
}
