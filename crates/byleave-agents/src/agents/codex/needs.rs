//! What Codex needs in its own sandbox.

use super::settings;
use crate::launch::Launch;
use crate::needs::{host_of, https, owned, scripts_in, within};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_supervisor::agent::Needs;

const CODE: &[&str] = &[
    "*.config.toml",
    ".env",
    "AGENTS.md",
    "AGENTS.override.md",
    "agents",
    "automations",
    "bin",
    "hooks",
    "hooks.json",
    "packages",
    "plugins",
    "prompts",
    "rules",
    "skills",
];
/// It writes its built-in skills again whenever its version changes.
const NOT_CODE: &[&str] = &["memories", "skills/.system", "worktrees"];
/// What its own dialogs change.
const HARMLESS_KEYS: &[&str] = &[
    "model",
    "model_reasoning_*",
    "model_verbosity",
    "notice",
    "personality",
    "plan_mode_reasoning_effort",
    "projects.$workspace.trust_level",
    "service_tier",
    "tui",
];
/// Ollama's and LM Studio's.
const LOCAL_MODEL_PORTS: [u16; 2] = [11434, 1234];

pub fn of(launch: &Launch) -> Needs {
    let (directory, shared) =
        (settings::directory(&launch.project.home), launch.project.home.join(".agents"));
    let mut hosts = https(&["api.openai.com", "auth.openai.com", "chatgpt.com"]);
    if launch.arguments.has(&["--oss", "--local-provider"]) {
        hosts.extend(LOCAL_MODEL_PORTS.map(|port| ("localhost".into(), port)));
    }
    let mut variables = owned(&["OPENAI_*", "CODEX_*"]);
    for setting in launch.arguments.values(&["--config", "-c"]) {
        let (key, value) = setting.split_once('=').unwrap_or_default();
        let value = value.trim().trim_matches(['"', '\'']);
        hosts.extend(host_of(value).filter(|_| key.trim().ends_with("base_url")));
        variables.extend(key.trim().ends_with("env_key").then(|| value.to_owned()));
    }
    let profiles = crate::settings::files_in(&directory, "toml")
        .into_iter()
        .filter(|it| it.to_string_lossy().ends_with(".config.toml"));
    let files = [directory.join("config.toml")].into_iter().chain(profiles);
    Needs {
        state: AgentState {
            directories: vec![directory.clone()],
            code: [within(&directory, CODE), scripts_in(&directory)].concat(),
            not_code: within(&directory, NOT_CODE),
            settings: files
                .map(|file| SettingsFile::with_harmless_keys(file, HARMLESS_KEYS))
                .collect(),
            // At each start it would download the catalogue of plugins there, from which the host installs them.
            left_alone: within(&directory, &[".tmp"]),
            ..AgentState::default()
        },
        readable: vec![shared],
        // A Codex on the host runs what it keeps in these.
        temporary: within(&directory, &["tmp", "shell_snapshots"]),
        hosts,
        hosts_in_passing: owned(&[
            "ab.chatgpt.com",
            "*.sentry.io",
            "raw.githubusercontent.com",
            "api.github.com",
            "registry.npmjs.org",
            "formulae.brew.sh",
        ]),
        // tmux's socket would let it start anything on the host.
        commands_in_passing: owned(&["tmux show", "tmux display"]),
        variables,
        ..Needs::default()
    }
}
