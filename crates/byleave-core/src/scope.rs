//! What "always" saves: the narrowest rules that would have allowed a request and will be of use again.

mod suggest;
mod wide;

pub use suggest::{Answered, Suggestion, suggest};
pub use wide::{Access, WidePattern, wide_patterns};

use crate::action::Target;
use crate::decide::{Situation, decide};
use crate::effect::{Command, Effect, Place, Word, WordKind};
use crate::rule::{PathPattern, Rule, RuleSpec, Subject, Verdict, is_localhost, quote_exact};
use crate::text::base_name;
use std::path::Path;

/// A prompt that would save more than this is better answered once.
const MAX_RULES: usize = 12;
const MAX_PATTERN: usize = 400;

/// Programs that do the same harmless kind of thing whatever their arguments. Many of them can print a file.
const UTILITIES: &[&str] = &[
    "[", "basename", "cat", "cmp", "column", "comm", "cut", "date", "df", "diff", "dirname", "du",
    "echo", "file", "grep", "head", "id", "jq", "ls", "mkdir", "nl", "printf", "ps", "pwd",
    "readlink", "realpath", "rg", "seq", "sleep", "sort", "stat", "tail", "test", "touch", "tr",
    "tree", "uname", "uniq", "wc", "which", "whoami",
];
/// Programs that check or test a project, whatever their arguments.
#[rustfmt::skip]
const CHECKERS: &[&str] = &[
    "ava", "biome", "black", "ctest", "eslint", "flake8", "golangci-lint", "jest", "mocha", "mypy", "nox", "phpstan",
    "phpunit", "playwright", "prettier", "pylint", "pyright", "pytest", "rspec", "rubocop", "ruff", "shellcheck",
    "tox", "tsc", "unittest", "vitest",
];
/// Words that only find one of those, and start it. A version after `python` does not count.
#[rustfmt::skip]
const CHECKER_STARTERS: &[&str] = &[
    "bun", "bun run", "bun x", "bundle exec", "bunx", "coverage run -m", "hatch run", "npm exec", "npx", "pdm run",
    "pipenv run", "pixi run", "pnpm", "pnpm exec", "poetry run", "python -m", "uv run", "uvx", "yarn", "yarn exec",
];
/// Test runners that are built into another program.
const BUILT_IN_CHECKERS: &[&str] =
    &["deno test", "node --test", "python manage.py test", "rails test", "rake test", "rake spec"];
/// Programs whose first operand says what they do.
const WITH_SUBCOMMAND: &[&str] = &[
    "apt",
    "brew",
    "bun",
    "bundle",
    "cargo",
    "composer",
    "docker",
    "dotnet",
    "gem",
    "gh",
    "git",
    "go",
    "gradle",
    "gradlew",
    "helm",
    "just",
    "kubectl",
    "make",
    "mise",
    "mix",
    "mvn",
    "npm",
    "pip",
    "pip3",
    "pnpm",
    "podman",
    "poetry",
    "rustup",
    "swift",
    "systemctl",
    "terraform",
    "uv",
    "yarn",
];

/// Subcommands that only group others, so that the next word is needed too.
const GROUPS: &[&str] = &[
    "npm run",
    "pnpm run",
    "yarn run",
    "bun run",
    "mise run",
    "uv pip",
    "go mod",
    "git stash",
    "git remote",
    "git worktree",
    "git submodule",
    "docker compose",
    "docker image",
    "docker container",
    "docker volume",
    "docker system",
    "gh pr",
    "gh issue",
    "gh repo",
    "gh run",
    "gh release",
    "gh workflow",
    "gh auth",
    "gh secret",
    "terraform state",
    "kubectl config",
];

/// Subcommands that destroy things, or run whatever follows them.
const EXACT_SUBCOMMANDS: &[&str] = &[
    "api",
    "apply",
    "bisect",
    "branch",
    "checkout",
    "clean",
    "clear",
    "config",
    "delete",
    "destroy",
    "dlx",
    "down",
    "drop",
    "eval",
    "exec",
    "filter-branch",
    "foreach",
    "gc",
    "kill",
    "merge",
    "prune",
    "publish",
    "purge",
    "push",
    "rebase",
    "reflog",
    "remove",
    "reset",
    "restore",
    "rm",
    "rmi",
    "run",
    "tag",
    "token",
    "tool",
    "uninstall",
    "update-ref",
    "x",
];

/// Programs that take their code from standard input when they are given none.
const INTERPRETERS: &[&str] = &[
    "bash", "bun", "dash", "deno", "ed", "fish", "ksh", "lua", "mysql", "node", "parallel", "perl",
    "php", "psql", "pwsh", "python", "ruby", "sh", "sqlite", "ssh", "su", "zsh", "source", ".",
];

/// The rules to offer for saving, or none if no narrow rule would have allowed the request.
pub fn offer(
    effects: &[Effect],
    targets: &[Target],
    context: Situation<'_>,
    rules: &[&Rule],
    home: &Path,
) -> Vec<RuleSpec> {
    let decision = decide(effects, context, rules);
    // A rule names a script but not its content, which the sandbox can rewrite.
    let is_rewritable = |target: &Target| {
        let reads_it = |effect: &Effect| match effect {
            Effect::Read { path, place: Place::Workspace | Place::Scratch } => {
                *path == target.resolved
            }
            _ => false,
        };
        target.content.as_deref() != Some(Target::DIRECTORY) && effects.iter().any(reads_it)
    };
    if effects.iter().any(Effect::is_on_host) && targets.iter().any(is_rewritable) {
        return Vec::new();
    }
    let mut scope: Vec<RuleSpec> = Vec::new();
    for (effect, finding) in effects.iter().zip(&decision.findings) {
        if finding.verdict != Verdict::Ask {
            continue;
        }
        let when_exposed =
            context.provenance.is_exposed() && effect.reaches_out() && !effect.is_on_host();
        let narrowest = narrowest(effect, targets, context.workspace, home);
        match narrowest.map(|spec| RuleSpec { when_exposed, ..spec }) {
            Some(spec) if scope.contains(&spec) => {}
            Some(spec) if scope.len() < MAX_RULES => scope.push(spec),
            _ => return Vec::new(),
        }
    }
    let is_narrow = wide_patterns(&scope, context.workspace, home).is_empty();
    if is_narrow && covers(&scope, effects, context, rules) { scope } else { Vec::new() }
}

/// Whether saving `scope` would have let these effects run unasked.
pub fn covers(
    scope: &[RuleSpec],
    effects: &[Effect],
    context: Situation<'_>,
    rules: &[&Rule],
) -> bool {
    let Ok(saved) = scope.iter().cloned().map(Rule::new).collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    let all: Vec<&Rule> = rules.iter().copied().chain(&saved).collect();
    !scope.is_empty()
        && scope.iter().all(|spec| spec.decision == Verdict::Allow)
        && decide(effects, context, &all).verdict == Verdict::Allow
}

fn narrowest(
    effect: &Effect,
    targets: &[Target],
    workspace: &Path,
    home: &Path,
) -> Option<RuleSpec> {
    let allow = |subject, pattern: String| RuleSpec::new(Verdict::Allow, subject, pattern);
    let file = |subject, path: &Path, place| {
        let is_directory = targets.iter().any(|target| {
            target.resolved.path() == path && target.content.as_deref() == Some(Target::DIRECTORY)
        });
        let guarded = matches!(place, Place::Secret | Place::Protected);
        let extent = if guarded || is_directory { Extent::Alone } else { Extent::WithNeighbours };
        let pattern = path_pattern(path, extent, workspace, home)?;
        Some(RuleSpec { ordinary_files_only: !guarded, ..allow(subject, pattern) })
    };
    let spec = match effect {
        Effect::Command(command) => {
            RuleSpec { host: command.host, ..allow(Subject::Command, command_pattern(command)?) }
        }
        Effect::Read { path, place } => file(Subject::Read, path, *place)?,
        // A person has seen one key, and a rule would allow them all.
        Effect::Write { path, place: Place::Protected } if is_git_config(path) => return None,
        Effect::Write { path, place: Place::Protected } => {
            // Husky writes all of these again at each install, and any one of them can run anything.
            let generated = path.ancestors().find(|above| above.ends_with(".husky/_"));
            file(Subject::Write, generated.unwrap_or(path), Place::Protected)?
        }
        Effect::Write { path, place } => file(Subject::Write, path, *place)?,
        Effect::Socket { path } => {
            allow(Subject::Socket, path_pattern(path, Extent::Alone, workspace, home)?)
        }
        Effect::Push(push) if !push.is_destructive() && !effect.part().contains('*') => {
            let branches = match push.short_name().split_once('/') {
                Some((group, _)) if group != "refs" => format!("{group}/*"),
                _ => push.short_name().to_owned(),
            };
            allow(Subject::Push, format!("{}:{branches}", push.remote))
        }
        // All that a GraphQL server can do is behind one path.
        Effect::ApiCall { path, .. } if !path.contains(['*', '?']) && !path.contains("graphql") => {
            allow(Subject::Api, effect.part())
        }
        Effect::GivenSecret { path, command } => {
            let command =
                Command { words: command.clone(), needs_rule: true, ..Command::default() };
            let secrets = vec![path_pattern(path, Extent::Alone, workspace, home)?];
            let mut pattern = command_pattern(&command)?;
            // With other arguments, it would print the secret itself.
            if UTILITIES.contains(&base_name(&command.words.first()?.text))
                || wide::can_run_anything(&pattern)
            {
                pattern = quote_exact(&command.words);
            }
            RuleSpec { secrets, ..allow(Subject::Command, pattern) }
        }
        Effect::Connect { domain, port: 80 | 443 } if !is_localhost(domain) => {
            allow(Subject::Domain, domain.clone())
        }
        Effect::Connect { domain, port } => allow(Subject::Domain, format!("{domain}:{port}")),
        Effect::ServerNeed { .. } if !effect.part().contains('*') => {
            allow(Subject::Tool, effect.part())
        }
        Effect::Tool { tool }
            if !tool.contains('*')
                && tool != Effect::SUBMIT
                && !tool.starts_with(Effect::SERVER) =>
        {
            allow(Subject::Tool, tool.clone())
        }
        _ => return None,
    };
    spec.patterns
        .iter()
        .all(|pattern| pattern.len() <= MAX_PATTERN && !pattern.contains('\n'))
        .then_some(spec)
}

fn is_git_config(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
        && ["config", "config.worktree"].iter().any(|name| path.ends_with(name))
}

/// What the pattern for a path covers.
#[derive(PartialEq, Eq)]
enum Extent {
    Alone,
    /// The file's directory too, unless that holds far more than the job at hand.
    WithNeighbours,
}

fn path_pattern(path: &Path, extent: Extent, workspace: &Path, home: &Path) -> Option<String> {
    let spell = |path: &Path| match path.strip_prefix(workspace) {
        Ok(relative) => Some(format!("./{}", PathPattern::exact(relative)?)),
        Err(_) => PathPattern::exact(path),
    };
    // What holds the workspace mostly holds the user's other projects too.
    if home.starts_with(path) || (path != workspace && workspace.starts_with(path)) {
        return None;
    }
    let directory = path.parent()?;
    let too_wide = home.starts_with(directory)
        || directory.components().count() < 3
        || (directory != workspace && workspace.starts_with(directory));
    if extent == Extent::Alone || too_wide {
        spell(path)
    } else {
        Some(format!("{}/*", spell(directory)?.trim_end_matches('/')))
    }
}

fn command_pattern(command: &Command) -> Option<String> {
    let plain = command.without_idle_options();
    let words = plain.as_deref().unwrap_or(&command.words);
    let name = base_name(&words.first().filter(|word| word.is_literal())?.text);
    // On the host, an option such as `git fetch --upload-pack` would run anything.
    if let Some(prefix) = telling_prefix(name, words)
        && !command.host
    {
        return Some(format!("{} *", quote_exact(prefix)));
    }
    let is_interpreter =
        |word: &Word| {
            INTERPRETERS.contains(&base_name(&word.text).trim_end_matches(|c: char| {
                c.is_ascii_digit() || (c == '.' && word.text.len() > 1)
            }))
        };
    let code_is_not_shown = command.fed && (name == "xargs" || words.iter().any(is_interpreter));
    let unsavable = code_is_not_shown
        || words.iter().any(|word| word.kind == WordKind::Computed)
        || holds_secret(words);
    (!unsavable).then(|| quote_exact(words))
}

/// How many of the leading words name a checker, behind at most this many starters, as in `uv run python -m pytest`.
fn checker_length(words: &[Word], starters: usize) -> Option<usize> {
    let (program, arguments) = words.split_first().filter(|(program, _)| program.is_literal())?;
    let name = base_name(&program.text).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let length_of = |phrase: &&str| {
        let phrase = Vec::from_iter(phrase.split(' '));
        let given = arguments.get(..phrase.len() - 1)?.iter();
        let is_same =
            given.zip(&phrase[1..]).all(|(word, it)| word.is_literal() && word.text == *it);
        (phrase[0] == name && is_same).then_some(phrase.len())
    };
    if CHECKERS.contains(&base_name(&program.text)) {
        return Some(1);
    }
    let behind_starter =
        |length| Some(length + checker_length(&words[length..], starters.checked_sub(1)?)?);
    let built_in = BUILT_IN_CHECKERS.iter().find_map(length_of);
    built_in.or_else(|| CHECKER_STARTERS.iter().filter_map(length_of).find_map(behind_starter))
}

/// The leading words that say what a known tool does, if the rest can safely be anything.
fn telling_prefix<'w>(name: &str, words: &'w [Word]) -> Option<&'w [Word]> {
    if UTILITIES.contains(&name) {
        return words.get(..1);
    }
    if let Some(length) = checker_length(words, 2) {
        return words.get(..length);
    }
    let subcommand = |index: usize| {
        let word = words.get(index).filter(|word| {
            word.is_literal() && word.text.starts_with(|c: char| c.is_ascii_alphabetic())
        })?;
        Some(word.text.as_str())
    };
    let first = subcommand(1).filter(|_| WITH_SUBCOMMAND.contains(&name))?;
    let (last, length) = if GROUPS.contains(&format!("{name} {first}").as_str()) {
        (subcommand(2)?, 3)
    } else {
        (first, 2)
    };
    words.get(..length).filter(|prefix| !EXACT_SUBCOMMANDS.contains(&last) && !holds_secret(prefix))
}

/// Whether an argument looks like a password, token or key. Erring towards yes only means that less is saved.
pub fn holds_secret(words: &[Word]) -> bool {
    const LABELS: &[&str] = &[
        "token",
        "passw",
        "secret",
        "apikey",
        "api_key",
        "api-key",
        "authorization",
        "bearer",
        "credential",
        "cookie",
    ];
    const PREFIXES: &[&str] = &[
        "ghp_",
        "gho_",
        "github_pat_",
        "glpat-",
        "sk-",
        "sk_",
        "xox",
        "AKIA",
        "eyJ",
        "npm_",
        "hf_",
    ];
    let is_random = |run: &str| {
        PREFIXES.iter().any(|prefix| run.starts_with(prefix) && run.len() >= prefix.len() + 8)
            || (run.len() >= 24
                && run.chars().filter(char::is_ascii_digit).count() >= 3
                && run.matches(['-', '_']).count() <= 4)
    };
    let program = words.first().map_or("", |word| base_name(&word.text));
    words.iter().enumerate().skip(1).any(|(index, word)| {
        let lower = word.text.to_ascii_lowercase();
        let labels_a_value = (lower.starts_with('-') || lower.contains(['=', ':', ' ']))
            && LABELS.iter().any(|label| lower.contains(label));
        let has_login = lower.split_once("://").is_some_and(|(_, rest)| {
            rest.split('/').next().is_some_and(|authority| authority.contains('@'))
        });
        let follows_user = words
            .get(index - 1)
            .is_some_and(|before| matches!(before.text.as_str(), "-u" | "--user"))
            && lower.contains(':');
        let is_password_option = lower.starts_with("-p")
            && (program.starts_with("mysql")
                || program == "sshpass"
                || words.iter().any(|word| word.text == "login"));
        labels_a_value
            || has_login
            || follows_user
            || is_password_option
            || word
                .text
                .split(|c: char| !c.is_ascii_alphanumeric() && !"-_+".contains(c))
                .any(is_random)
    })
}
