//! What Gemini CLI needs in its own sandbox.

use super::settings;
use crate::launch::Launch;
use crate::needs::{
    above_workspace, editor_in, google_cloud_sign_in, https, kept_apart, owned, scripts_in, within,
};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_supervisor::agent::Needs;
use std::path::Path;

const HOSTS: &[&str] = &[
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "*aiplatform.googleapis.com",
    "oauth2.googleapis.com",
    "accounts.google.com",
    "www.googleapis.com",
];
const CODE: &[&str] = &[
    ".env",
    "agents",
    "commands",
    "extensions",
    "hooks",
    "policies",
    "history",
    "skills",
    "tmp/bin",
    "trusted_hooks.json",
];
/// What its own dialogs change.
pub const HARMLESS_KEYS: &[&str] = &[
    "security.auth.selectedType",
    "model.name",
    "ui.theme",
    "general.vimMode",
    "ide.enabled",
    "ide.hasSeenNudge",
];

pub fn state(home: &Path) -> AgentState {
    let directory = settings::directory(home);
    AgentState {
        directories: vec![directory.clone()],
        code: [within(&directory, CODE), scripts_in(&directory)].concat(),
        settings: vec![
            SettingsFile::with_harmless_keys(directory.join(settings::FILE), HARMLESS_KEYS),
            SettingsFile::with_harmless_keys(
                directory.join("trustedFolders.json"),
                &["$workspace"],
            ),
        ],
        ..AgentState::default()
    }
}

pub fn of(launch: &Launch) -> Needs {
    let (project, home) = (&launch.project, &launch.project.home);
    let users = settings::read(&settings::directory(home).join(settings::FILE)).unwrap_or_default();
    let has_cloud_sign_in = users["security"]["auth"]["selectedType"] == "vertex-ai"
        || byleave_host::caller::variable("GOOGLE_GENAI_USE_VERTEXAI").is_some();
    let (mirror, editors) = (
        launch.directory.join(settings::MIRROR).join(".gemini"),
        std::env::temp_dir().join("gemini/ide"),
    );
    // Its checkpoints are repositories with a configuration of their own, and it downloads ripgrep.
    let mut writable = Vec::from(
        ["history", "tmp/bin"].map(|name| kept_apart(launch, settings::directory(home).join(name))),
    );
    writable.extend(mirror.is_dir().then(|| (mirror.clone(), mirror)));
    Needs {
        state: state(home),
        readable: [
            above_workspace(project, &["GEMINI.md", "AGENTS.md"]),
            vec![home.join(".agents"), editors.clone()],
        ]
        .concat(),
        granted: Vec::from_iter(has_cloud_sign_in.then(|| google_cloud_sign_in(home))),
        writable,
        hosts: https(HOSTS).into_iter().chain(editor_in("GEMINI_CLI_IDE_SERVER_PORT")).collect(),
        must_be_owned_by_root: vec![
            settings::system_file(),
            settings::system_file().with_file_name("system-defaults.json"),
            super::policy::SYSTEM.into(),
        ],
        editor_files: vec![editors],
        hosts_in_passing: owned(&["play.googleapis.com"]),
        variables: owned(&["GEMINI_*", "GOOGLE_*", "CODE_ASSIST_*"]),
        ..Needs::default()
    }
}
