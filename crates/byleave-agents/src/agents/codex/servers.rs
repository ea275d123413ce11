//! Codex's MCP servers. It merges their definitions key by key, and a `-c` flag outranks the user's files.
//!
//! `codex mcp list` would give the same list, but it calls each remote server and does not name the files.

use super::launch::inline_toml;
use super::{acp, settings};
use crate::launch::Launch;
use crate::mcp_server::{
    Definition, Definitions, McpServer, Transport, UsersVariables, command_and_args, entries,
    is_in_workspace, merge, text_pairs,
};
use byleave_core::{Context, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const FILE: &str = "config.toml";
const SYSTEM_FILE: &str = "/etc/codex/config.toml";
/// This one outranks flags too.
const MANAGED_FILE: &str = "/etc/codex/managed_config.toml";

fn read(file: &Path) -> Result<Value> {
    let text = crate::settings::read(file)?.unwrap_or_default();
    toml::from_str(text.trim_start_matches('\u{feff}'))
        .doing(format_args!("read {}", file.display()))
}

/// The settings that the `-c` flags amount to.
fn flag_settings(launch: &Launch) -> Value {
    let mut all = json!({});
    for setting in launch.arguments.values(&["--config", "-c"]) {
        let Some((path, text)) = setting.split_once('=') else { continue };
        let mut slot = &mut all;
        for key in path.trim().split('.') {
            if !slot.is_object() {
                *slot = json!({});
            }
            slot = &mut slot[key];
        }
        // What is not TOML is taken as text.
        *slot = match toml::from_str::<Value>(&format!("value = {text}")) {
            Ok(mut parsed) => parsed["value"].take(),
            Err(_) => text.trim().trim_matches(['"', '\'']).into(),
        };
    }
    all
}

fn users_settings(launch: &Launch) -> Result<Value> {
    let mut all = read(Path::new(SYSTEM_FILE))?;
    if !launch.arguments.has(&["--ignore-user-config"]) {
        let directory = settings::directory(&launch.project.home);
        merge(&mut all, &read(&directory.join(FILE))?);
        if let Some(profile) = launch.arguments.values(&["--profile", "-p"]).pop() {
            merge(&mut all, &read(&directory.join(format!("{profile}.{FILE}")))?);
        }
    }
    Ok(all)
}

/// Codex reads the settings of a project's directory only if the user trusts that or the project.
fn trusted_files(launch: &Launch, cwd: &Path, users: &Value) -> Vec<PathBuf> {
    let root = cwd.ancestors().find(|above| above.join(".git").exists()).unwrap_or(cwd);
    let main_checkout = byleave_assess::git::project(root);
    let level = |path: &Path| users["projects"][&*path.to_string_lossy()]["trust_level"].as_str();
    let is_trusted = |directory: &&Path| {
        [directory, root, &main_checkout].into_iter().find_map(level) == Some("trusted")
    };
    let directories = cwd.ancestors().take_while(|above| above.starts_with(root));
    let own = settings::directory(&launch.project.home);
    let folders = directories.filter(is_trusted).map(|directory| directory.join(".codex"));
    let mut files = Vec::from_iter(folders.filter(|it| *it != own).map(|it| it.join(FILE)));
    files.reverse();
    files
}

pub fn list(launch: &Launch) -> Result<Vec<McpServer>> {
    let chosen = launch.arguments.values(&["--cd", "-C"]).pop().unwrap_or_default();
    let cwd = byleave_host::path::resolve(&launch.project.started_in.join(chosen));
    let (users, flags) = (users_settings(launch)?, flag_settings(launch));
    let mut definitions = Definitions::default();
    let mut add = |settings: &Value, is_projects| {
        for (name, fields) in entries(&settings["mcp_servers"]) {
            definitions.merge(name, fields, is_projects);
        }
    };
    add(&users, false);
    let mut trust = users;
    merge(&mut trust, &flags);
    for file in trusted_files(launch, &cwd, &trust) {
        add(&read(&file)?, is_in_workspace(&file, &launch.project));
    }
    add(&flags, false);
    add(&read(Path::new(MANAGED_FILE))?, false);
    Ok(definitions.0.into_iter().filter_map(|definition| server(definition, &cwd)).collect())
}

/// Codex expands nothing. A definition names the variables that it wants.
fn server(definition: Definition, cwd: &Path) -> Option<McpServer> {
    let Definition { name, fields, is_projects } = definition;
    if fields["enabled"] == false {
        return None;
    }
    let forwarded = ["env_vars", "http_headers_helper_env_vars"]
        .into_iter()
        .filter_map(|key| fields[key].as_array())
        .flatten()
        .map(|entry| entry.get("name").unwrap_or(entry));
    let in_headers = entries(&fields["env_http_headers"]).map(|(_, variable)| variable);
    let named = forwarded.chain([&fields["bearer_token_env_var"]]).chain(in_headers);
    let mut variables = UsersVariables::default();
    for variable in named.filter_map(Value::as_str) {
        variables.note(variable);
    }
    let users_variables = variables.0;
    let transport = match command_and_args(&fields) {
        Some(argv) => Transport::Program {
            argv,
            env: text_pairs(&fields["env"]),
            users_variables,
            cwd: fields["cwd"].as_str().map(|directory| cwd.join(directory)),
        },
        None => Transport::Remote { url: fields["url"].as_str()?.to_owned(), users_variables },
    };
    Some(McpServer { name, transport, is_projects })
}

pub fn start_by(launch: &mut Launch, server: &McpServer, words: &[String]) -> Result<()> {
    let (program, arguments) = server.split_command(words)?;
    let name = &server.name;
    if name.contains(['.', '=']) {
        return Err(server.cannot_replace("Codex's flags cannot name it").hint("rename it"));
    }
    let managed = &read(Path::new(MANAGED_FILE))?["mcp_servers"][name];
    if !managed["command"].is_null() || !managed["args"].is_null() {
        return Err(server.cannot_replace(&format!("{MANAGED_FILE} sets its command")));
    }
    let flags = [
        "-c".to_owned(),
        format!("mcp_servers.{name}.command={}", inline_toml(&json!(program))?),
        "-c".to_owned(),
        format!("mcp_servers.{name}.args={}", inline_toml(&json!(arguments))?),
    ];
    if acp::is_prepared(launch) {
        return acp::add_flags(launch, &flags);
    }
    launch.arguments.append(flags);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp_server::testing::{described, with_launch};

    const SERVERS: &str = "# A comment.\n[mcp_servers]\n\
        a = { command = 'users', args = ['$TOKEN'], env_vars = ['TOKEN', { name = 'B' }] }\n\
        off = { command = 'x' }\n\
        web = { url = 'https://a.test', bearer_token_env_var = 'T', env_http_headers = { A = 'H' } }\n";
    const PROJECTS: (&str, &str) =
        ("project/.codex/config.toml", "mcp_servers = { a.env.K = 'v', b.command = 'shared' }");

    #[test]
    fn a_project_adds_to_the_servers_only_if_it_is_trusted() {
        let web = "web (user): https://a.test [T H]";
        let flags = ["-c", "mcp_servers.off.enabled=false"];
        with_launch(&[(".codex/config.toml", SERVERS), PROJECTS], &flags, |launch| {
            assert_eq!(
                described(&list(launch).unwrap()),
                ["a (user): users $TOKEN [TOKEN B]", web]
            );
        });
        let trusting = format!("{SERVERS}[projects.'PROJECT']\ntrust_level = 'trusted'");
        with_launch(&[(".codex/config.toml", &trusting), PROJECTS], &flags, |launch| {
            let expected =
                ["a (project): K=v users $TOKEN [TOKEN B]", "b (project): shared []", web];
            assert_eq!(described(&list(launch).unwrap()), expected);
        });
    }
}
