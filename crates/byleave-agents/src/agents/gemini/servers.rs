//! Gemini CLI's MCP servers. It takes the strongest definition of each whole.

use super::{settings, trust};
use crate::launch::Launch;
use crate::mcp_server::{
    Definition, Definitions, McpServer, Transport, UsersVariables, change_texts, command_and_args,
    entries, merge, text_pairs, texts,
};
use crate::settings::read_json;
use byleave_core::{Context, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Holds what `gemini mcp disable` has turned off.
const ENABLEMENT_FILE: &str = "mcp-server-enablement.json";
/// Gemini keeps a definition from setting these, and any that begins with `DYLD_`.
const BLOCKED_VARIABLES: &[&str] = &[
    "NODE_OPTIONS",
    "NODE_CLI_FLAGS",
    "_FORCE_NODE_OPTIONS",
    "NODE_PATH",
    "ELECTRON_RUN_AS_NODE",
    "PYTHONPATH",
    "PYTHONSTARTUP",
    "RUBYOPT",
    "RUBYLIB",
    "PERL5OPT",
    "PERL5LIB",
    "LD_PRELOAD",
    "LD_AUDIT",
    "LD_DEBUG",
    "LD_PROFILE",
    "LD_LIBRARY_PATH",
];

fn defaults_file() -> PathBuf {
    byleave_host::caller::variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .map_or_else(|| settings::system_file().with_file_name("system-defaults.json"), Into::into)
}

fn users_file(launch: &Launch) -> PathBuf {
    settings::directory(&launch.project.home).join(settings::FILE)
}

pub fn list(launch: &Launch) -> Result<Vec<McpServer>> {
    let project = &launch.project;
    let is_told_to_trust = launch.arguments.has(&["--skip-trust"]);
    // In a folder that it does not trust, Gemini starts not even the user's servers.
    if !trust::is_trusted(&project.started_in, is_told_to_trust, &project.home)? {
        return Ok(Vec::new());
    }
    let projects_file = super::launch::project_file(launch);
    let mut definitions = Definitions::default();
    let mut all_settings = Vec::new();
    for file in [&defaults_file(), &users_file(launch), &projects_file, &settings::system_file()] {
        let settings = settings::read(file)?;
        for (name, fields) in entries(&settings["mcpServers"]) {
            definitions.replace(name, fields, *file == projects_file);
        }
        all_settings.push(settings);
    }
    let enablement = read_json(&users_file(launch).with_file_name(ENABLEMENT_FILE))?;
    let enablement = enablement.unwrap_or_default();
    let enabled = definitions.0.into_iter().filter(|definition| {
        is_allowed(&definition.name, launch, &all_settings)
            && enablement[definition.name.trim().to_lowercase()]["enabled"] != false
    });
    Ok(enabled.filter_map(|definition| server(definition, &project.started_in)).collect())
}

/// The flag takes the place of the lists in the settings.
fn is_allowed(name: &String, launch: &Launch, all_settings: &[Value]) -> bool {
    let chosen = launch.arguments.lists(&["--allowed-mcp-server-names"]);
    if !chosen.is_empty() {
        return chosen.iter().flat_map(|list| list.split(',')).any(|it| it.trim() == name);
    }
    all_settings.iter().all(|settings| {
        let allowed = texts(&settings["mcp"]["allowed"]);
        (allowed.is_empty() || allowed.contains(name))
            && !texts(&settings["mcp"]["excluded"]).contains(name)
    })
}

/// What a reference to a variable that is not set becomes.
#[derive(Clone, Copy)]
enum Unset {
    Stays,
    Vanishes,
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`.
fn expand(mut text: &str, unset: Unset, variables: &mut UsersVariables) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once('$') {
        let braced = rest.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let word_end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (reference, after) = braced.unwrap_or(rest.split_at(word_end.unwrap_or(rest.len())));
        let written = &text[before.len()..text.len() - after.len()];
        let value = match reference.split_once(":-") {
            _ if reference.is_empty() => Some(written.to_owned()),
            Some((name, default)) => {
                variables.read(name).filter(|it| !it.is_empty()).or(Some(default.to_owned()))
            }
            None => variables.read(reference),
        };
        expanded += before;
        expanded += match (&value, unset) {
            (Some(value), _) => value,
            (None, Unset::Stays) => written,
            (None, Unset::Vanishes) => "",
        };
        text = after;
    }
    expanded + text
}

fn is_blocked(variable: &str) -> bool {
    let variable = variable.to_uppercase();
    BLOCKED_VARIABLES.contains(&variable.as_str()) || variable.starts_with("DYLD_")
}

fn server(definition: Definition, cwd: &Path) -> Option<McpServer> {
    let Definition { name, mut fields, is_projects } = definition;
    let mut variables = UsersVariables::default();
    let mut env = text_pairs(&fields["env"]);
    env.retain(|(variable, _)| !is_blocked(variable));
    for (_, value) in &mut env {
        *value = expand(value, Unset::Vanishes, &mut variables);
    }
    change_texts(&mut fields, &mut |text| expand(text, Unset::Stays, &mut variables));
    let users_variables = variables.0;
    let transport = match fields["httpUrl"].as_str().or(fields["url"].as_str()) {
        Some(url) => Transport::Remote { url: url.to_owned(), users_variables },
        None => Transport::Program {
            argv: command_and_args(&fields)?,
            env,
            users_variables,
            cwd: fields["cwd"].as_str().map(|directory| cwd.join(directory)),
        },
    };
    Some(McpServer { name, transport, is_projects })
}

/// A launch can change only its copy of the user's settings. The project's outrank those, and Gemini ignores system
/// settings that root does not own.
pub fn start_by(launch: &mut Launch, server: &McpServer, words: &[String]) -> Result<()> {
    let (program, arguments) = server.split_command(words)?;
    let name = &server.name;
    if words.iter().any(|word| expand(word, Unset::Stays, &mut UsersVariables::default()) != *word)
    {
        return Err(server.cannot_replace("Gemini would expand a part of the new command"));
    }
    for file in [super::launch::project_file(launch), settings::system_file()] {
        if !settings::read(&file)?["mcpServers"][name].is_null() {
            return Err(server
                .cannot_replace(&format!("{} outranks what byleave can set", file.display()))
                .hint(
                    "move the server to your own settings, as with `gemini mcp add --scope user`",
                ));
        }
    }
    let file = super::launch::settings_copy(launch)?;
    let mut copy = settings::read(&file)?;
    let defaults = settings::read(&defaults_file())?;
    let defined = [&copy, &defaults].map(|it| &it["mcpServers"][name]);
    let mut fields = defined
        .into_iter()
        .find(|fields| fields.is_object())
        .ok_or_else(|| server.cannot_replace("it is not defined"))?
        .clone();
    fields["command"] = program.into();
    fields["args"] = arguments.into();
    merge(&mut copy, &json!({ "mcpServers": { name: fields } }));
    std::fs::write(&file, copy.to_string()).doing("prepare Gemini's settings")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp_server::testing::{described, with_launch};

    const FILES: &[(&str, &str)] = &[
        (
            ".gemini/settings.json",
            r#"// A comment.
            {"mcp": {"excluded": ["excluded"]}, "mcpServers": {"a": {"command": "users", "env": {"K": "v"}},
              "b": {"command": "x", "args": ["$UNSET", "${UNSET:-5}$"], "env": {"K": "$TOKEN$UNSET", "LD_PRELOAD": "x"}},
              "excluded": {"command": "x"}, "Off": {"command": "x"},
              "web": {"httpUrl": "https://a.test", "headers": {"A": "${T}"}}}}"#,
        ),
        (".gemini/mcp-server-enablement.json", r#"{"off": {"enabled": false}}"#),
        ("project/.gemini/settings.json", r#"{"mcpServers": {"a": {"command": "shared"}}}"#),
    ];

    #[test]
    fn servers_start_only_in_a_trusted_folder_and_if_they_are_not_turned_off() {
        with_launch(FILES, &[], |launch| assert_eq!(list(launch).unwrap(), []));
        with_launch(FILES, &["--skip-trust"], |launch| {
            let expected = [
                "a (project): shared []",
                "b (user): K=hunter2 x $UNSET 5$ [TOKEN UNSET]",
                "web (user): https://a.test [T]",
            ];
            assert_eq!(described(&list(launch).unwrap()), expected);
        });
    }

    #[test]
    fn a_projects_server_is_never_reported_as_replaced() {
        with_launch(FILES, &["--skip-trust"], |launch| {
            let server = list(launch).unwrap().into_iter().find(|it| it.is_projects).unwrap();
            let failure = start_by(launch, &server, &["other".into()]).unwrap_err();
            assert!(failure.cause.contains("outranks"), "{failure}");
        });
    }
}
