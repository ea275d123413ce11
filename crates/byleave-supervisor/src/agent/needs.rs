//! What an agent needs in its own sandbox, beside the workspace.

use byleave_assess::agent_state::{AgentState, SettingsFile};
use byleave_core::rule::{is_localhost, wildcard_match};
use byleave_proxy::Destination;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Needs {
    /// The agent's name on byleave's command line, and what people call it.
    pub name: String,
    pub title: String,
    /// Whether hooks or an editor tell byleave where its turns begin and end.
    pub has_turns: bool,
    /// Whether it works only on calls that have passed the gate, as an MCP server does. Then no mode asks once more.
    pub calls_are_gated: bool,
    pub state: AgentState,
    /// A JSON file of its own that lies in the home directory itself, which cannot be shared as a whole.
    pub home_file: Option<SettingsFile>,
    /// What it has always read on the host. A secret among these is left out.
    pub readable: Vec<PathBuf>,
    /// What the user has given it to read. In a directory that is no secret itself, the secrets are hidden.
    pub granted: Vec<PathBuf>,
    /// Files that it reads with this text, which lacks their secrets.
    pub redacted: Vec<(PathBuf, String)>,
    /// An organisation's settings that it heeds only if root owns them, which in a sandbox nothing seems to.
    pub must_be_owned_by_root: Vec<PathBuf>,
    /// Directories that are empty at each start.
    pub temporary: Vec<PathBuf>,
    /// The directories of byleave's that it may change, each after a place at which it has that.
    pub writable: Vec<(PathBuf, PathBuf)>,
    /// Its provider and its editor. A `*` in a name is any text.
    pub hosts: Vec<(String, u16)>,
    /// Directories in which editors leave a file whose name ends with the port that they listen on.
    pub editor_files: Vec<PathBuf>,
    /// Where its own process only sends reports, or looks for news.
    pub hosts_in_passing: Vec<String>,
    /// How the command lines start by which it looks for an update, or asks about its terminal. They reach nothing.
    pub commands_in_passing: Vec<String>,
    /// The variables that it gets although they look like secrets.
    pub variables: Vec<String>,
    /// Variables that turn off what cannot work in the sandbox, such as updating itself.
    pub env: Vec<(String, String)>,
    pub servers: Vec<NamedServer>,
}

/// An MCP server, as far as a request has to name it.
#[derive(Clone, Serialize, Deserialize)]
pub struct NamedServer {
    pub name: String,
    /// Empty for a remote one.
    pub argv: Vec<String>,
    pub host: Option<(String, u16)>,
}

pub(super) fn is_host((name, port): &(String, u16), destination: &Destination) -> bool {
    let is_this_machine = is_localhost(name) && is_localhost(&destination.host);
    *port == destination.port && (is_this_machine || wildcard_match(name, &destination.host))
}

impl Needs {
    pub(super) fn has_host(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|host| is_host(host, destination))
            || (is_localhost(&destination.host) && self.has_editor_at(destination.port))
    }

    /// An editor can be started after the agent.
    fn has_editor_at(&self, port: u16) -> bool {
        let mut files =
            self.editor_files.iter().flat_map(|directory| directory.read_dir()).flatten().flatten();
        files.any(|file| {
            let path = file.path();
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            stem.rsplit('-').next() == Some(&port.to_string())
        })
    }

    pub fn takes_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|pattern| wildcard_match(pattern, name))
    }
}
