//! The MCP servers that an agent starts, as its settings define them.

use crate::project::Project;
use byleave_core::{Failure, Result};
use byleave_host::caller::text_variable;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// A name and its value.
type Variable = (String, String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct McpServer {
    pub name: String,
    pub transport: Transport,
    /// Whether a file of the project's defines it, or any part of it.
    pub is_projects: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transport {
    Program {
        argv: Vec<String>,
        /// What its definition sets, with references expanded as the agent would.
        env: Vec<(String, String)>,
        /// The names of the user's variables that its definition refers to or forwards.
        users_variables: Vec<String>,
        cwd: Option<PathBuf>,
    },
    Remote {
        url: String,
        users_variables: Vec<String>,
    },
}

impl McpServer {
    /// The command and the variables of a server that is a program.
    pub(crate) fn program(&self) -> Result<(&[String], &[Variable])> {
        match &self.transport {
            Transport::Program { argv, env, .. } => Ok((argv, env)),
            Transport::Remote { .. } => Err(self.cannot_replace("it is remote")),
        }
    }

    /// Splits the words that are to start this server into a program and its arguments.
    pub(crate) fn split_command<'w>(&self, words: &'w [String]) -> Result<(&'w str, &'w [String])> {
        self.program()?;
        let (program, arguments) =
            words.split_first().ok_or_else(|| self.cannot_replace("the new command is empty"))?;
        Ok((program, arguments))
    }

    pub(crate) fn cannot_replace(&self, why: &str) -> Failure {
        Failure::new(format!("cannot change how the MCP server {} starts: {why}", self.name))
    }
}

/// One server's entry in an agent's settings.
pub(crate) struct Definition {
    pub name: String,
    pub fields: Value,
    pub is_projects: bool,
}

/// The entries of several settings files, which are added from the weakest to the strongest.
#[derive(Default)]
pub(crate) struct Definitions(pub Vec<Definition>);

impl Definitions {
    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.0.iter().find(|known| known.name == name)
    }

    /// For an agent that takes the strongest entry whole.
    pub fn replace(&mut self, name: &str, fields: &Value, is_projects: bool) {
        self.0.retain(|known| known.name != name);
        self.0.push(Definition { name: name.to_owned(), fields: fields.clone(), is_projects });
    }

    /// For an agent that takes each field from the strongest entry that has it.
    pub fn merge(&mut self, name: &str, fields: &Value, is_projects: bool) {
        match self.0.iter_mut().find(|known| known.name == name) {
            Some(known) => {
                merge(&mut known.fields, fields);
                known.is_projects |= is_projects;
            }
            None => self.replace(name, fields, is_projects),
        }
    }
}

/// Tables are merged key by key. Anything else is replaced, lists too.
pub(crate) fn merge(weaker: &mut Value, stronger: &Value) {
    match (weaker, stronger) {
        (Value::Object(weaker), Value::Object(stronger)) => {
            for (key, value) in stronger {
                merge(weaker.entry(key).or_insert(Value::Null), value);
            }
        }
        (weaker, _) => *weaker = stronger.clone(),
    }
}

/// The entries of a table. Anything else has none.
pub(crate) fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

/// The texts in a list.
pub(crate) fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// The entries of a table whose values are text.
pub(crate) fn text_pairs(table: &Value) -> Vec<(String, String)> {
    entries(table).filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
}

/// The words of a definition that has a `command` and `args`.
pub(crate) fn command_and_args(fields: &Value) -> Option<Vec<String>> {
    Some([vec![fields["command"].as_str()?.to_owned()], texts(&fields["args"])].concat())
}

/// Calls `change` with each text in a value, at any depth.
pub(crate) fn change_texts(value: &mut Value, change: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => {
            for item in items {
                change_texts(item, change);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                change_texts(field, change);
            }
        }
        _ => {}
    }
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`. A reference that has no value stays as it is.
pub(crate) fn expand_references(
    mut text: &str,
    value_of: &mut impl FnMut(&str) -> Option<String>,
) -> String {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once('$') {
        let braced = rest.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let word_end = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
        let (reference, after) = braced.unwrap_or(rest.split_at(word_end));
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default.to_owned())),
            None => (reference, None),
        };
        let is_name = !name.is_empty() && name.chars().all(is_in_name);
        let value = if is_name { value_of(name).or(default) } else { None };
        expanded += before;
        expanded += value.as_deref().unwrap_or(&text[before.len()..text.len() - after.len()]);
        text = after;
    }
    expanded + text
}

/// Replaces a `~` that is the first part of a path.
pub(crate) fn expand_home(text: &str, home: &Path) -> String {
    match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            format!("{}{rest}", home.display())
        }
        _ => text.to_owned(),
    }
}

pub(crate) fn is_in_workspace(file: &Path, project: &Project) -> bool {
    byleave_host::path::tidy(file).starts_with(&project.workspace)
}

/// The user's variables that one definition uses.
#[derive(Default)]
pub(crate) struct UsersVariables(pub Vec<String>);

impl UsersVariables {
    pub fn note(&mut self, name: &str) {
        if !self.0.iter().any(|known| known == name) {
            self.0.push(name.to_owned());
        }
    }

    pub fn read(&mut self, name: &str) -> Option<String> {
        self.note(name);
        text_variable(name)
    }
}

/// What the agents' tests of their servers share.
#[cfg(test)]
pub(crate) mod testing {
    use super::*;
    use crate::arguments::Arguments;
    use crate::launch::Launch;
    use byleave_host::caller::Caller;
    use byleave_host::home::Home;

    /// Runs a test with a launch in `project` below a new home that has these files, and with `TOKEN` as the only
    /// variable. Each file gets a byte order mark and CRLF, and `PROJECT` in it stands for the project's path.
    pub fn with_launch(files: &[(&str, &str)], flags: &[&str], test: impl FnOnce(&mut Launch)) {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let workspace = home.join("project");
        for (name, text) in files {
            let text = text.replace("PROJECT", workspace.to_str().unwrap()).replace('\n', "\r\n");
            crate::settings::write(&home.join(name), Some(&format!("\u{feff}{text}"))).unwrap();
        }
        let own = Home::at(&home.join("byleave")).unwrap();
        let project = Project { started_in: workspace.clone(), workspace, home };
        let mut launch = Launch::new("test", Vec::new(), project, &own).unwrap();
        launch.arguments = Arguments::new(flags.iter().map(Into::into).collect());
        let text = |text: &str| std::ffi::OsString::from(text).into();
        let caller =
            Caller { pid: 1, confined: None, variables: vec![(text("TOKEN"), text("hunter2"))] };
        std::sync::Arc::new(caller).act_for(|| test(&mut launch));
    }

    /// One line for each server, in the order of their names.
    pub fn described(servers: &[McpServer]) -> Vec<String> {
        let describe = |server: &McpServer| {
            let (what, variables) = match &server.transport {
                Transport::Program { argv, env, users_variables, .. } => {
                    let env = env.iter().map(|(name, value)| format!("{name}={value}"));
                    (Vec::from_iter(env.chain(argv.clone())).join(" "), users_variables)
                }
                Transport::Remote { url, users_variables } => (url.clone(), users_variables),
            };
            let owner = if server.is_projects { "project" } else { "user" };
            format!("{} ({owner}): {what} [{}]", server.name, variables.join(" "))
        };
        let mut lines = Vec::from_iter(servers.iter().map(describe));
        lines.sort();
        lines
    }
}
