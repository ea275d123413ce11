//! What Copilot needs in its own sandbox.

use super::settings;
use crate::launch::Launch;
use crate::needs::{above_workspace, directory_in, https, owned, pairs, scripts_in, within};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_host::caller;
use byleave_supervisor::agent::Needs;

pub const NO_SIGN_IN: &str = "\
    Copilot's sandbox has neither your keyring nor your tokens for GitHub; sign in there with /login, set \
    COPILOT_GITHUB_TOKEN, or name GH_TOKEN under `[agent] env` in your policy";
const CODE: &[&str] = &[
    "agents",
    "extensions",
    "hooks",
    "installed-plugins",
    "lsp-config.json",
    "mcp-activations.json",
    "mcp-config*",
    "mcp-installations.json",
    "permissions-config.json",
    "pkg",
    "providers.json",
    "skills",
];
/// What its own dialogs change.
const HARMLESS_KEYS: &[&str] = &[
    "autoTier",
    "banner*",
    "beep*",
    "compactPaste",
    "contextTier",
    "copyOnSelect",
    "effortLevel",
    "footer",
    "includeCoAuthoredBy",
    "inlineImage*",
    "logLevel",
    "model",
    "mouse",
    "renderMarkdown",
    "screenReader",
    "scrollbar",
    "showTipsOnStartup",
    "stream",
    "tabs",
    "terminalProgress",
    "theme",
    "updateTerminalTitle",
];
/// In `config.json`, which is otherwise its records and its sign-in. Older versions kept their settings there.
const RISKY_KEYS: &[&str] = &["trusted*", "*lugins", "hooks", "allowed*", "*Url", "**.*command*"];

/// Whether it has one that it will find in its sandbox.
pub fn has_sign_in(launch: &Launch) -> bool {
    let records =
        crate::settings::read(&settings::directory(&launch.project.home).join("config.json"));
    ["COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_BASE_URL"]
        .iter()
        .any(|name| caller::variable(name).is_some())
        || records.ok().flatten().is_some_and(|text| text.contains("Tokens\""))
}

pub fn of(launch: &Launch) -> Needs {
    let (project, home) = (&launch.project, &launch.project.home);
    let directory = settings::directory(home);
    let cache = directory_in("XDG_CACHE_HOME", home, ".cache").join("copilot");
    let caches = ["COPILOT_PKG_CACHE_HOME", "COPILOT_CACHE_HOME"]
        .into_iter()
        .filter_map(caller::variable)
        .map(Into::into);
    let mut hosts = https(&["github.com", "api.github.com", "*.githubcopilot.com"]);
    for host in ["COPILOT_GH_HOST", "GH_HOST"].into_iter().filter_map(caller::text_variable) {
        hosts.extend(https(&[&host, &format!("*.{host}")]));
    }
    Needs {
        state: AgentState {
            directories: vec![directory.clone()],
            code: [within(&directory, CODE), scripts_in(&directory)].concat(),
            not_code: within(&directory, &["session-state", "mcp-config*.lock"]),
            settings: vec![
                SettingsFile::with_harmless_keys(settings::users_file(home), HARMLESS_KEYS),
                SettingsFile::with_risky_keys(
                    directory.join("config.json"),
                    RISKY_KEYS,
                    &["trusted*.*=$workspace"],
                ),
            ],
            ..AgentState::default()
        },
        readable: [
            above_workspace(project, &["AGENTS.md", "CLAUDE.md"]),
            within(home, &[".agents", ".claude/skills"]),
            // It has unpacked its native code there, on being asked for its version.
            if launch.program_to_ask == launch.program {
                caches.chain([cache.join("pkg")]).collect()
            } else {
                Vec::new()
            },
        ]
        .concat(),
        must_be_owned_by_root: vec![settings::MANAGED_FILE.into()],
        hosts,
        variables: owned(&["COPILOT_*"]),
        env: pairs(&[("COPILOT_AUTO_UPDATE", "false")]),
        ..Needs::default()
    }
}
