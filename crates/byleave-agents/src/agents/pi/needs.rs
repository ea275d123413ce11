//! What Pi needs in its own sandbox.

use super::servers::agent_directory;
use crate::launch::Launch;
use crate::needs::{
    above_workspace, https, kept_apart, owned, pairs, providers_hosts, providers_variables,
    scripts_in, within,
};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_host::caller;
use byleave_supervisor::agent::Needs;

const CODE: &[&str] = &["bin", "extensions", "git", "npm", "prompts", "skills", "themes", "tools"];
const RISKY_KEYS: &[&str] = &[
    "packages",
    "extensions",
    "skills",
    "prompts",
    "themes",
    "shell*",
    "*Command",
    "externalEditor",
    "httpProxy",
    "defaultProjectTrust",
    "sessionDir",
    "sessionShareDestination",
];
/// A key that starts with `!` is a command.
const COMMANDS: &[&str] = &["*=!*"];

pub fn of(launch: &Launch) -> Needs {
    let (project, home) = (&launch.project, &launch.project.home);
    let directory = agent_directory(launch);
    let mut directories = vec![directory.clone(), home.join(".pi/pi-acp")];
    directories.extend(caller::variable("PI_CODING_AGENT_SESSION_DIR").map(Into::into));
    let risky_in =
        |name: &str, keys| SettingsFile::with_risky_keys(directory.join(name), keys, &[]);
    let harmless_in =
        |name: &str, keys| SettingsFile::with_harmless_keys(directory.join(name), keys);
    Needs {
        state: AgentState {
            directories,
            code: [within(&directory, CODE), scripts_in(&directory)].concat(),
            settings: vec![
                risky_in("settings.json", RISKY_KEYS),
                risky_in("auth.json", COMMANDS),
                harmless_in("models.json", &[]),
                harmless_in("mcp.json", &["mcpServers.*.enabled", "mcpServers.*.*xposure"]),
                harmless_in("trust.json", &["$workspace"]),
            ],
            ..AgentState::default()
        },
        readable: [
            above_workspace(project, &["AGENTS.md", "CLAUDE.md", ".agents"]),
            vec![home.join(".agents")],
        ]
        .concat(),
        // It downloads `fd` and ripgrep there, unless the user has them.
        writable: Vec::from_iter(
            (!directory.join("bin").read_dir().is_ok_and(|mut it| it.next().is_some()))
                .then(|| kept_apart(launch, directory.join("bin"))),
        ),
        hosts: [
            providers_hosts(),
            https(&[
                "pi.dev",
                "auth.x.ai",
                "auth.kimi.com",
                "oauth2.googleapis.com",
                "accounts.google.com",
            ]),
        ]
        .concat(),
        commands_in_passing: owned(&["npm view @earendil-works/"]),
        variables: [providers_variables(), owned(&["PI_*", "KIMI_*"])].concat(),
        env: pairs(&[("PI_SKIP_VERSION_CHECK", "1")]),
        ..Needs::default()
    }
}
