//! OpenCode's MCP servers. Version 1 merges their definitions key by key, and version 2 takes the last one whole.

use super::launch::{CONFIG, is_first_version, object_in};
use super::permissions::config_directory;
use crate::launch::Launch;
use crate::mcp_server::{
    Definition, Definitions, McpServer, Transport, UsersVariables, change_texts, entries,
    is_in_workspace, merge, text_pairs, texts,
};
use crate::project::Project;
use crate::settings::{read, read_json};
use byleave_core::{Context, Result};
use byleave_host::caller::text_variable;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Its files outrank a launch's settings.
pub const MANAGED: &str = "/etc/opencode";

#[derive(Clone, Copy, PartialEq)]
enum Version {
    First,
    Second,
}

fn version_of(launch: &Launch) -> Version {
    if is_first_version(launch) { Version::First } else { Version::Second }
}

fn files_in(directory: impl AsRef<Path>) -> [PathBuf; 2] {
    ["opencode.json", "opencode.jsonc"].map(|name| directory.as_ref().join(name))
}

/// A later one outranks an earlier.
fn files(project: &Project, version: Version) -> Vec<PathBuf> {
    let path_in = |name| {
        text_variable(name).filter(|it| !it.is_empty()).map(|it| project.started_in.join(it))
    };
    let (usual, chosen) = (config_directory(&project.home), path_in("OPENCODE_CONFIG_DIR"));
    let skips_project = text_variable("OPENCODE_DISABLE_PROJECT_CONFIG")
        .is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    // Version 1 looks no higher than the repository.
    let has_top = version == Version::First && project.workspace.join(".git").exists();
    let upwards = project
        .started_in
        .ancestors()
        .take_while(|above| !skips_project && (!has_top || above.starts_with(&project.workspace)));
    let upwards = Vec::from_iter(upwards);
    let mut folders = Vec::from_iter(upwards.iter().map(|above| above.join(".opencode")));
    let mut files = Vec::new();
    if version == Version::First {
        files.push(usual.join("config.json"));
        files.extend(files_in(usual));
        folders.push(project.home.join(".opencode"));
        folders.extend(chosen);
    } else {
        files.extend(files_in(chosen.unwrap_or(usual)));
        folders.reverse();
    }
    files.extend(path_in("OPENCODE_CONFIG"));
    files.extend(upwards.iter().rev().flat_map(files_in));
    files.extend(folders.iter().flat_map(files_in));
    files
}

/// Replaces each `{KIND:argument}`.
fn replace_references(mut text: &str, kind: &str, mut value: impl FnMut(&str) -> String) -> String {
    let mut replaced = String::new();
    while let Some((before, rest)) = text.split_once(&format!("{{{kind}:"))
        && let Some((argument, after)) = rest.split_once('}')
    {
        replaced += before;
        replaced += &value(argument);
        text = after;
    }
    replaced + text
}

/// Makes the path in each `{file:…}` absolute, so that it means the same in other settings.
fn anchor_files(settings: &mut Value, directory: &Path, home: &Path) {
    let anchor = |path: &str| {
        let file = path.strip_prefix("~/").map_or_else(|| directory.join(path), |it| home.join(it));
        format!("{{file:{}}}", file.display())
    };
    change_texts(settings, &mut |text| replace_references(text, "file", anchor));
}

fn add(definitions: &mut Definitions, settings: &Value, version: Version, is_projects: bool) {
    // Version 2 reads the layout of version 1 beside its own.
    let nested = entries(&settings["mcp"]["servers"]).filter(|_| version == Version::Second);
    for (name, fields) in entries(&settings["mcp"]).chain(nested) {
        match version {
            Version::First => definitions.merge(name, fields, is_projects),
            Version::Second if fields["type"].is_string() => {
                definitions.replace(name, fields, is_projects)
            }
            Version::Second => {}
        }
    }
}

fn definitions(project: &Project, version: Version) -> Result<Definitions> {
    let mut definitions = Definitions::default();
    let mut add_from = |mut settings: Value, directory: &Path, is_projects| {
        anchor_files(&mut settings, directory, &project.home);
        add(&mut definitions, &settings, version, is_projects);
    };
    for file in files(project, version) {
        let settings = read_json(&file)?.unwrap_or_default();
        add_from(settings, file.parent().unwrap_or(&file), is_in_workspace(&file, project));
    }
    add_from(object_in(CONFIG)?.into(), &project.started_in, false);
    for file in files_in(MANAGED) {
        add_from(read_json(&file)?.unwrap_or_default(), Path::new(MANAGED), false);
    }
    Ok(definitions)
}

/// `{file:…}` stands for that file's content. A project could name any file of the user's, so its references are left
/// as they are.
fn expand(text: &str, is_projects: bool, variables: &mut UsersVariables) -> String {
    let text = replace_references(text, "env", |name| variables.read(name).unwrap_or_default());
    if is_projects {
        return text;
    }
    // OpenCode itself refuses to start if the file cannot be read.
    let content = |path: &str| read(Path::new(path)).ok().flatten().unwrap_or_default();
    replace_references(&text, "file", |path| content(path).trim().to_owned())
}

fn server(definition: Definition, cwd: &Path) -> Option<McpServer> {
    let Definition { name, mut fields, is_projects } = definition;
    if fields["enabled"] == false || fields["disabled"] == true {
        return None;
    }
    let mut variables = UsersVariables::default();
    change_texts(&mut fields, &mut |text| expand(text, is_projects, &mut variables));
    let users_variables = variables.0;
    let transport = match fields["type"].as_str()? {
        "local" => Transport::Program {
            argv: Some(texts(&fields["command"])).filter(|argv| !argv.is_empty())?,
            env: text_pairs(&fields["environment"]),
            users_variables,
            cwd: fields["cwd"].as_str().map(|directory| cwd.join(directory)),
        },
        _ => Transport::Remote { url: fields["url"].as_str()?.to_owned(), users_variables },
    };
    Some(McpServer { name, transport, is_projects })
}

fn list_for(project: &Project, version: Version) -> Result<Vec<McpServer>> {
    let all = definitions(project, version)?.0.into_iter();
    Ok(all.filter_map(|definition| server(definition, &project.started_in)).collect())
}

pub fn list(launch: &Launch) -> Result<Vec<McpServer>> {
    list_for(&launch.project, version_of(launch))
}

pub fn start_by(launch: &mut Launch, server: &McpServer, words: &[String]) -> Result<()> {
    server.split_command(words)?;
    if words.iter().any(|word| word.contains("{env:") || word.contains("{file:")) {
        return Err(server.cannot_replace("OpenCode would expand a part of the new command"));
    }
    let (name, version) = (&server.name, version_of(launch));
    for file in files_in(MANAGED) {
        let mut managed = Definitions::default();
        add(&mut managed, &read_json(&file)?.unwrap_or_default(), version, false);
        if managed.get(name).is_some_and(|it| !it.fields["command"].is_null()) {
            return Err(server.cannot_replace(&format!("{} sets its command", file.display())));
        }
    }
    let all = definitions(&launch.project, version)?;
    let definition = all.get(name).ok_or_else(|| server.cannot_replace("it is not defined"))?;
    let content = launch.env.iter_mut().rfind(|(variable, _)| variable == CONFIG);
    let (_, content) =
        content.ok_or_else(|| server.cannot_replace("the launch is not prepared"))?;
    let mut settings: Value =
        serde_json::from_slice(content.as_encoded_bytes()).doing(format_args!("read {CONFIG}"))?;
    let mut fields = match version {
        Version::First => json!({ "type": "local" }),
        Version::Second => definition.fields.clone(),
    };
    fields["command"] = words.into();
    // A definition has to stay in the layout whose keys it has.
    let has_first_layout = version == Version::First
        || fields["timeout"].is_number()
        || fields["enabled"].is_boolean();
    let change = if has_first_layout {
        json!({ "mcp": { name: fields } })
    } else {
        json!({ "mcp": { "servers": { name: fields } } })
    };
    merge(&mut settings, &change);
    *content = settings.to_string().into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp_server::testing::{described, with_launch};

    #[test]
    fn version_1_merges_definitions_and_version_2_replaces_them() {
        let users = r#"// A comment.
            {"mcp": {"a": {"type": "local", "command": ["users"], "environment": {"K": "{env:TOKEN}"}},
              "b": {"type": "local", "command": ["users", "{file:~/word}"]},
              "web": {"type": "remote", "url": "https://a.test", "headers": {"A": "{env:T}"}}}}"#;
        let projects = r#"{"mcp": {"a": {"type": "local", "command": ["shared"]}, "b": {"enabled": false},
            "servers": {"new": {"type": "local", "command": ["x"]},
              "off": {"type": "local", "command": ["x"], "disabled": true}}}}"#;
        let files =
            [(".config/opencode/opencode.jsonc", users), ("project/opencode.json", projects)];
        with_launch(&files, &[], |launch| {
            std::fs::write(launch.project.home.join("word"), "hello\n").unwrap();
            let web = "web (user): https://a.test [T]";
            let first = described(&list_for(&launch.project, Version::First).unwrap());
            assert_eq!(first, ["a (project): K=hunter2 shared [TOKEN]", web]);
            let second = described(&list_for(&launch.project, Version::Second).unwrap());
            let expected =
                ["a (project): shared []", "b (user): users hello []", "new (project): x []", web];
            assert_eq!(second, expected);
        });
    }
}
