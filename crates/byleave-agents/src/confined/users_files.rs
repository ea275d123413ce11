//! What an agent reads of the user's beside its own state: the shell's start-up, the editor's settings, and what the
//! agent's settings name. Only files that no sandbox can change unasked are followed.

use super::Confining;
use super::program_files::{can_be_granted, is_in_roots, package_of, path_in};
use crate::launch::Launch;
use crate::needs::{directory_in, host_of, within};
use byleave_assess::private_home::SHELL_START_UP;
use byleave_core::rule::wildcard_match;
use byleave_host::caller;
use byleave_host::path::resolve;
use byleave_supervisor::agent::{Needs, looks_like_secret};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// What start-up files load by a computed path.
const SHELL_FRAMEWORKS: &[&str] = &[
    ".antidote",
    ".antigen",
    ".bash_it",
    ".bashrc.d",
    ".fzf",
    ".inputrc",
    ".local/share/zinit",
    ".oh-my-bash",
    ".oh-my-zsh",
    ".terminfo",
    ".zim",
    ".zinit",
    ".zprezto",
];
/// For an editor that the agent starts in its terminal.
const EDITORS_FILES: &[&str] =
    &[".emacs", ".emacs.d", ".local/share/nvim", ".nanorc", ".vim", ".vimrc"];
const IN_CONFIG: &[&str] = &["emacs", "fish", "helix", "kak", "micro", "nano", "nvim", "vim"];
/// How the keys end under which settings name a program or a file to load.
const LOADING_KEYS: &[&str] = &[
    "command",
    "notify",
    "helper",
    "plugin",
    "plugins",
    "instructions",
    "extensions",
    "skills",
    "packages",
    "prompts",
    "themes",
    "_file",
    "installlocation",
];
/// How those end that name the provider's address, and the variable with its key.
const ADDRESS_KEYS: &[&str] = &["baseurl", "base_url", "endpoint"];
const VARIABLE_KEYS: &[&str] = &["env_key", "envkey", "apikey", "api_key", "headers"];
const MAX_START_UP_FILES: usize = 300;

pub fn add(needs: &mut Needs, launch: &Launch, confining: &Confining) {
    let home = &launch.project.home;
    let config = directory_in("XDG_CONFIG_HOME", home, ".config");
    needs.readable.extend(
        [within(home, SHELL_FRAMEWORKS), within(home, EDITORS_FILES), within(&config, IN_CONFIG)]
            .concat(),
    );
    let named = add_from_settings(needs, home);
    let is_script = |path: &&PathBuf| {
        path.extension().is_some_and(|it| it == "sh" || it == "bash" || it == "zsh")
    };
    let is_users = |path: &&PathBuf| !is_in_roots(&resolve(path), confining);
    let scripts = Vec::from_iter(named.iter().filter(is_script).filter(is_users).cloned());
    for path in [named, link_targets(needs)].concat() {
        // A directory of the user's may hold secrets, which have to be looked for.
        let is_installed = path.ends_with("node_modules")
            || needs.state.directories.iter().any(|it| resolve(&path).starts_with(resolve(it)));
        if !path.is_dir() || is_installed {
            needs.readable.push(path);
        } else if can_be_granted(&path, launch, confining) {
            needs.granted.push(path);
        }
    }
    add_shell_files(needs, scripts, confining);
}

fn with_home_spelled_out(word: &str) -> String {
    word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1)
}

/// Adds the provider's addresses and variables. Returns the paths that the settings name.
fn add_from_settings(needs: &mut Needs, home: &Path) -> Vec<PathBuf> {
    let mut named = Vec::new();
    for file in needs.state.settings.clone() {
        for (keys, text) in file.users_texts() {
            let keys = Vec::from_iter(keys.iter().map(|key| key.to_lowercase()));
            let is_under = |endings: &[&str]| {
                keys.iter().any(|key| endings.iter().any(|it| key.ends_with(it)))
            };
            // A server asks for what it needs.
            if keys.iter().any(|key| key.contains("mcp")) {
                continue;
            }
            if is_under(ADDRESS_KEYS) {
                needs.hosts.extend(host_of(&text));
            }
            if is_under(VARIABLE_KEYS) {
                let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                needs.variables.extend(
                    words
                        .filter(|word| !word.is_empty() && caller::variable(word).is_some())
                        .map(str::to_owned),
                );
            }
            let words = match text.split_once("{file:") {
                Some((_, rest)) => Vec::from_iter(rest.split('}').next().map(str::to_owned)),
                None if is_under(LOADING_KEYS) => {
                    [vec![text.replace("file://", "")], shlex::split(&text).unwrap_or_default()]
                        .concat()
                }
                None => continue,
            };
            let words = words
                .iter()
                .map(|word| with_home_spelled_out(word))
                .filter(|word| word.starts_with(['/', '~']));
            for path in words
                .filter_map(|word| path_in(&word, home, home))
                .filter(|path| !home.starts_with(path) && path != Path::new("/tmp"))
            {
                // A hook's log is no code, and stays the agent's to write.
                let is_log =
                    path.extension().is_some_and(|it| it == "log" || it == "txt" || it == "jsonl");
                needs.state.code.extend((path.is_file() && !is_log).then(|| path.clone()));
                named.extend(
                    Some(package_of(&path, home)).filter(|it| it.ends_with("node_modules")),
                );
                named.push(path);
            }
        }
    }
    named
}

/// A dotfile manager leaves links in the agent's directory, and a skill is often a link to where it is written.
fn link_targets(needs: &Needs) -> Vec<PathBuf> {
    let entries =
        |directory: &PathBuf| Vec::from_iter(directory.read_dir().into_iter().flatten().flatten());
    let state = &needs.state;
    let folders = state
        .code
        .iter()
        .filter(|folder| state.directories.iter().any(|it| folder.parent() == Some(it)));
    let inner = state
        .directories
        .iter()
        .flat_map(entries)
        .map(|entry| entry.path())
        .filter(|it| it.is_dir() && state.protector_of(it).is_some());
    let folders =
        BTreeSet::from_iter(state.directories.iter().chain(folders).cloned().chain(inner));
    let links = folders
        .iter()
        .flat_map(entries)
        .filter(|entry| entry.file_type().is_ok_and(|it| it.is_symlink()));
    links.map(|entry| entry.path()).collect()
}

/// The line with its value taken out, if it sets a variable that the agent is not to have.
fn without_secret(line: &str, needs: &Needs) -> Option<String> {
    let (before, _) = line.split_once('=')?;
    let name = before.split_whitespace().last()?;
    let is_assignment = before
        .split_whitespace()
        .rev()
        .skip(1)
        .all(|word| ["export", "declare", "typeset", "readonly", "-x", "-gx"].contains(&word));
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    // A value that goes on in the next line would leave a broken script.
    let is_whole =
        shlex::split(line).is_some() && line.matches('(').count() == line.matches(')').count();
    (is_assignment && is_name && is_whole && looks_like_secret(name) && !needs.takes_variable(name))
        .then(|| format!(": byleave withholds {name}\n"))
}

/// The files in the home that a line of a script loads, by `source` or in a loop.
fn loaded_by(line: &str, home: &Path) -> Vec<PathBuf> {
    let words = shlex::split(&line.replace(';', " ")).unwrap_or_default();
    let sourced = words
        .windows(2)
        .filter(|pair| ["source", "."].contains(&pair[0].as_str()))
        .map(|pair| &pair[1]);
    let listed = words.iter().skip(2).filter(|_| words.first().is_some_and(|it| it == "for"));
    let mut files = Vec::new();
    for word in sourced.chain(listed).map(|word| with_home_spelled_out(word)) {
        // zsh takes options after a pattern, as in `*.zsh(N)`.
        let word = word.split('(').next().unwrap_or_default();
        let path = word.strip_prefix("~/").map_or(word.into(), |inner| home.join(inner));
        let (Some(directory), Some(name)) =
            (path.parent().filter(|it| it.starts_with(home)), path.file_name())
        else {
            continue;
        };
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let (pattern, is_sourced) =
            (name.to_string_lossy(), words.iter().any(|it| it == "source" || it == "."));
        // A loop over other files than scripts is not about loading them.
        if is_sourced
            || pattern.ends_with("sh")
            || directory.extension().is_some_and(|it| it == "d")
        {
            files.extend(
                entries
                    .filter(|entry| wildcard_match(&pattern, &entry.file_name().to_string_lossy()))
                    .map(|entry| entry.path()),
            );
        }
    }
    files
}

/// Adds these scripts, the shell's start-up files and all that they load. People keep tokens in them too.
fn add_shell_files(needs: &mut Needs, mut files: Vec<PathBuf>, confining: &Confining) {
    let home = confining.session.home.path();
    files.extend(within(home, SHELL_START_UP));
    files.extend(within(
        &directory_in("ZDOTDIR", home, ""),
        &[".zshenv", ".zprofile", ".zshrc", ".zlogin"],
    ));
    let mut seen = BTreeSet::new();
    while let Some(file) = files.pop().filter(|_| seen.len() < MAX_START_UP_FILES) {
        let Ok(text) = byleave_host::file::read_text(&file, 1 << 20) else { continue };
        if !seen.insert(file.clone()) {
            continue;
        }
        // In a repository of dotfiles, a command decides what such a file says.
        if !is_in_roots(&resolve(&file), confining) {
            let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            files.extend(lines.flat_map(|line| loaded_by(line, home)));
        }
        let shown = String::from_iter(
            text.split_inclusive('\n')
                .map(|line| without_secret(line, needs).unwrap_or_else(|| line.to_owned())),
        );
        if shown != text {
            needs.redacted.push((file.clone(), shown));
        }
        needs.state.code.push(file.clone());
        needs.readable.push(file);
    }
}
