//! What Claude Code needs in its own sandbox.

use super::{settings, shell, tools};
use crate::launch::Launch;
use crate::needs::{
    above_workspace, directory_in, editor_in, google_cloud_sign_in, host_of, https, imports_of,
    owned, pairs, scripts_in, within,
};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_host::caller;
use byleave_supervisor::agent::Needs;
use serde_json::Value;
use std::path::Path;

const HOSTS: &[&str] = &[
    "api.anthropic.com",
    "mcp-proxy.anthropic.com",
    "console.anthropic.com",
    "claude.ai",
    "claude.com",
    "platform.claude.com",
    "code.claude.com",
];
const CODE: &[&str] = &[
    "CLAUDE.md",
    "agents",
    "chrome",
    "commands",
    "hooks",
    "local",
    "output-styles",
    "plugins",
    "routines",
    "rules",
    "scheduled_tasks.json",
    "skills",
    "workflows",
];
const NOT_CODE: &[&str] = &[
    "file-history",
    "plans",
    "projects",
    "plugins/*.in_use*",
    "plugins/*.last_inuse_sweep*",
    "plugins/*.orphaned_at",
    "plugins/*-cache.json*",
    "plugins/blocklist.json*",
    "plugins/store/*.json*",
    "plugins/data/*.db*",
    "plugins/data/*.json*",
    "plugins/data/*.log",
    "plugins/data/*.md",
    "plugins/data/*.txt",
];
/// What `/config` and `/model` change.
const HARMLESS_KEYS: &[&str] = &[
    "$schema",
    "*Enabled",
    "advisorModel",
    "autoUpdatesChannel",
    "editorMode",
    "effortLevel",
    "fastMode",
    "feedbackSurveyState",
    "language",
    "model",
    "modelSettings",
    "outputStyle",
    "preferredNotifChannel",
    "prefersReducedMotion",
    "show*",
    "theme",
    "tui",
    "verbose",
    "viewMode",
];
/// In `.claude.json`, which is otherwise its records.
const RISKY_KEYS: &[&str] = &[
    "apiKeyHelper",
    "bypassPermissionsModeAccepted",
    "env",
    "hooks",
    "mcpServers",
    "projects.*.allowedTools",
    "projects.*.enableAllProjectMcpServers",
    "projects.*.enabledMcpjsonServers",
    "projects.*.hasTrustDialogAccepted",
    "projects.*.mcpServers",
];
/// Its own dialog asks for this.
const WORKSPACES_TRUST: &str = "projects.$workspace.hasTrustDialogAccepted";

fn state(config: &Path) -> AgentState {
    let risky_in = |name: &str, keys| SettingsFile::with_risky_keys(config.join(name), keys, &[]);
    let harmless_in = |name: &str, keys| SettingsFile::with_harmless_keys(config.join(name), keys);
    AgentState {
        directories: vec![config.to_owned(), tools::temporary_directory()],
        code: [within(config, CODE), scripts_in(config)].concat(),
        not_code: within(config, NOT_CODE),
        settings: vec![
            harmless_in("settings.json", HARMLESS_KEYS),
            harmless_in("settings.local.json", HARMLESS_KEYS),
            harmless_in("remote-settings.json", &[]),
            risky_in("plugins/installed_plugins.json", &["**.installpath"]),
            risky_in("plugins/known_marketplaces.json", &["*.source", "*.installLocation"]),
        ],
        // It would take an editor for dead, whose process it cannot see. The other two start sessions on the host.
        left_alone: within(config, &["ide", "daemon", "jobs"]),
        ..AgentState::default()
    }
}

/// The `env` of the user's, the organisation's and the launch's settings. A project's may not choose the provider.
fn chosen_variables(launch: &Launch) -> Vec<(String, String)> {
    let home = &launch.project.home;
    let mut files = vec![
        settings::directory(home).join("settings.json"),
        launch.directory.join(settings::LAUNCH_FILE),
    ];
    files.extend(settings::managed_files(home));
    let all: Vec<Value> = settings::read_all(&files).unwrap_or_default();
    let users =
        caller::variables().into_iter().map(|(name, value)| (name.to_string(), value.to_string()));
    users.chain(all.iter().flat_map(|file| crate::mcp_server::text_pairs(&file["env"]))).collect()
}

fn add_provider(needs: &mut Needs, launch: &Launch) {
    let home = &launch.project.home;
    let variables = chosen_variables(launch);
    let value_of = |wanted: &str| {
        variables.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    };
    for (name, value) in variables.clone() {
        match name.as_str() {
            "CLAUDE_CODE_USE_BEDROCK" if settings::is_on(&value) => {
                needs.variables.push("AWS_*".into());
                needs.granted.push(home.join(".aws"));
                // Anybody can have a name below that domain, so there is no pattern for these.
                let region = value_of("AWS_REGION").unwrap_or("us-east-1");
                let services = ["bedrock", "bedrock-runtime", "sts", "portal.sso", "oidc"];
                needs
                    .hosts
                    .extend(services.map(|it| (format!("{it}.{region}.amazonaws.com"), 443)));
            }
            "CLAUDE_CODE_USE_VERTEX" if settings::is_on(&value) => {
                needs.variables.push("GOOGLE_APPLICATION_CREDENTIALS".into());
                needs.granted.push(google_cloud_sign_in(home));
                needs.hosts.extend(https(&["*aiplatform.googleapis.com", "oauth2.googleapis.com"]));
            }
            "CLAUDE_CODE_USE_FOUNDRY" if settings::is_on(&value) => needs.hosts.extend(
                value_of("ANTHROPIC_FOUNDRY_RESOURCE")
                    .map(|it| (format!("{it}.services.ai.azure.com"), 443)),
            ),
            _ if ["ANTHROPIC_", "CLAUDE_", "OTEL_"].iter().any(|it| name.starts_with(it)) => {
                needs.hosts.extend(host_of(&value))
            }
            _ => {}
        }
    }
}

pub fn of(launch: &Launch) -> Needs {
    let (project, home) = (&launch.project, &launch.project.home);
    let config = settings::directory(home);
    let mut needs = Needs {
        state: state(&config),
        readable: [
            above_workspace(project, &["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".mcp.json"]),
            imports_of(&config.join("CLAUDE.md"), home),
            // A linked worktree has the local settings of its main checkout.
            settings::files(project),
        ]
        .concat(),
        // One on the host would run the scripts in the first, and git in the repositories of the second.
        temporary: vec![
            config.join("session-env"),
            tools::temporary_directory().join("bash-edit-diff"),
        ],
        writable: vec![(config.join(shell::SNAPSHOTS), launch.directory.join(shell::SNAPSHOTS))],
        hosts: https(HOSTS).into_iter().chain(editor_in("CLAUDE_CODE_SSE_PORT")).collect(),
        editor_files: vec![config.join("ide")],
        // tmux's socket would let it start anything on the host.
        commands_in_passing: owned(&["tmux show", "tmux display"]),
        hosts_in_passing: owned(&[
            "*.datadoghq.com",
            "*.sentry.io",
            "*statsig*",
            "downloads.claude.ai",
            "raw.githubusercontent.com",
        ]),
        variables: owned(&["ANTHROPIC_*", "CLAUDE_*", "OTEL_*"]),
        env: pairs(&[
            ("DISABLE_AUTOUPDATER", "1"),
            ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
            ("CLAUDE_CODE_IDE_SKIP_AUTO_INSTALL", "1"),
            ("CLAUDE_CODE_IDE_SKIP_VALID_CHECK", "1"),
        ]),
        ..Needs::default()
    };
    // Commands load a snapshot from there.
    needs
        .writable
        .push((launch.directory.join(shell::SNAPSHOTS), launch.directory.join(shell::SNAPSHOTS)));
    needs.state.directories.extend(tools::chosen_memory(home).ok().flatten());
    let profiles = directory_in("XDG_CONFIG_HOME", home, ".config").join("anthropic");
    needs.state.directories.extend(profiles.is_dir().then_some(profiles));
    let records = |directory: &Path| {
        SettingsFile::with_risky_keys(
            directory.join(".claude.json"),
            RISKY_KEYS,
            &[WORKSPACES_TRUST],
        )
    };
    match caller::variable("CLAUDE_CONFIG_DIR") {
        Some(_) => needs.state.settings.push(records(&config)),
        None => needs.home_file = Some(records(home)),
    }
    // It reads this one in place of the other, if it exists.
    needs.state.code.push(config.join(".config.json"));
    add_provider(&mut needs, launch);
    needs
}
