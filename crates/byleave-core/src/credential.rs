//! A token that the supervisor uses on a command's behalf, and that the command never sees.

use crate::rule::wildcard_match;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// The variable in which a command finds the stand-in.
    pub env: String,
    /// Each is a name in lower case, perhaps starting with `*.`, and a port.
    pub hosts: Vec<(String, u16)>,
    /// Prints the value. Without it, the value is that of the variable outside the sandbox.
    pub command: Vec<String>,
}

impl Credential {
    /// It is no secret, and stays the same, so a tool may keep it in its settings.
    pub fn stand_in(&self) -> String {
        format!("byleave-stand-in-for-{}", self.env)
    }

    pub fn is_for(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|(name, wanted)| *wanted == port && wildcard_match(name, host))
    }
}

/// A service whose credential byleave can describe by itself.
pub struct Forge {
    pub name: &'static str,
    pub program: &'static str,
    /// The first is the one that is offered.
    pub variables: &'static [&'static str],
    pub hosts: &'static [&'static str],
    /// In the user's home, once its program has been signed in.
    pub login_file: &'static str,
    command: &'static [&'static str],
}

pub const FORGES: &[Forge] = &[
    Forge {
        name: "github",
        program: "gh",
        variables: &["GH_TOKEN", "GITHUB_TOKEN"],
        hosts: &["api.github.com", "uploads.github.com"],
        login_file: ".config/gh/hosts.yml",
        command: &["gh", "auth", "token", "--hostname", "github.com"],
    },
    Forge {
        name: "gitlab",
        program: "glab",
        variables: &["GITLAB_TOKEN"],
        hosts: &["gitlab.com"],
        login_file: ".config/glab-cli/config.yml",
        command: &["glab", "config", "get", "token", "--host", "gitlab.com"],
    },
];

fn toml_list<S: AsRef<str>>(items: &[S]) -> String {
    let quoted = items.iter().map(|item| serde_json::Value::from(item.as_ref()).to_string());
    format!("[{}]", Vec::from_iter(quoted).join(", "))
}

/// The lines of a policy file that give commands the use of a variable.
pub fn policy_lines<S: AsRef<str>>(variable: &str, hosts: &[S]) -> String {
    format!("[[credential]]\nenv = \"{variable}\"\nhosts = {}\n", toml_list(hosts))
}

impl Forge {
    /// `is_set` says whether the user has a variable. Without one, the forge's own program is asked for its login.
    pub fn policy_lines(&self, is_set: impl Fn(&str) -> bool) -> String {
        match self.variables.iter().find(|variable| is_set(variable)) {
            Some(variable) => policy_lines(variable, self.hosts),
            None => {
                let lines = policy_lines(self.variables[0], self.hosts);
                format!("{lines}command = {}\n", toml_list(self.command))
            }
        }
    }
}
