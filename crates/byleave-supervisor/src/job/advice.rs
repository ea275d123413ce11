//! Says what byleave has withheld from a command that may have suffered for it, and the one thing to do.

use crate::view::SettingsCopy;
use byleave_assess::tool_files;
use byleave_core::action::{Action, Program};
use byleave_core::credential::{Credential, FORGES, Forge, policy_lines};
use byleave_core::effect::{Command, Effect};
use byleave_core::text::{base_name, quote, shorten};
use byleave_host::caller::{self, Variables};
use byleave_host::path::resolve;
use byleave_proxy::Destination;
use std::path::{Path, PathBuf};

/// They read whatever they come across, and lose nothing by a notice.
const SEARCHERS: &[&str] = &["grep", "egrep", "fgrep", "rg", "ag", "ack", "wc"];
/// No program misses these.
const OF_NO_USE: &[&str] = &["PWD", "OLDPWD", "SHLVL", "BYLEAVE_HOME"];
const TOKEN_WORDS: &[&str] = &["TOKEN", "KEY", "SECRET", "AUTH", "PAT"];
const MAX_VARIABLES: usize = 3;

/// Programs that cannot do their usual work in any sandbox.
const NEEDS_HOST: &[(&[&str], &str)] = &[
    (&["sudo", "doas", "pkexec", "su"], "nothing in the sandbox can become root"),
    (
        &["ssh", "scp", "sftp", "ssh-add"],
        "the sandbox has none of the user's SSH keys, and only git is lent them",
    ),
    (&["systemctl", "journalctl"], "the sandbox cannot reach the system's services"),
    (&["ping", "traceroute"], "only TCP leaves the sandbox"),
];

/// Where a program finds its login by itself.
struct Client {
    programs: &'static [&'static str],
    /// Any program that connects to it is likely to be such a client.
    port: Option<u16>,
    /// In the home directory.
    file: Option<&'static str>,
    variable: Option<&'static str>,
}

const CLIENTS: &[Client] = &[
    Client {
        programs: &["psql", "pg_dump", "pg_restore", "createdb", "dropdb"],
        port: Some(5432),
        file: Some(".pgpass"),
        variable: Some("PGPASSWORD"),
    },
    Client {
        programs: &["mysql", "mysqldump", "mariadb"],
        port: None,
        file: Some(".my.cnf"),
        variable: Some("MYSQL_PWD"),
    },
    Client { programs: &["redis-cli"], port: None, file: None, variable: Some("REDISCLI_AUTH") },
    Client { programs: &["aws"], port: None, file: Some(".aws/credentials"), variable: None },
    Client {
        programs: &["kubectl", "helm"],
        port: None,
        file: Some(".kube/config"),
        variable: None,
    },
];

/// What was kept from a command when it began.
pub struct Withheld {
    variables: Vec<String>,
    settings: Vec<SettingsCopy>,
    credentials: Vec<Credential>,
    /// The repository of which the workspace is only a part.
    outer_repository: Option<PathBuf>,
}

/// What the supervisor has seen of a command that has ended.
pub struct Observed<'a> {
    pub action: &'a Action,
    pub home: &'a Path,
    pub has_failed: bool,
    pub unwritten: Option<&'a Path>,
    pub reached: &'a [Destination],
    /// The end of what it has printed.
    pub last_output: &'a str,
    /// Whether its errors went to a terminal, and so are not in that.
    pub has_terminal: bool,
}

fn commands(action: &Action) -> impl Iterator<Item = &Command> {
    action.effects.iter().filter_map(|effect| match effect {
        Effect::Command(command) => Some(command),
        _ => None,
    })
}

fn runs(action: &Action, programs: &[&str]) -> bool {
    commands(action)
        .filter_map(|it| it.words.first())
        .any(|program| programs.contains(&base_name(&program.text)))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// Whether the text has `$NAME` or `${NAME}`.
fn refers_to(text: &str, name: &str) -> bool {
    text.split('$').skip(1).any(|rest| {
        words(rest.trim_start_matches('{').trim_start_matches("env.")).next() == Some(name)
    })
}

fn indented(lines: &str) -> String {
    Vec::from_iter(lines.lines().map(|line| format!("  {line}"))).join("\n")
}

/// `None` if the command was only searching.
pub fn on_hidden_read(action: &Action, file: &Path) -> Option<String> {
    let mut programs =
        commands(action).filter(|it| it.needs_rule).filter_map(|it| it.words.first());
    let is_filter = |name: &str| {
        SEARCHERS.contains(&name)
            || ["head", "tail", "sort", "uniq", "cut", "find", "xargs"].contains(&name)
    };
    if runs(action, SEARCHERS) && programs.all(|program| is_filter(base_name(&program.text))) {
        return None;
    }
    let name = quote(&file.strip_prefix(&action.cwd).unwrap_or(file).to_string_lossy());
    let command = match &action.run.as_ref()?.program {
        Program::Line(line)
            if commands(action).count() > 1 || line.contains(['<', '>', '=', '&', '$', '*']) =>
        {
            format!("bash -c {}", quote(line))
        }
        program => program.shown(),
    };
    let command =
        if command.len() > 200 || command.contains('\n') { "…".into() } else { command };
    Some(format!(
        "the command opened {name}, which is hidden, and got none of what is in it. If it needs the file, \
         `byleave exec --secret {name} -- {command}` asks the user, who can save that as a rule; \
         its values are then struck from the output"
    ))
}

fn clients(seen: &Observed<'_>) -> impl Iterator<Item = &'static Client> {
    CLIENTS.iter().filter(|client| {
        runs(seen.action, client.programs)
            || seen.reached.iter().any(|it| Some(it.port) == client.port)
    })
}

fn on_login_file(name: &str, seen: &Observed<'_>) -> Option<String> {
    let file = resolve(&seen.home.join(name));
    let was_given = seen.action.profile()?.granted().any(|granted| file.starts_with(granted));
    (file.is_file() && !was_given).then(|| {
        format!(
            "the user's ~/{name} is hidden from the sandbox. If the command wanted a login from it, \
             `byleave exec --secret ~/{name} -- …` asks the user, who can save that as a rule"
        )
    })
}

/// No guard sees the changes of a command that may make none, so only its own words tell of them.
fn on_read_only(seen: &Observed<'_>) -> Option<String> {
    let has_complained =
        ["Read-only file system", "EROFS"].iter().any(|it| seen.last_output.contains(it));
    let may_have_tried = has_complained || (seen.has_failed && seen.has_terminal);
    (may_have_tried && !seen.action.profile()?.can_write()).then(|| {
        "in read-only mode a command cannot change the workspace; if this one has to, \
         `byleave exec --write PATH -- …` asks the user"
            .into()
    })
}

/// Git has only looked for the repository, which no guard sees.
fn on_local_remote(seen: &Observed<'_>) -> Option<String> {
    let (before, _) = seen.last_output.split_once("' does not appear to be a git repository")?;
    let remote = resolve(&seen.action.cwd.join(before.rsplit_once("fatal: '")?.1));
    ["HEAD", ".git"].iter().any(|name| remote.join(name).exists()).then(|| {
        format!(
            "the repository {0} is outside the sandbox; `byleave exec --write {0} -- git …` asks the user for it",
            quote(&remote.to_string_lossy())
        )
    })
}

pub fn on_unwritten(path: &Path) -> String {
    format!(
        "the sandbox kept the command from writing {0}; if it needs that, `byleave exec --write {0} -- …` asks the user for it",
        path.display()
    )
}

impl Withheld {
    /// `passed` are the command's variables.
    pub fn new(
        passed: &Variables,
        settings: Vec<SettingsCopy>,
        credentials: &[Credential],
        outer_repository: Option<PathBuf>,
    ) -> Self {
        let is_dropped = |name: &str| {
            !passed.iter().any(|(other, _)| other.as_os_str() == name) && !OF_NO_USE.contains(&name)
        };
        // An agent's own hooks can have added some.
        let set = caller::claimed_variables()
            .into_iter()
            .filter(|(_, value)| !value.as_os_str().is_empty());
        let variables = set
            .filter_map(|(name, _)| {
                name.to_str().filter(|it| it.len() > 2 && is_dropped(it)).map(str::to_owned)
            })
            .collect();
        Self { variables, settings, credentials: credentials.to_vec(), outer_repository }
    }

    pub fn advice(&self, seen: &Observed<'_>) -> Vec<String> {
        let forge = FORGES.iter().find(|forge| self.lacks(forge, seen));
        let mut notes = Vec::from_iter(forge.map(|forge| self.on_forge(forge)));
        let wanted = self.variables.iter().filter(|name| self.was_wanted(name, seen));
        let others = wanted
            .filter(|name| forge.is_none_or(|forge| !forge.variables.contains(&name.as_str())));
        notes.extend(others.take(MAX_VARIABLES).map(|name| self.on_variable(name, seen)));
        // A line can go on after one of its programs has complained.
        let has_mattered =
            |path: &&Path| seen.has_failed || seen.last_output.contains(&*path.to_string_lossy());
        let is_outer_repositorys =
            |path: &Path| self.outer_repository.as_ref().is_some_and(|tree| path.starts_with(tree));
        notes.extend(
            seen.unwritten
                .filter(has_mattered)
                .filter(|path| !is_outer_repositorys(path))
                .map(on_unwritten),
        );
        notes.extend(on_read_only(seen));
        notes.extend(on_local_remote(seen));
        if seen.has_failed {
            notes.extend(self.on_login(seen));
            notes.extend(clients(seen).filter_map(|client| on_login_file(client.file?, seen)));
            if let Some(tree) = self
                .outer_repository
                .as_ref()
                .filter(|_| seen.unwritten.is_some_and(is_outer_repositorys))
            {
                notes.push(format!(
                    "the workspace is only a part of the repository {0}, so git can change nothing; for that, the user \
                     can start a session with `--workspace {0}`",
                    tree.display()
                ));
            }
            let needing = NEEDS_HOST.iter().filter(|(programs, _)| runs(seen.action, programs));
            notes.extend(needing.map(|(_, why)| {
                format!("{why}; if that is why it failed, `byleave exec --host -- …` asks the user")
            }));
        }
        notes
    }

    fn has_credential_for(&self, destination: &Destination) -> bool {
        self.credentials.iter().any(|it| it.is_for(&destination.host, destination.port))
    }

    fn lacks(&self, forge: &Forge, seen: &Observed<'_>) -> bool {
        let has_one = self
            .credentials
            .iter()
            .any(|it| forge.variables.contains(&it.env.as_str()) || it.is_for(forge.hosts[0], 443));
        let is_passed = forge.variables.iter().any(|name| {
            caller::variable(name).is_some() && !self.variables.iter().any(|it| it == name)
        });
        seen.has_failed && runs(seen.action, &[forge.program]) && !has_one && !is_passed
    }

    fn on_forge(&self, forge: &Forge) -> String {
        let lines = forge.policy_lines(|name| self.variables.iter().any(|it| it == name));
        format!(
            "{} has no login in the sandbox. The user can run `byleave rules add-credential {}`, which adds these lines to \
             their policy; commands can then use the token without seeing it:\n{}",
            forge.program,
            forge.name,
            indented(&lines)
        )
    }

    /// A line that names a variable has gone without it, even if it has succeeded.
    fn was_wanted(&self, name: &str, seen: &Observed<'_>) -> bool {
        let line = seen.action.line().unwrap_or_default();
        if refers_to(&line, name) && !line.contains(&format!("{name}=")) {
            return true;
        }
        let projects =
            || tool_files::read_without_links(&seen.action.cwd.join(".npmrc")).unwrap_or_default();
        let is_in_settings = || {
            self.settings.iter().any(|file| refers_to(&file.text, name))
                || refers_to(&projects(), name)
        };
        let is_in_output = || {
            name.chars().any(|c| c.is_ascii_uppercase())
                && words(seen.last_output).any(|word| word == name)
        };
        let is_clients = || clients(seen).any(|client| client.variable == Some(name));
        seen.has_failed
            && (is_in_output() || is_clients() || (!seen.reached.is_empty() && is_in_settings()))
    }

    fn on_variable(&self, name: &str, seen: &Observed<'_>) -> String {
        if let Some(forge) = FORGES.iter().find(|forge| {
            forge.variables.contains(&name)
                && seen.reached.iter().all(|it| forge.hosts.contains(&it.host.as_str()))
        }) {
            return format!("{name} is not passed into the sandbox. {}", self.on_forge(forge));
        }
        if !name.split('_').any(|word| TOKEN_WORDS.contains(&word))
            || CLIENTS.iter().any(|client| client.variable == Some(name))
        {
            return format!(
                "{name} is not passed into the sandbox. The user can add it to their policy:\n  [sandbox]\n  env = [\"{name}\"]"
            );
        }
        let reached = Vec::from_iter(seen.reached.iter().take(MAX_VARIABLES).map(as_host));
        let hosts =
            if reached.is_empty() { vec!["THE HOST THAT NEEDS IT".to_owned()] } else { reached };
        format!(
            "{name} is not passed into the sandbox. With these lines in the user's policy, commands can use it without \
             seeing it, and each host that is listed gets it:\n{}",
            indented(&policy_lines(name, &hosts))
        )
    }

    fn on_login(&self, seen: &Observed<'_>) -> Option<String> {
        let mut without = seen.reached.iter().filter(|it| !self.has_credential_for(it));
        let (destination, file) = without.find_map(|destination| {
            let spellings = ["//", "@"].map(|before| format!("{before}{}", destination.host));
            let mut with_login = self.settings.iter().filter(|file| file.has_login);
            let file = with_login.find(|file| spellings.iter().any(|it| file.text.contains(it)))?;
            Some((destination, file))
        })?;
        Some(format!(
            "the logins in {} are hidden from the sandbox. If {} wanted one, the user can export it as REGISTRY_TOKEN and add \
             these lines to their policy:\n{}",
            shorten(&file.path.to_string_lossy(), 200),
            destination.host,
            indented(&policy_lines("REGISTRY_TOKEN", &[as_host(destination)]))
        ))
    }
}

/// As a credential lists it.
fn as_host(destination: &Destination) -> String {
    if destination.port == 443 { destination.host.clone() } else { destination.to_string() }
}
