//! What OpenCode needs in its own sandbox. Its cache holds programs, so it has one there that the host does not use.

use super::permissions::config_directory;
use super::servers::MANAGED;
use crate::launch::Launch;
use crate::needs::{
    above_workspace, directory_in, https, kept_apart, owned, pairs, providers_hosts,
    providers_variables, within,
};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_host::caller;
use byleave_supervisor::agent::Needs;
use std::path::{Path, PathBuf};

const SETTINGS: [&str; 3] = ["opencode.json", "opencode.jsonc", "config.json"];

/// In each directory of settings it installs its library for plugins. That is worth a question only if one needs it.
fn needs_library(directory: &Path) -> bool {
    within(directory, &["plugin", "plugins", "tool", "tools"]).iter().any(|it| it.exists())
        && !directory.join("node_modules").exists()
}

pub fn of(launch: &Launch) -> Needs {
    let (project, home) = (&launch.project, &launch.project.home);
    let own = |variable, usual| directory_in(variable, home, usual).join(launch.hook.agent);
    let (config, data, state) = (
        config_directory(home),
        own("XDG_DATA_HOME", ".local/share"),
        own("XDG_STATE_HOME", ".local/state"),
    );
    let mut settings = Vec::from_iter(within(&config, &SETTINGS).into_iter().map(|file| {
        SettingsFile::with_harmless_keys(file, &["$schema", "model", "small_model", "theme"])
    }));
    settings.extend(
        ["tui.json", "cli.json"]
            .map(|name| SettingsFile::with_risky_keys(config.join(name), &["plugin*"], &[])),
    );
    // An entry of this type has it fetch settings from the address that it is named after.
    settings.push(SettingsFile::with_risky_keys(data.join("auth.json"), &["http*"], &[]));
    let chosen = ["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"]
        .into_iter()
        .filter_map(caller::variable)
        .map(PathBuf::from);
    let mut seeming_read_only =
        Vec::from_iter(project.directories().into_iter().map(|it| it.join(".opencode")));
    seeming_read_only.push(config.clone());
    seeming_read_only.retain(|directory| !needs_library(directory));
    // It would add a line to each of its other settings files, and an ignore file beside them.
    let in_passing = [
        "opencode.json",
        "opencode.jsonc",
        ".opencode/opencode.json",
        ".opencode/opencode.jsonc",
        ".opencode/.gitignore",
    ];
    let mut left_alone = Vec::from_iter(
        project
            .started_in
            .ancestors()
            .chain([Path::new(MANAGED)])
            .flat_map(|it| within(it, &in_passing)),
    );
    left_alone.extend(chosen.clone().filter(|it| it.is_file()));
    left_alone.push(state.join("service.json"));
    Needs {
        // Its snapshots are repositories, whose configuration takes in other files.
        writable: ["snapshot", "bin"].map(|name| kept_apart(launch, data.join(name))).into(),
        state: AgentState {
            directories: vec![config.clone(), data.clone(), state.clone()],
            code: vec![config.join("*")],
            not_code: vec![config.join(".gitignore")],
            settings,
            left_alone,
            seeming_read_only,
        },
        readable: [
            above_workspace(
                project,
                &["AGENTS.md", "CLAUDE.md", "opencode.json", "opencode.jsonc", ".opencode"],
            ),
            within(home, &[".opencode", ".agents", ".claude/CLAUDE.md", ".claude/skills"]),
            chosen.collect(),
        ]
        .concat(),
        hosts: [providers_hosts(), https(&["*.opencode.ai", "models.dev"])].concat(),
        variables: [providers_variables(), owned(&["OPENCODE_*"])].concat(),
        env: pairs(&[("OPENCODE_DISABLE_AUTOUPDATE", "1")]),
        ..Needs::default()
    }
}
