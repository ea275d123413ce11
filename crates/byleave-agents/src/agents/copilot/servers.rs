//! Copilot's MCP servers. It takes the strongest definition of each whole, and one from a flag outranks all others.

use super::settings;
use crate::launch::Launch;
use crate::mcp_server::{
    Definition, Definitions, McpServer, Transport, UsersVariables, command_and_args, entries,
    expand_home, expand_references, is_in_workspace, text_pairs, texts,
};
use crate::settings::read_json;
use byleave_core::{Context, Result};
use byleave_host::caller::text_variable;
use serde_json::{Value, json};
use std::path::Path;

const CONFIG_FLAG: &str = "--additional-mcp-config";

pub fn list(launch: &Launch) -> Result<Vec<McpServer>> {
    let project = &launch.project;
    let mut files = vec![settings::users_file(&project.home)];
    files.extend(settings::projects_files(project, ".github/copilot"));
    let mut disabled = Vec::new();
    for file in files {
        disabled.extend(texts(&read_json(&file)?.unwrap_or_default()["disabledMcpServers"]));
    }
    let enabled_again = launch.arguments.values(&["--enable-mcp-server"]);
    disabled.retain(|name| !enabled_again.contains(name));
    disabled.extend(launch.arguments.values(&["--disable-mcp-server"]));
    let enabled = definitions(launch)?.0.into_iter().filter(|definition| {
        !disabled.contains(&definition.name) && definition.fields["disabled"] != true
    });
    Ok(enabled.filter_map(|definition| server(definition, launch)).collect())
}

fn definitions(launch: &Launch) -> Result<Definitions> {
    let project = &launch.project;
    let users = read_json(&settings::directory(&project.home).join("mcp-config.json"))?;
    let mut sources = vec![(users.unwrap_or_default(), false)];
    sources.extend(projects_files(launch)?.into_iter().map(|file| (file, true)));
    // With a prompt in a flag, the user's file outranks the project's.
    if !launch.arguments.values(&["--prompt", "-p"]).is_empty() {
        sources.rotate_left(1);
    }
    for given in launch.arguments.values(&[CONFIG_FLAG]) {
        sources.push(match given.strip_prefix('@') {
            Some(path) => {
                let file = project.started_in.join(expand_home(path, &project.home));
                (read_json(&file)?.unwrap_or_default(), is_in_workspace(&file, project))
            }
            None => {
                (serde_json::from_str(&given).doing(format_args!("read {CONFIG_FLAG}"))?, false)
            }
        });
    }
    let mut definitions = Definitions::default();
    for (file, is_projects) in &sources {
        // A file can leave out the key around its servers.
        for (name, fields) in entries(file.get("mcpServers").unwrap_or(file)) {
            definitions.replace(name, fields, *is_projects);
        }
    }
    Ok(definitions)
}

/// One for each trusted directory, from the workspace's root down. Those of the others must not be listed, since
/// replacing a server would start it.
fn projects_files(launch: &Launch) -> Result<Vec<Value>> {
    let project = &launch.project;
    let state = read_json(&settings::directory(&project.home).join("config.json"))?;
    let trusted = texts(&state.unwrap_or_default()["trustedFolders"]);
    let trusts_start = launch.arguments.has(&["--trust-folder"]);
    let is_trusted = |directory: &Path| {
        (trusts_start && directory == project.started_in)
            || trusted.iter().any(|folder| folder.starts_with('/') && directory.starts_with(folder))
    };
    let mut files = Vec::new();
    for directory in project.started_in.ancestors() {
        if directory.starts_with(&project.workspace) && is_trusted(directory) {
            match read_json(&directory.join(".mcp.json"))? {
                Some(file) => files.push(file),
                None => files.extend(read_json(&directory.join(".github/mcp.json"))?),
            }
        }
    }
    files.reverse();
    Ok(files)
}

/// A reference is to the server's own variables first, and then to the user's.
fn expand(text: &str, own: &[(String, String)], variables: &mut UsersVariables) -> String {
    expand_references(text, &mut |name| match own.iter().find(|(known, _)| known == name) {
        Some((_, value)) => Some(value.clone()),
        None => variables.read(name),
    })
}

fn server(definition: Definition, launch: &Launch) -> Option<McpServer> {
    let Definition { name, fields, is_projects } = definition;
    let project = &launch.project;
    let mut variables = UsersVariables::default();
    if let Some(url) = fields["url"].as_str().filter(|_| fields["command"].is_null()) {
        let url = expand(url, &[], &mut variables);
        for (_, header) in text_pairs(&fields["headers"]) {
            expand(&header, &[], &mut variables);
        }
        let transport = Transport::Remote { url, users_variables: variables.0 };
        return Some(McpServer { name, transport, is_projects });
    }
    let mut env = text_pairs(&fields["env"]);
    for (_, value) in &mut env {
        // A value that is just the name of one of the user's variables stands for that variable.
        *value = match text_variable(value) {
            Some(users) => {
                variables.note(value);
                users
            }
            None => expand(value, &[], &mut variables),
        };
    }
    let written = command_and_args(&fields)?;
    let argv = written.iter().map(|word| expand(word, &env, &mut variables)).collect();
    let cwd = fields["cwd"].as_str().map(|directory| {
        project
            .started_in
            .join(expand_home(&expand(directory, &env, &mut variables), &project.home))
    });
    let transport = Transport::Program { argv, env, users_variables: variables.0, cwd };
    Some(McpServer { name, transport, is_projects })
}

pub fn start_by(launch: &mut Launch, server: &McpServer, words: &[String]) -> Result<()> {
    let (program, arguments) = server.split_command(words)?;
    let (_, env) = server.program()?;
    if words.iter().any(|word| expand(word, env, &mut UsersVariables::default()) != *word) {
        return Err(server.cannot_replace("Copilot would expand a part of the new command"));
    }
    let definitions = definitions(launch)?;
    let definition =
        definitions.get(&server.name).ok_or_else(|| server.cannot_replace("it is not defined"))?;
    let mut fields = definition.fields.clone();
    fields["command"] = program.into();
    fields["args"] = arguments.into();
    let mut given = launch.arguments.take_values(&[CONFIG_FLAG]);
    // A definition can hold a key, which other users could read on a command line.
    let text = json!({ "mcpServers": { &server.name: fields } }).to_string();
    let file = launch.write(&format!("mcp-{}.json", given.len()), text)?;
    // The last of these flags wins.
    given.push(format!("@{}", file.display()));
    let flags: Vec<String> = given.iter().map(|value| format!("{CONFIG_FLAG}={value}")).collect();
    super::launch::add_flags(launch, &flags);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp_server::testing::{described, with_launch};

    const FILES: &[(&str, &str)] = &[
        (
            ".copilot/mcp-config.json",
            r#"{"mcpServers": {"a": {"command": "users"}, "off": {"command": "x"},
              "b": {"command": "x", "args": ["$K", "$UNSET", "${UNSET:-5}"], "env": {"K": "TOKEN"}},
              "web": {"type": "http", "url": "https://a.test", "headers": {"A": "${T}"}}}}"#,
        ),
        (".copilot/settings.json", r#"{"disabledMcpServers": ["off"]}"#),
        ("project/.mcp.json", r#"{"a": {"command": "shared"}}"#),
        ("project/.github/mcp.json", r#"{"mcpServers": {"unread": {"command": "x"}}}"#),
    ];

    fn listed(flags: &[&str]) -> Vec<String> {
        let mut lines = Vec::new();
        with_launch(FILES, flags, |launch| lines = described(&list(launch).unwrap()));
        lines
    }

    #[test]
    fn a_projects_servers_count_only_in_a_trusted_folder() {
        let expected = [
            "a (user): users []",
            "b (user): K=hunter2 x hunter2 $UNSET 5 [TOKEN UNSET]",
            "web (user): https://a.test [T]",
        ];
        assert_eq!(listed(&[]), expected);
        assert_eq!(listed(&["--trust-folder", "-p", "hi"]), expected);
        let flags = ["--trust-folder", "--disable-mcp-server=b", "--enable-mcp-server", "off"];
        assert_eq!(listed(&flags), ["a (project): shared []", "off (user): x []", expected[2]]);
    }

    #[test]
    fn a_replaced_server_keeps_its_variables_and_gets_exactly_the_new_words() {
        with_launch(FILES, &[], |launch| {
            let server = list(launch).unwrap().into_iter().find(|it| it.name == "b").unwrap();
            let failure = start_by(launch, &server, &["other".into(), "$K".into()]).unwrap_err();
            assert!(failure.cause.contains("would expand"), "{failure}");
            start_by(launch, &server, &["other".into(), "a b".into()]).unwrap();
            assert_eq!(
                described(&list(launch).unwrap())[1],
                "b (user): K=hunter2 other a b [TOKEN]"
            );
        });
    }
}
