//! Which scopes allow so much that saving one needs a warning.
//!
//! This catches a slip of the hand. It is no boundary: a program that is not listed here may still start others.

use super::{INTERPRETERS, WITH_SUBCOMMAND};
use crate::effect::{Effect, Place};
use crate::rule::{CommandPattern, Match, Rule, RuleSpec, Subject};
use crate::text::{base_name, shorten};
use std::path::Path;

/// Programs that are not interpreters, but run a command or code that their arguments give.
#[rustfmt::skip]
const STARTERS: &[&str] = &[
    "awk", "builtin", "bunx", "busybox", "chroot", "command", "doas", "env", "eval", "exec", "find", "flock", "gawk",
    "gdb", "ionice", "java", "nice", "nohup", "npx", "nsenter", "pipx", "pkexec", "runuser", "screen", "script", "sed",
    "setsid", "stdbuf", "strace", "sudo", "systemd-run", "taskset", "time", "timeout", "tmux", "unshare", "uvx",
    "watch", "xargs",
];

/// Subcommands that run what follows them.
const STARTING_SUBCOMMANDS: &[&str] =
    &["bisect", "compose", "config", "dlx", "eval", "exec", "foreach", "run", "submodule", "x"];

/// Programs that change whichever files their operands name.
#[rustfmt::skip]
const FILE_CHANGERS: &[&str] = &[
    "chmod", "chown", "cp", "curl", "dd", "install", "ln", "mv", "rm", "rsync", "scp", "tar", "tee", "wget",
];

/// Stands for a name that nobody had in mind. A pattern that matches it matches nearly anything in its place.
const ANY: &str = "qzj7";

/// What a wide pattern opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    HostCommands,
    Writes,
    Reads,
    Network,
    Tools,
}

impl Access {
    /// Whether an agent could go on from it to do all that `full-access` allows. Whoever can change your files can
    /// change one that runs later.
    pub fn amounts_to_full_access(self) -> bool {
        matches!(self, Self::HostCommands | Self::Writes)
    }

    /// Completes "lets an agent …".
    fn description(self) -> &'static str {
        match self {
            Self::HostCommands => "run any command on the host, with your rights",
            Self::Writes => "change files that take effect on the host, with your rights",
            Self::Reads => "read your private files",
            Self::Network => "send what it can read to nearly any host",
            Self::Tools => "call any outside tool, which byleave cannot confine",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WidePattern {
    pub pattern: String,
    pub access: Access,
}

impl WidePattern {
    /// Not escaped.
    pub fn warning(&self) -> String {
        let (pattern, access) = (shorten(&self.pattern, 60), self.access.description());
        format!("the pattern `{pattern}` lets an agent {access}, without asking")
    }
}

/// The wide patterns of a scope. Exceptions are not counted, since they only narrow it a little.
pub fn wide_patterns(scope: &[RuleSpec], workspace: &Path, home: &Path) -> Vec<WidePattern> {
    let mut wide = Vec::new();
    for spec in scope {
        for pattern in &spec.patterns {
            if let Some(access) = access(spec, pattern, workspace, home) {
                wide.push(WidePattern { pattern: pattern.clone(), access });
            }
        }
    }
    wide
}

/// `None` for a narrow pattern, and for one that cannot be read, which allows nothing.
fn access(spec: &RuleSpec, pattern: &str, workspace: &Path, home: &Path) -> Option<Access> {
    let alone = RuleSpec { patterns: vec![pattern.to_owned()], except: Vec::new(), ..spec.clone() };
    let rule = Rule::new(alone).ok()?;
    let allows = |effect: Effect| rule.matches(&effect, workspace) == Match::Yes;
    let allows_any_file = |effect: fn(&Path, Place) -> Effect, guarded: Place| {
        let mut files = Vec::new();
        for directory in [Path::new("/"), home, &Path::new("/home").join(ANY)] {
            files.push((directory.join(ANY), Place::Outside));
            files.push((directory.join(format!(".{ANY}")), Place::Outside));
            files.push((directory.join(ANY).join(ANY), Place::Outside));
        }
        files.push((workspace.join(format!(".{ANY}")), guarded));
        files.iter().any(|(path, place)| allows(effect(path, *place)))
    };
    match spec.subject {
        // In the sandbox, the default mode already runs every command unasked.
        Subject::Command if !spec.host => {
            (can_run_anything(pattern) && !spec.secrets.is_empty()).then_some(Access::Reads)
        }
        Subject::Socket => {
            let engine = Effect::Socket { path: Path::new("/run/docker.sock").into() };
            let is_engine = allows(engine) || crate::socket::gives_away_machine(Path::new(pattern));
            is_engine.then_some(Access::HostCommands)
        }
        Subject::Push | Subject::Api => None,
        Subject::Command => host_access(&CommandPattern::new(pattern).ok()?),
        Subject::Read => {
            let read = |path: &Path, place| Effect::Read { path: path.into(), place };
            allows_any_file(read, Place::Secret).then_some(Access::Reads)
        }
        Subject::Write => {
            let write = |path: &Path, place| Effect::Write { path: path.into(), place };
            allows_any_file(write, Place::Protected).then_some(Access::Writes)
        }
        Subject::Domain => is_any_domain(pattern).then_some(Access::Network),
        Subject::Tool => {
            let tools = [ANY.to_owned(), format!("mcp__{ANY}__{ANY}")];
            tools.into_iter().any(|tool| allows(Effect::Tool { tool })).then_some(Access::Tools)
        }
    }
}

pub(super) fn can_run_anything(pattern: &str) -> bool {
    CommandPattern::new(pattern).is_ok_and(|pattern| host_access(&pattern).is_some())
}

fn host_access(pattern: &CommandPattern) -> Option<Access> {
    let fixed = pattern.words_before_wildcard()?;
    let Some((program, arguments)) = fixed.split_first() else { return Some(Access::HostCommands) };
    let name = base_name(program);
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_interpreter = INTERPRETERS.contains(&name) || INTERPRETERS.contains(&unversioned);
    let last_operand = arguments.iter().rfind(|argument| !argument.starts_with('-'));
    // An option before the subcommand, as in `git -C repo *`, leaves the subcommand open.
    let has_subcommand = arguments.first().is_some_and(|first| !first.starts_with('-'));
    let starts_what_follows = last_operand.is_some_and(|last| STARTING_SUBCOMMANDS.contains(last));
    if is_interpreter
        || STARTERS.contains(&name)
        || (WITH_SUBCOMMAND.contains(&name) && (!has_subcommand || starts_what_follows))
    {
        Some(Access::HostCommands)
    } else if FILE_CHANGERS.contains(&name) && pattern.has_lone_wildcard() {
        Some(Access::Writes)
    } else {
        None
    }
}

/// Anyone can have a name under a top-level domain, so `*.com` is as wide as `*`.
fn is_any_domain(pattern: &str) -> bool {
    let name = pattern.trim().split(':').next().unwrap_or_default().trim_end_matches('.');
    name == "*" || name.strip_prefix("*.").is_some_and(|parent| !parent.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Verdict;

    #[track_caller]
    fn assert_access(like: &RuleSpec, patterns: &[&str], expected: Option<Access>) {
        for pattern in patterns {
            let spec = RuleSpec { patterns: vec![(*pattern).to_owned()], ..like.clone() };
            assert!(Rule::new(spec.clone()).is_ok(), "{pattern}");
            let wide = wide_patterns(&[spec], "/srv/ann/shop".as_ref(), "/srv/ann".as_ref());
            assert_eq!(wide.first().map(|wide| wide.access), expected, "{pattern}");
        }
    }

    fn rule(subject: Subject) -> RuleSpec {
        RuleSpec::new(Verdict::Allow, subject, "")
    }

    #[test]
    fn a_host_pattern_is_wide_if_it_leaves_open_what_runs() {
        let host = RuleSpec { host: true, ..rule(Subject::Command) };
        #[rustfmt::skip]
        let any_command = [
            "*", " * ", "* *", "** --help", "/usr/bin/* *", "b*", "bash *", "'bash' -c *", "/bin/sh *.sh", "sudo *",
            "sudo -u ann *", "env *", "python3.12 -c *", "xargs *", "find . *", "ssh web *", ". *", "git *",
            "git -C repo *", "npm r*", "npm run *", "docker run --rm *", "docker compose *", "make *",
        ];
        assert_access(&host, &any_command, Some(Access::HostCommands));
        assert_access(&host, &["rm -rf *", "cp a *", "tee *"], Some(Access::Writes));
        let narrow =
            ["bash deploy.sh", "bash '*'", "git push *", "gh run view *", "ls *", "rm build/*.o"];
        assert_access(&host, &narrow, None);
        assert_access(&rule(Subject::Command), &["*", "bash *"], None);
    }

    #[test]
    fn a_path_is_wide_if_it_covers_the_root_or_the_home() {
        #[rustfmt::skip]
        let wide = [
            "/", "/**", "/*", "/srv", "/srv/ann", "/srv/ann/", "/srv/ann/*", "/srv/ann/**", "/srv/ann/.*",
            "/srv/*/*", "/*/*/*", "/home",
        ];
        for (subject, access) in [(Subject::Read, Access::Reads), (Subject::Write, Access::Writes)]
        {
            let ordinary = RuleSpec { ordinary_files_only: true, ..rule(subject) };
            assert_access(&ordinary, &wide, Some(access));
            assert_access(&ordinary, &["/srv/ann/notes/**", "/srv/ann/.bashrc", "*", "./"], None);
            // These open the workspace's secrets or protected files.
            assert_access(&rule(subject), &["*", "./", "**", "/srv/ann/shop"], Some(access));
            assert_access(&rule(subject), &["./.env", "./.git/config"], None);
        }
    }

    #[test]
    fn a_domain_or_a_tool_is_wide_if_it_names_nobody() {
        let (domain, tool) = (rule(Subject::Domain), rule(Subject::Tool));
        assert_access(&domain, &["*", " *:443", "*.com", "*.com.:80"], Some(Access::Network));
        assert_access(&domain, &["*.example.com", "example.com", "[::1]:80"], None);
        assert_access(&tool, &["*", "**", "mcp__*", "*__*"], Some(Access::Tools));
        assert_access(&tool, &["mcp__github__*", "WebFetch"], None);
    }
}
