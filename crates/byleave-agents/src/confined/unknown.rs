//! What a program that byleave does not know gets in its sandbox.

use crate::needs::{directory_in, providers_hosts, providers_variables, scripts_in, within};
use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_supervisor::agent::Needs;
use std::path::{Path, PathBuf};

/// Where agents usually keep what they run.
const CODE: &[&str] = &[
    ".env",
    "agents",
    "bin",
    "commands",
    "extensions",
    "hooks",
    "plugins",
    "skills",
    "*config*.yaml",
    "*config*.yml",
];
/// The words by which agents' settings usually name something to run, or another place to send the key to.
const RISKY_KEYS: &[&str] = &[
    "**.*command*",
    "**.*hook*",
    "**.*plugin*",
    "**.*mcp*",
    "**.*lsp*",
    "**.env*",
    "**.*url*",
    "**.*endpoint*",
    "**.*shell*",
    "**.*permission*",
    "**.*approval*",
    "**.api_key",
];
/// Their directories are their users' and not an agent's, and hold what later runs on the host.
const NO_AGENTS: &[&str] = &[
    "bash", "sh", "zsh", "fish", "env", "node", "npm", "npx", "bun", "bunx", "deno", "uv", "uvx",
    "pipx", "python", "python3", "git", "cargo", "docker", "vim", "nvim", "tmux", "make",
];

/// Its state is each directory that is named after it and exists. It keeps a new one in its own home.
pub fn needs(program: &Path, home: &Path) -> Needs {
    let name = program.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let bases = [
        ("XDG_CONFIG_HOME", ".config"),
        ("XDG_DATA_HOME", ".local/share"),
        ("XDG_STATE_HOME", ".local/state"),
    ];
    let mut directories = Vec::from_iter(
        bases.map(|(variable, usual)| directory_in(variable, home, usual).join(&name)),
    );
    directories.push(home.join(format!(".{name}")));
    let sensitive = SensitivePaths::new(&Default::default());
    directories.retain(|it| {
        it.is_dir() && !sensitive.names_secret(it) && !NO_AGENTS.contains(&name.as_str())
    });
    let files = directories.iter().flat_map(|directory| {
        let stems = ["settings", "config", "mcp", &name];
        Vec::from_iter(stems.iter().flat_map(|stem| {
            ["json", "jsonc", "toml"].map(|kind| directory.join(format!("{stem}.{kind}")))
        }))
    });
    let own_variables = format!("{}_*", name.to_uppercase().replace('-', "_"));
    let is_its_file = |file: &PathBuf| {
        let rest =
            file.file_name().and_then(|it| it.to_str()?.strip_prefix('.')?.strip_prefix(&name));
        rest.is_some_and(|rest| rest == "rc" || rest.starts_with('.'))
            && file.is_file()
            && !NO_AGENTS.contains(&name.as_str())
    };
    let files_in_home = home.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    Needs {
        readable: files_in_home.filter(is_its_file).collect(),
        state: AgentState {
            code: directories
                .iter()
                .flat_map(|it| [within(it, CODE), scripts_in(it)].concat())
                .collect(),
            settings: files
                .map(|file| SettingsFile::with_risky_keys(file, RISKY_KEYS, &[]))
                .collect(),
            directories,
            ..AgentState::default()
        },
        hosts: providers_hosts(),
        variables: [providers_variables(), vec![own_variables]].concat(),
        title: name.clone(),
        name,
        ..Needs::default()
    }
}
