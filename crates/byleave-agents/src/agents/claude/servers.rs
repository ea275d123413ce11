//! Claude Code's MCP servers.
//!
//! It hands each one's command to the shell guard, which can start another in its place. So no setting changes, and
//! Claude Code alone still decides which servers start.

use super::settings;
use crate::launch::Launch;
use crate::mcp_server::{
    Definition, Definitions, McpServer, Transport, UsersVariables, change_texts, command_and_args,
    entries, is_in_workspace, text_pairs, texts,
};
use crate::settings::{read, read_json};
use byleave_core::{Context, Result};
use byleave_host::caller::{text_variable, variable};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// In the launch's directory.
const REPLACEMENTS: &str = "mcp-replacements.json";
/// If an organisation has this file, no other server starts.
const MANAGED_SERVERS: &str = "/etc/claude-code/managed-mcp.json";

#[derive(serde::Serialize, serde::Deserialize)]
struct Replacement {
    name: String,
    argv: Vec<String>,
    /// The guard is not told a server's name, so this tells apart two that have one command.
    env: Vec<(String, String)>,
    words: Vec<String>,
}

/// A project's server that is neither approved nor rejected is listed, since Claude Code starts it if the user agrees
/// in its first dialog, and without asking where it has no terminal.
pub fn list(launch: &Launch) -> Result<Vec<McpServer>> {
    let project = &launch.project;
    let mut files = settings::files(project);
    files.push(launch.directory.join(settings::LAUNCH_FILE));
    let all_settings = settings::read_all(&files)?;
    let state_directory = variable("CLAUDE_CONFIG_DIR").map_or(project.home.clone(), PathBuf::from);
    let state = read_json(&state_directory.join(".claude.json"))?.unwrap_or_default();
    // A linked worktree has the state of its main checkout.
    let root = byleave_assess::git::project(&project.workspace);
    let local = &state["projects"][&*root.to_string_lossy()];

    let mut definitions = Definitions::default();
    if let Some(managed) = read_json(Path::new(MANAGED_SERVERS))? {
        add(&mut definitions, &managed, false);
    } else {
        if !launch.arguments.has(&["--strict-mcp-config"]) {
            if has_source(launch, "user") {
                add(&mut definitions, &state, false);
            }
            if has_source(launch, "project") {
                let choices = Vec::from_iter(all_settings.iter().chain([local]));
                add_projects(&mut definitions, launch, &choices)?;
            }
            if has_source(launch, "local") {
                add(&mut definitions, local, false);
            }
        }
        add_flags(&mut definitions, launch)?;
    }
    let mut disabled = texts(&local["disabledMcpServers"]);
    for denied in all_settings.iter().filter_map(|it| it["deniedMcpServers"].as_array()).flatten() {
        disabled.extend(denied["serverName"].as_str().map(str::to_owned));
    }
    let enabled = definitions.0.into_iter().filter(|it| !disabled.contains(&it.name));
    Ok(enabled.filter_map(|definition| server(definition, &all_settings)).collect())
}

fn has_source(launch: &Launch, source: &str) -> bool {
    let chosen = launch.arguments.values(&["--setting-sources"]).pop();
    chosen.is_none_or(|list| list.split(',').any(|name| name.trim() == source))
}

fn add(definitions: &mut Definitions, file: &Value, is_projects: bool) {
    for (name, fields) in entries(&file["mcpServers"]) {
        definitions.replace(name, fields, is_projects);
    }
}

/// `choices` are the settings that can hold the user's approvals and rejections.
fn add_projects(definitions: &mut Definitions, launch: &Launch, choices: &[&Value]) -> Result<()> {
    let is_listed =
        |key: &str, name: &String| choices.iter().any(|it| texts(&it[key]).contains(name));
    let approves_all = launch.arguments.has(&["-p", "--print"])
        || choices.iter().any(|it| it["enableAllProjectMcpServers"] == true);
    let mut projects = Definitions::default();
    for directory in Vec::from_iter(launch.project.started_in.ancestors()).into_iter().rev() {
        let file = directory.join(".mcp.json");
        let is_projects = is_in_workspace(&file, &launch.project);
        add(&mut projects, &read_json(&file)?.unwrap_or_default(), is_projects);
    }
    for Definition { name, fields, is_projects } in projects.0 {
        // Until it is approved, it does not displace the user's server of that name.
        let is_approved = approves_all || is_listed("enabledMcpjsonServers", &name);
        if !is_listed("disabledMcpjsonServers", &name)
            && (is_approved || definitions.get(&name).is_none())
        {
            definitions.replace(&name, &fields, is_projects);
        }
    }
    Ok(())
}

fn add_flags(definitions: &mut Definitions, launch: &Launch) -> Result<()> {
    for given in launch.arguments.lists(&["--mcp-config"]) {
        if given.trim_start().starts_with('{') {
            add(definitions, &serde_json::from_str(&given).doing("read --mcp-config")?, false);
        } else {
            let file = launch.project.started_in.join(given);
            let is_projects = is_in_workspace(&file, &launch.project);
            add(definitions, &read_json(&file)?.unwrap_or_default(), is_projects);
        }
    }
    Ok(())
}

/// Replaces `${NAME}` and `${NAME:-default}`. A reference that has no value stays as it is.
fn expand(mut text: &str, all_settings: &[Value], variables: &mut UsersVariables) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((reference, after)) = rest.split_once('}')
    {
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default.to_owned())),
            None => (reference, None),
        };
        let value = match settings::effective(all_settings, &format!("/env/{name}")) {
            Some(Value::String(value)) => Some(value.clone()),
            _ => variables.read(name),
        };
        expanded += before;
        expanded += &value.or(default).unwrap_or_else(|| format!("${{{reference}}}"));
        text = after;
    }
    expanded + text
}

fn server(definition: Definition, all_settings: &[Value]) -> Option<McpServer> {
    let Definition { name, mut fields, is_projects } = definition;
    let mut variables = UsersVariables::default();
    change_texts(&mut fields, &mut |text| expand(text, all_settings, &mut variables));
    let users_variables = variables.0;
    let transport = match fields["type"].as_str() {
        None | Some("stdio") => Transport::Program {
            argv: command_and_args(&fields)?,
            env: text_pairs(&fields["env"]),
            users_variables,
            cwd: None,
        },
        Some(_) => Transport::Remote { url: fields["url"].as_str()?.to_owned(), users_variables },
    };
    Some(McpServer { name, transport, is_projects })
}

fn replacements(directory: &Path) -> Result<Vec<Replacement>> {
    match read(&directory.join(REPLACEMENTS))? {
        Some(text) => serde_json::from_str(&text).doing("read the MCP servers' commands"),
        None => Ok(Vec::new()),
    }
}

pub fn start_by(launch: &Launch, server: &McpServer, words: &[String]) -> Result<()> {
    server.split_command(words)?;
    let (argv, env) = server.program()?;
    let mut env = env.to_vec();
    env.sort();
    let mut all = replacements(&launch.directory)?;
    all.retain(|other| other.name != server.name);
    if let Some(twin) = all.iter().find(|other| other.argv == argv && other.env == env) {
        let why = format!("it has the same command and variables as {}", twin.name);
        return Err(server.cannot_replace(&why).hint("remove one of the two"));
    }
    all.push(Replacement {
        name: server.name.clone(),
        argv: argv.into(),
        env,
        words: words.into(),
    });
    let text = serde_json::to_vec(&all).doing("write the MCP servers' commands")?;
    launch.write(REPLACEMENTS, text).map(drop)
}

/// The words to start in place of a script that the guard was handed, if that is a replaced server's command.
pub fn replacement_for(script: &str, directory: &Path) -> Result<Option<Vec<String>>> {
    let argv = shlex::split(script).unwrap_or_default();
    let is_set = |(name, value): &(String, String)| text_variable(name).as_ref() == Some(value);
    let matching = replacements(directory)?
        .into_iter()
        .filter(|it| it.argv == argv && it.env.iter().all(is_set));
    Ok(matching.max_by_key(|it| it.env.len()).map(|it| it.words))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp_server::testing::{described, with_launch};

    const FILES: &[(&str, &str)] = &[
        (
            ".claude.json",
            r#"{"mcpServers": {"a": {"command": "users"}, "b": {"command": "users"}, "off": {"command": "x"},
                  "web": {"type": "http", "url": "https://${HOST:-a.test}", "headers": {"A": "${TOKEN}"}}},
                "projects": {"PROJECT": {"disabledMcpServers": ["off"],
                  "mcpServers": {"c": {"command": "local", "args": ["${UNSET}"], "env": {"K": "${TOKEN}"}}}}}}"#,
        ),
        (
            "project/.mcp.json",
            r#"// A comment.
            {"mcpServers": {"a": {"command": "shared"}, "b": {"command": "shared"}, "c": {"command": "shared"},
              "rejected": {"command": "x"}}}"#,
        ),
        (
            "project/.claude/settings.local.json",
            r#"{"enabledMcpjsonServers": ["a", "c"], "disabledMcpjsonServers": ["rejected"]}"#,
        ),
    ];

    #[test]
    fn the_strongest_approved_definition_counts() {
        with_launch(FILES, &[], |launch| {
            let expected = [
                "a (project): shared []",
                "b (user): users []",
                "c (user): K=hunter2 local ${UNSET} [UNSET TOKEN]",
                "web (user): https://a.test [HOST TOKEN]",
            ];
            assert_eq!(described(&list(launch).unwrap()), expected);
        });
    }

    #[test]
    fn servers_with_one_command_are_told_apart_by_their_variables() {
        let given = r#"{"mcpServers": {"a": {"command": "x y", "env": {"TOKEN": "hunter2"}},
            "b": {"command": "x y", "env": {"TOKEN": "other"}}, "c": {"command": "x y"}}}"#;
        with_launch(FILES, &["--strict-mcp-config", "--mcp-config", given], |launch| {
            let servers = list(launch).unwrap();
            assert_eq!(servers.len(), 3);
            for server in &servers {
                start_by(launch, server, std::slice::from_ref(&server.name)).unwrap();
            }
            assert_eq!(replacement_for("'x y'", &launch.directory).unwrap().unwrap(), ["a"]);
            assert_eq!(replacement_for("x y", &launch.directory).unwrap(), None);
        });
    }
}
