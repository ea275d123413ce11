//! The user's own configuration of git, and programs that run by it.

use super::Setting;
use crate::address::{Address, Scheme};
use byleave_core::rule::wildcard_match;
use byleave_core::{Failure, Result};
use byleave_host::caller;
use byleave_host::programs::output_of;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// With these, git would use another repository than the one that it is given.
const LOCATING: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// Each key with its value, in the order in which they count.
type Entries = Vec<(String, String)>;

pub struct UserConfig<'a> {
    setting: &'a Setting,
    pub directory: &'a Path,
    entries: Entries,
    /// Of the other repositories in the workspace, only for their logins.
    others: Vec<Entries>,
}

fn list(git: &mut Command) -> Result<Entries> {
    let listing = output_of(git.args(["--list", "-z"]), b"")?;
    let listing = String::from_utf8_lossy(&listing);
    let entries = listing
        .split_terminator('\0')
        .map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
    Ok(entries.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// The subsection and the value of each `section.….name`.
fn in_subsections<'e>(
    entries: &'e Entries,
    section: &'e str,
    name: &'e str,
) -> impl Iterator<Item = (&'e str, &'e str)> {
    entries.iter().filter_map(move |(key, value)| {
        let subsection =
            key.strip_prefix(section)?.strip_prefix('.')?.strip_suffix(name)?.strip_suffix('.')?;
        Some((subsection, value.as_str()))
    })
}

/// Whether the `URL` of an `[http "URL"]` holds for an address. Its host can have a `*`.
fn is_scope_of(scope: &str, address: &Address) -> bool {
    let host = scope.split(['/', ':']).nth(3).unwrap_or_default();
    let scope = if wildcard_match(host, &address.host) {
        scope.replacen(host, &address.host, 1)
    } else {
        scope.into()
    };
    Address::parse(&scope).is_some_and(|scope| scope.covers(address))
}

impl<'a> UserConfig<'a> {
    pub fn read(setting: &'a Setting, directory: &'a Path) -> Result<Self> {
        let mut config = Self { setting, directory, entries: Vec::new(), others: Vec::new() };
        config.entries = list(config.git_in_workspace().arg("config"))?;
        let others = setting
            .redacted
            .iter()
            .flat_map(|file| list(config.command("git").args(["config", "--file"]).arg(file)));
        config.others = others.collect();
        Ok(config)
    }

    /// It runs in no repository, and asks for nothing on a terminal.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.setting.programs.command(program);
        for name in LOCATING {
            command.env_remove(name);
        }
        command.current_dir(self.directory).env("GIT_TERMINAL_PROMPT", "0");
        command.env("GIT_CEILING_DIRECTORIES", self.directory.parent().unwrap_or(self.directory));
        command
    }

    /// For what only reads the configuration. The current directory is still not the workspace.
    pub fn git_in_workspace(&self) -> Command {
        let mut git = self.command("git");
        git.envs(self.setting.repository.iter().map(|directory| ("GIT_DIR", directory)));
        git
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().rfind(|(other, _)| other == key).map(|(_, value)| value.as_str())
    }

    /// The value that holds without the repository's own configuration, in which a command can change some keys unasked.
    pub fn get_global(&self, key: &str) -> Option<String> {
        let listing = output_of(
            self.git_in_workspace().args(["config", "--show-scope", "--get-all", "-z", key]),
            b"",
        );
        let listing = String::from_utf8(listing.ok()?).ok()?;
        let fields = Vec::from_iter(listing.split_terminator('\0'));
        let last = fields.chunks_exact(2).rfind(|entry| !["local", "worktree"].contains(&entry[0]));
        last.map(|entry| entry[1].to_owned())
    }

    pub fn entries(&self) -> impl Iterator<Item = &(String, String)> {
        self.entries.iter()
    }

    /// Refuses a program or a line of the user's that names a file which commands can change.
    pub fn check<'t>(&self, line: &'t str) -> Result<&'t str> {
        self.setting.programs.check(line).map(|()| line)
    }

    pub fn check_credential_helpers(&self) -> Result<()> {
        for (key, value) in &self.entries {
            if key.starts_with("credential.") && key.ends_with("helper") {
                self.check(value)?;
                self.check(&format!("git-credential-{value}"))?;
            } else if key == "core.askpass" {
                self.check(value)?;
            }
        }
        Ok(())
    }

    /// A line for the shell, which is given the arguments.
    pub fn ssh_command(&self) -> Result<String> {
        let line = caller::text_variable("GIT_SSH_COMMAND")
            .or_else(|| self.get("core.sshcommand").map(str::to_owned));
        let program =
            || caller::text_variable("GIT_SSH").map(|program| byleave_core::text::quote(&program));
        let line = line.or_else(program).unwrap_or_else(|| "ssh".into());
        // There is no terminal on which to ask for a passphrase, or about a new host's key.
        Ok(format!(
            "{} -o BatchMode=yes -o ForwardAgent=no -o ClearAllForwardings=yes",
            self.check(&line)?
        ))
    }

    pub fn path(&self, value: &str) -> Result<PathBuf> {
        match self.check(value)?.strip_prefix("~/") {
            Some(rest) => Ok(byleave_host::home::user_home()?.join(rest)),
            None if Path::new(value).is_absolute() => Ok(value.into()),
            None => Err(Failure::refusal(format!(
                "git's configuration names {value} by a relative path, which a command could change"
            ))
            .hint("the user can move that file out of the workspace")),
        }
    }

    /// The value of `http.NAME` for an address. The variable outranks it.
    pub fn http(&self, address: &Address, name: &str, variable: &str) -> Option<String> {
        let scoped = in_subsections(&self.entries, "http", name)
            .filter(|(scope, _)| is_scope_of(scope, address));
        let configured = scoped.max_by_key(|(scope, _)| scope.len()).map(|(_, value)| value);
        caller::text_variable(variable)
            .or_else(|| configured.or(self.get(&format!("http.{name}"))).map(str::to_owned))
    }

    /// A header that is not tied to an address goes only to the servers of that repository's remotes.
    pub fn extra_headers(&self, address: &Address) -> Vec<&str> {
        let mut headers = Vec::new();
        for entries in self.all() {
            let is_remotes =
                self.remotes(entries).iter().any(|(_, remote)| remote.is_same_server(address));
            let general = entries.iter().filter(|(key, _)| is_remotes && key == "http.extraheader");
            headers.extend(general.map(|(_, value)| value.as_str()));
            let scoped = in_subsections(entries, "http", "extraheader")
                .filter(|(scope, _)| is_scope_of(scope, address));
            headers.extend(scoped.map(|(_, value)| value));
        }
        headers
    }

    fn all(&self) -> impl Iterator<Item = &Entries> {
        self.others.iter().chain([&self.entries])
    }

    /// Each remote's name, with each address that git may use for it.
    fn remotes<'e>(&self, entries: &'e Entries) -> Vec<(&'e str, Address)> {
        let rewritten = |url: &str, rule: &str| {
            let rules = in_subsections(&self.entries, "url", rule)
                .filter(|(_, start)| url.starts_with(start));
            rules
                .max_by_key(|(_, start)| start.len())
                .map(|(base, start)| url.replacen(start, base, 1))
        };
        let mut remotes = Vec::new();
        for (name, url) in in_subsections(entries, "remote", "url")
            .chain(in_subsections(entries, "remote", "pushurl"))
        {
            let spellings = [
                rewritten(url, "insteadof").or(Some(url.to_owned())),
                rewritten(url, "pushinsteadof"),
            ];
            remotes.extend(
                spellings.iter().flatten().filter_map(|url| Some((name, Address::parse(url)?))),
            );
        }
        remotes
    }

    /// `origin` comes first, since that is the name that rules most often have.
    pub fn name_of(&self, address: &Address) -> Option<&str> {
        let named = self
            .remotes(&self.entries)
            .into_iter()
            .filter(|(_, remote)| remote.is_same_repository(address));
        named.map(|(name, _)| name).min_by_key(|name| *name != "origin")
    }

    /// Gives an address the login that the sandbox's copy of the configuration lacks.
    pub fn with_login(&self, address: Address) -> Address {
        let has_own =
            address.password.as_ref().is_some_and(|it| !it.starts_with("byleave-stand-in"));
        if has_own || address.scheme == Scheme::Ssh {
            return address;
        }
        let bases =
            ["insteadof", "pushinsteadof"].map(|rule| in_subsections(&self.entries, "url", rule));
        let bases = bases.into_iter().flatten().filter_map(|(base, _)| Address::parse(base));
        let remotes =
            self.all().flat_map(|entries| self.remotes(entries)).map(|(_, remote)| remote);
        match remotes.chain(bases).find(|known| known.user.is_some() && known.covers(&address)) {
            Some(known) => Address { user: known.user, password: known.password, ..address },
            None => Address { password: None, ..address },
        }
    }
}
