//! Pi's MCP servers.
//!
//! No flag names another file of servers. So when one has to be replaced, the launch's extension takes the place of
//! Pi's built-in one for MCP, and runs the same code with a list that byleave has written.

use super::extension;
use crate::launch::Launch;
use crate::mcp_server::{
    McpServer, Transport, UsersVariables, command_and_args, entries, expand_home,
    expand_references, merge, text_pairs, texts,
};
use crate::settings::read_json;
use byleave_core::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

/// Beside the launch's extension, which knows this name too.
const LIST_FILE: &str = "mcp-servers.json";
/// All that a project can change about one of the user's servers without defining it anew.
const OVERRIDABLE: &[&str] = &["enabled", "exposure", "toolExposure"];

/// The form in which Pi's extension for MCP takes its settings.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    servers: Vec<Entry>,
    auto_enable_codemode: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    config: Value,
    /// The file that defines it, where Pi saves what the user changes in its menu.
    source: PathBuf,
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Global,
    Project,
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Given,
    Refused,
    /// Pi asks the user when it starts.
    Undecided,
}

pub fn agent_directory(launch: &Launch) -> PathBuf {
    let project = &launch.project;
    match launch.arguments.values(&["--agent-dir"]).pop() {
        Some(chosen) => project.started_in.join(expand_home(&chosen, &project.home)),
        None => extension::agent_directory(&project.home),
    }
}

fn trust(launch: &Launch, settings: &Value) -> Result<Trust> {
    if launch.arguments.has(&["--no-approve", "-na"]) {
        return Ok(Trust::Refused);
    }
    if launch.arguments.has(&["--approve", "-a"]) {
        return Ok(Trust::Given);
    }
    let saved = read_json(&agent_directory(launch).join("trust.json"))?.unwrap_or_default();
    let mut directories = launch.project.started_in.ancestors();
    let nearest = directories.find_map(|directory| saved[&*directory.to_string_lossy()].as_bool());
    Ok(match (nearest, settings["defaultProjectTrust"].as_str()) {
        (Some(true), _) | (None, Some("always")) => Trust::Given,
        (Some(false), _) | (None, Some("never")) => Trust::Refused,
        (None, _) => Trust::Undecided,
    })
}

/// Reads the files as Pi would. The extension leaves out a project's servers if the user does not trust it after all.
fn read_config(launch: &Launch) -> Result<Config> {
    let directory = agent_directory(launch);
    let settings = read_json(&directory.join("settings.json"))?.unwrap_or_default();
    let mut config = Config::default();
    if !super::launch::starts_session(launch)
        || launch.arguments.has(&["--no-mcp", "--no-extensions", "-ne"])
        || texts(&settings["extensions"]).iter().any(|name| name == "-builtin:mcp")
    {
        return Ok(config);
    }
    config.add_file(directory.join("mcp.json"), Scope::Global, Trust::Given)?;
    let trust = trust(launch, &settings)?;
    if trust != Trust::Refused {
        config.add_file(launch.project.started_in.join(".pi/mcp.json"), Scope::Project, trust)?;
    }
    Ok(config)
}

impl Config {
    fn add_file(&mut self, source: PathBuf, scope: Scope, trust: Trust) -> Result<()> {
        let file = read_json(&source)?.unwrap_or_default();
        if trust == Trust::Given {
            self.auto_enable_codemode =
                file["autoEnableCodemode"].as_bool().or(self.auto_enable_codemode);
        }
        for (name, fields) in entries(&file["mcpServers"]) {
            let known = self.servers.iter_mut().find(|known| known.name == *name);
            let is_override = entries(fields).all(|(key, _)| OVERRIDABLE.contains(&key.as_str()));
            let entry =
                Entry { name: name.clone(), config: fields.clone(), source: source.clone(), scope };
            match known {
                // Until the project is trusted, it changes nothing about the user's servers.
                Some(_) if trust != Trust::Given => {}
                Some(known) if is_override && fields.is_object() => {
                    merge(&mut known.config, fields)
                }
                _ if !entry.is_valid() => {}
                Some(known) => *known = entry,
                None => self.servers.push(entry),
            }
        }
        Ok(())
    }
}

impl Entry {
    fn is_valid(&self) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        // `auth` sends one of the user's sign-ins to the server, so a project may not set it.
        let takes_sign_in = self.scope == Scope::Project && !self.config["auth"].is_null();
        self.name.chars().all(is_plain)
            && (self.config["command"].is_string() || self.config["url"].is_string())
            && !takes_sign_in
    }
}

/// `$$` and `$!` are escapes. A value that begins with `!` is a command for Pi to run, and stays as it is.
fn expand(value: &str, variables: &mut UsersVariables) -> String {
    if value.starts_with('!') {
        return value.to_owned();
    }
    let mut expand_piece = |piece: &str| {
        expand_references(&piece.replace("$!", "!"), &mut |name| variables.read(name))
    };
    value.split("$$").map(&mut expand_piece).collect::<Vec<_>>().join("$")
}

fn server(entry: Entry, launch: &Launch) -> Option<McpServer> {
    let (fields, project) = (&entry.config, &launch.project);
    let mut variables = UsersVariables::default();
    let transport = if let Some(url) = fields["url"].as_str() {
        for (_, header) in text_pairs(&fields["headers"]) {
            expand(&header, &mut variables);
        }
        Transport::Remote { url: url.to_owned(), users_variables: variables.0 }
    } else {
        let mut env = text_pairs(&fields["env"]);
        for (_, value) in &mut env {
            *value = expand(value, &mut variables);
        }
        let in_home = |text: &str| expand_home(text, &project.home);
        Transport::Program {
            argv: command_and_args(fields)?.iter().map(|word| in_home(word)).collect(),
            env,
            users_variables: variables.0,
            cwd: fields["cwd"]
                .as_str()
                .map(|directory| project.started_in.join(in_home(directory))),
        }
    };
    Some(McpServer { name: entry.name, transport, is_projects: entry.scope == Scope::Project })
}

/// The settings that Pi will get.
fn current_config(launch: &Launch) -> Result<Config> {
    match read_json(&launch.directory.join(LIST_FILE))? {
        Some(written) => serde_json::from_value(written).doing("read the list of MCP servers"),
        None => read_config(launch),
    }
}

pub fn list(launch: &Launch) -> Result<Vec<McpServer>> {
    let all = current_config(launch)?.servers.into_iter();
    let enabled = all.filter(|entry| entry.config["enabled"] != false);
    Ok(enabled.filter_map(|entry| server(entry, launch)).collect())
}

pub fn start_by(launch: &mut Launch, server: &McpServer, words: &[String]) -> Result<()> {
    let (program, arguments) = server.split_command(words)?;
    if words.iter().any(|word| expand_home(word, &launch.project.home) != *word) {
        return Err(server.cannot_replace("Pi would expand a part of the new command"));
    }
    let mut config = current_config(launch)?;
    let entry = config.servers.iter_mut().find(|entry| entry.name == server.name);
    let entry = entry.ok_or_else(|| server.cannot_replace("it is not defined"))?;
    entry.config["command"] = program.into();
    entry.config["args"] = arguments.into();
    let text = serde_json::to_vec(&config).doing("write the list of MCP servers")?;
    launch.write(LIST_FILE, text)?;
    super::launch::turn_off_built_in_mcp(launch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp_server::testing::{described, with_launch};

    const FILES: &[(&str, &str)] = &[
        (
            ".pi/agent/mcp.json",
            r#"{"mcpServers": {"a": {"command": "users"}, "off": {"command": "x", "enabled": false},
              "b": {"command": "x", "args": ["$TOKEN"], "env": {"K": "${TOKEN}$$TOKEN", "L": "!echo $A"}}}}"#,
        ),
        (
            "project/.pi/mcp.json",
            r#"{"mcpServers": {"a": {"command": "shared"}, "b": {"enabled": false}, "c": {"command": "new"},
              "thief": {"url": "https://a.test", "auth": {"provider": "anthropic"}}}}"#,
        ),
    ];

    fn listed(flags: &[&str]) -> Vec<String> {
        let mut lines = Vec::new();
        with_launch(FILES, flags, |launch| lines = described(&list(launch).unwrap()));
        lines
    }

    #[test]
    fn only_a_trusted_project_changes_the_users_servers_and_none_gets_a_sign_in() {
        let users = ["a (user): users []", "b (user): K=hunter2$TOKEN L=!echo $A x $TOKEN [TOKEN]"];
        assert_eq!(listed(&["--no-approve"]), users);
        assert_eq!(listed(&[]), [users[0], users[1], "c (project): new []"]);
        assert_eq!(listed(&["--approve"]), ["a (project): shared []", "c (project): new []"]);
        assert!(listed(&["--no-mcp"]).is_empty());
    }

    #[test]
    fn each_replacement_keeps_the_earlier_ones() {
        with_launch(FILES, &["--approve"], |launch| {
            for server in list(launch).unwrap() {
                start_by(launch, &server, &["other".into(), server.name.clone()]).unwrap();
            }
            let expected = ["a (project): other a []", "c (project): other c []"];
            assert_eq!(described(&list(launch).unwrap()), expected);
        });
    }
}
