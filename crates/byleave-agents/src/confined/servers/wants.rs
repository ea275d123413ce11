//! What an MCP server's definition shows that it needs beyond the agent's sandbox.

use crate::confined::Confining;
use crate::confined::program_files::{
    is_apart, is_in_roots, is_users_own, package_of, path_in, runtime_of,
};
use crate::launch::{Launch, find_program};
use crate::mcp_server::{McpServer, Transport};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_assess::{git, toolchain};
use byleave_core::Failure;
use byleave_core::action::{Action, Exhibit, ExhibitKind};
use byleave_core::effect::Effect;
use byleave_core::text::{base_name, digest, escape, quote_all};
use byleave_host::caller;
use byleave_host::path::resolve;
use byleave_supervisor::agent::{Needs, looks_like_secret};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// They do nothing without a socket that gives all of the host away.
const HOST_PROGRAMS: &[&str] = &["docker", "podman", "byleave"];

#[derive(Default)]
pub struct Wants {
    pub host: bool,
    /// As `[agent] host_servers` does, which is the user's answer.
    pub is_named_in_policy: bool,
    /// Whether it starts in the workspace or names a file there, so that the agent has a say in what it runs.
    pub depends_on_workspace: bool,
    pub variables: Vec<String>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

impl Wants {
    /// `agents` are the needs of the agent itself.
    pub fn of(server: &McpServer, agents: &Needs, launch: &Launch, confining: &Confining) -> Self {
        let (Transport::Program { users_variables, .. }
        | Transport::Remote { users_variables, .. }) = &server.transport;
        let is_withheld = |name: &&String| {
            looks_like_secret(name)
                && !agents.takes_variable(name)
                && caller::variable(name).is_some()
        };
        let mut wants = Self {
            variables: users_variables.iter().filter(is_withheld).cloned().collect(),
            ..Self::default()
        };
        let Transport::Program { argv, env, cwd, .. } = &server.transport else { return wants };
        let is_listed = confining.settings.agent.host_servers.contains(&server.name);
        let is_relative = |word: &String| {
            !word.is_empty()
                && !word.starts_with(['/', '-', '~'])
                && confining.session.started_in.join(word).exists()
        };
        let is_changeable = |word: &String| {
            word.contains('/')
                && !is_users_own(&[OsString::from(word)], confining)
                && confining.session.started_in.join(word).is_file()
        };
        wants.depends_on_workspace = server.is_projects
            || cwd.as_ref().is_some_and(|it| is_in_roots(&resolve(it), confining))
            || argv[1..].iter().any(is_relative)
            || argv.iter().any(is_changeable);
        wants.is_named_in_policy = is_listed && !wants.depends_on_workspace;
        wants.host = is_listed || HOST_PROGRAMS.contains(&base_name(&argv[0]));

        let home = &launch.project.home;
        let sensitive = SensitivePaths::new(&confining.settings.guarded_in(&confining.session));
        let mut in_sight = toolchain::directories(home, |path| is_in_roots(path, confining));
        in_sight.extend(
            agents.state.directories.iter().chain(&agents.readable).chain(&agents.granted).cloned(),
        );
        let directory = cwd.clone().unwrap_or_else(|| confining.session.started_in.to_path_buf());
        let program = find_program(Path::new(&argv[0])).filter(|_| !argv[0].starts_with('.'));
        let words =
            argv.iter().skip(program.iter().count()).chain(env.iter().map(|(_, value)| value));
        let named = words
            .filter_map(|word| path_in(word, &directory, home))
            .chain(program)
            .chain(cwd.clone());
        for path in named.map(|path| resolve(&path)) {
            let is_byleaves =
                launch.hook.home.directories().iter().any(|own| path.starts_with(own));
            let is_in_sight = !is_apart(&path, confining)
                || in_sight.iter().any(|it| path.starts_with(resolve(it)));
            let workspace = &confining.session.workspace;
            let is_above_workspace =
                path.is_dir() && workspace.starts_with(&path) && **workspace != *path;
            if is_byleaves || sensitive.is_denied(&path, path.is_dir()) {
                continue;
            } else if sensitive.names_secret(&path) {
                wants.read.push(path);
            } else if path.is_dir() && git::check_root(&path, home).is_err() {
                // No sandbox is given the whole home. A lone `/` is more often a word than a directory.
                wants.host |= path.parent().is_some();
            } else if is_in_sight && !is_above_workspace {
                continue;
            } else if path.is_dir() {
                wants.write.push(path);
            } else {
                wants.read.push(package_of(&path, home));
            }
        }
        wants
    }

    pub fn is_empty(&self) -> bool {
        self.needs().is_empty()
    }

    /// Each as a rule names it, and as a person reads it.
    fn needs(&self) -> Vec<(String, String)> {
        if self.host {
            return vec![("host".into(), "run ON THE HOST, with your rights".into())];
        }
        let variables =
            self.variables.iter().map(|name| (format!("${name}"), format!("have your ${name}")));
        let read = self
            .read
            .iter()
            .map(|path| (format!("read:{}", path.display()), format!("read {}", path.display())));
        let write = self.write.iter().map(|path| {
            (format!("write:{}", path.display()), format!("read and change {}", path.display()))
        });
        variables.chain(read).chain(write).collect()
    }

    pub fn refusal(&self, server: &McpServer, why: &Failure) -> String {
        let needs = Vec::from_iter(self.needs().into_iter().map(|(_, shown)| shown)).join(", or ");
        format!("the MCP server {} may not {needs}: {why}", server.name)
    }

    /// The definition, without the values of the user's secrets.
    fn definition(&self, server: &McpServer) -> String {
        let whole = match &server.transport {
            Transport::Program { argv, env, .. } => quote_all(
                env.iter().map(|(name, value)| format!("{name}={value}")).chain(argv.clone()),
            ),
            Transport::Remote { url, .. } => url.clone(),
        };
        let values = self.variables.iter().filter_map(|name| {
            Some((name, caller::text_variable(name).filter(|it| !it.is_empty())?))
        });
        values.fold(whole, |text, (name, value)| text.replace(&value, &format!("${name}")))
    }

    pub fn action(&self, server: &McpServer, confining: &Confining) -> Action {
        let definition = self.definition(server);
        let projects_definition = server.is_projects.then(|| digest(&definition)[..12].to_owned());
        let effect = |(need, _)| Effect::ServerNeed {
            server: server.name.clone(),
            need,
            projects_definition: projects_definition.clone(),
        };
        let owner = if server.is_projects { "the project" } else { "your settings or your editor" };
        let mut lines = vec![format!("The MCP server {}, from {owner}, needs to:", server.name)];
        lines.extend(self.needs().into_iter().map(|(_, shown)| format!("  {shown}")));
        lines.push(format!("It is: {}", byleave_core::redact::text(&definition)));
        lines.extend(match &server.transport {
            Transport::Remote { .. } => Some("The agent connects to it by itself, and so gets this too.".into()),
            Transport::Program { .. } if self.depends_on_workspace => Some("It starts in the workspace, where the agent can change what it runs, and so use all of this.".into()),
            Transport::Program { .. } if self.host => None,
            Transport::Program { .. } => Some("It runs in a sandbox of its own. The agent gets none of this, except through its tools.".into()),
        });
        let text = Vec::from_iter(lines.iter().map(|line| escape(line))).join("\n");
        Action {
            tool: "mcp-server".into(),
            input: serde_json::json!({ "server": server.name }).to_string(),
            cwd: confining.session.started_in.clone(),
            effects: self.needs().into_iter().map(effect).collect(),
            exhibits: vec![Exhibit { kind: ExhibitKind::Explanation, path: None, text }],
            ..Action::default()
        }
    }

    /// What the server's own sandbox has.
    pub fn sandbox(&self, server: &McpServer, confining: &Confining) -> (Needs, Confining) {
        let plain_name = server.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        // It has a home of its own, which a project's server of the same name must not share.
        let origin = server
            .is_projects
            .then(|| format!("-{}", &digest(confining.session.workspace.to_string())[..8]));
        let program = server.program().ok().and_then(|(argv, _)| find_program(Path::new(&argv[0])));
        let home = &confining.session.home;
        let needs = Needs {
            name: format!("mcp-{plain_name}{}", origin.unwrap_or_default()),
            title: format!("the MCP server {}", server.name),
            granted: self.read.clone(),
            readable: program
                .into_iter()
                .flat_map(|it| [runtime_of(&it, home), vec![package_of(&it, home), it]].concat())
                .collect(),
            variables: self.variables.clone(),
            calls_are_gated: true,
            ..Needs::default()
        };
        let mut confining = confining.clone();
        confining.session.options.add_dirs.extend(self.write.iter().cloned().map(Into::into));
        (needs, confining)
    }
}
