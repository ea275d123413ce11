//! How the tests install and drive an agent, which `rig.toml` in its folder says.
//!
//! In its texts, `{url}` is the scripted model, `{key}` a dummy key and `{project}` the project's directory. Each table
//! under `[setups]` is the same agent with other settings: it replaces the keys that it has, and adds to `env`,
//! `files` and `noise`. `scripts/install-peers` reads `packages` and `programs`.

use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// The agent's name, or the setup's.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub agent: &'static str,
    /// From npm.
    pub packages: Vec<String>,
    /// The links to make among the pinned programs, each with its target in `node_modules`.
    pub programs: BTreeMap<String, String>,
    /// A directory of the pinned programs that comes first on `PATH`.
    pub path: String,
    /// The user's shell, if it is not bash.
    pub login_shell: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Relative to the home directory.
    pub files: BTreeMap<String, String>,
    /// Runs one turn, given the prompt.
    pub headless: String,
    /// The flags with which it runs everything unasked when there is no byleave.
    pub unprompted: String,
    /// The flags that it needs beside lasting hooks.
    pub when_installed: String,
    /// Speaks the Agent Client Protocol.
    pub editor: String,
    /// The mode in which it runs everything unasked in an editor.
    pub editor_mode: Option<String>,
    /// The call that runs `{line}`.
    pub shell: Value,
    /// The call that creates `{path}` with one `{line}` in it.
    pub create: Value,
    /// Whether that call fails if the file's directory does not exist.
    pub needs_parent_directory: bool,
    /// The call that reads `{path}`, if it has a tool for that.
    pub read: Option<Value>,
    /// The call that fetches `{url}` from the agent's own process, if it has a tool for that.
    pub fetch: Option<Value>,
    /// The calls that have a subagent follow the script `sub`, which ends by creating `helped`, and wait for it.
    /// There are none if the agent has no subagents.
    pub delegate: Vec<Value>,
    /// What else the test of transparency has it do: time out, take input, work in the background, use file tools.
    pub own_calls: Vec<Value>,
    /// Whether the model later sees its own calls as the hook has rewritten them. Their results still have to match.
    pub keeps_wrappers_in_history: bool,
    /// Whether it mixes a command's output and errors in an order that varies, so that only the lines can be compared.
    pub shuffles_streams: bool,
    /// What differs in its results from one run to the next, or that byleave cannot help.
    pub noise: Vec<Noise>,
    /// The paths in the project that the agent makes for itself.
    pub litter: Option<Noise>,
}

#[derive(Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noise {
    pub pattern: String,
    #[expect(dead_code, reason = "it is there so that no pattern goes unexplained")]
    reason: String,
}

/// The agent's own recipe, then that of each setup.
pub fn of_agent(agent: &'static str) -> Vec<Recipe> {
    let file =
        format!("{}/../byleave-agents/src/agents/{agent}/rig.toml", env!("CARGO_MANIFEST_DIR"));
    let mut base: toml::Table = std::fs::read_to_string(file).unwrap().parse().unwrap();
    let setups = base.remove("setups").map(|setups| setups.try_into().unwrap());
    let setups: BTreeMap<String, toml::Table> = setups.unwrap_or_default();
    let with_changes = |(name, changes): (String, toml::Table)| {
        let mut whole = base.clone();
        for (key, value) in changes {
            match (whole.get_mut(&key), value) {
                (Some(toml::Value::Table(known)), toml::Value::Table(added))
                    if key == "env" || key == "files" =>
                {
                    known.extend(added)
                }
                (Some(toml::Value::Array(known)), toml::Value::Array(added)) if key == "noise" => {
                    known.extend(added)
                }
                (_, value) => {
                    whole.insert(key, value);
                }
            }
        }
        Recipe { name, agent, ..whole.try_into().unwrap() }
    };
    [(agent.to_owned(), toml::Table::new())].into_iter().chain(setups).map(with_changes).collect()
}

/// Those of every agent in the registry.
pub fn all() -> &'static [Recipe] {
    static ALL: std::sync::OnceLock<Vec<Recipe>> = std::sync::OnceLock::new();
    ALL.get_or_init(|| {
        byleave_agents::agents::ALL.iter().flat_map(|agent| of_agent(agent.name())).collect()
    })
}

pub fn named(name: &str) -> &'static Recipe {
    all()
        .iter()
        .find(|recipe| recipe.name == name)
        .unwrap_or_else(|| panic!("no recipe is named {name}"))
}

/// Puts the values in, in this order.
pub fn fill(template: &Value, values: &[(&str, &str)]) -> Value {
    match template {
        Value::String(text) => {
            values.iter().fold(text.clone(), |text, (name, value)| text.replace(name, value)).into()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), fill(field, values))).collect()
        }
        other => other.clone(),
    }
}
