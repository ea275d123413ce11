//! Foresees which protected files a git command will change.
//!
//! Git goes on when it cannot write one file, and would leave the tree half changed. Asking first lets it finish, or
//! not start.

use super::Assessor;
use crate::git;
use crate::sensitive_paths::holds_settings;
use byleave_core::Result;
use byleave_shell::Argument;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The options with which a comparison prints only names, and starts no program.
const LIST_NAMES: &[&str] =
    &["--name-only", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules"];

/// The words from the subcommand on. `None` if the options before it lead to another repository.
fn from_subcommand<'w, 's>(words: &'w [&'s str]) -> Option<&'w [&'s str]> {
    match words {
        ["-c", _, rest @ ..] | ["-C", ".", rest @ ..] | ["--no-pager" | "-P", rest @ ..] => {
            from_subcommand(rest)
        }
        [option, ..] if option.starts_with('-') => None,
        _ => Some(words),
    }
}

/// What the command cannot do without, relative to the workspace, of git's own protected files.
fn git_files(words: &[&str], has_submodules: impl Fn() -> bool) -> Vec<String> {
    let has = |flags: &[&str]| words.iter().any(|word| flags.contains(word));
    let operands: Vec<&str> = words.iter().copied().filter(|word| !word.starts_with('-')).collect();
    let configures = match operands[..] {
        ["worktree", "remove", tree] => {
            return vec![".git/worktrees".into(), format!("{tree}/.git")];
        }
        ["remote", "add" | "remove" | "rm" | "rename" | "set-url", ..]
        | ["submodule", "add" | "deinit" | "sync", ..] => true,
        ["submodule", ..] => has(&["init", "--init"]) && !has_submodules(),
        ["branch", ..] => has(&["-m", "-M", "--move", "-u", "-t", "--track"]),
        ["config", key, _] => {
            key != "get" && operands.len() + usize::from(has(&["--local"])) == words.len()
        }
        _ => false,
    };
    if configures { vec![".git/config".into()] } else { Vec::new() }
}

/// The revisions between which the command changes the work tree.
fn range(words: &[&str]) -> Option<String> {
    let (subcommand, rest) = words.split_first()?;
    let has = |flags: &[&str]| rest.iter().any(|word| flags.contains(word));
    let operands: Vec<&str> = rest
        .iter()
        .copied()
        .filter(|word| *word == "-" || !word.starts_with('-'))
        .map(|word| if word == "-" { "@{-1}" } else { word })
        .collect();
    Some(match (*subcommand, &operands[..]) {
        _ if has(&["--abort", "--continue"]) => return None,
        ("checkout", [".", ..]) | ("restore", ["."]) if !has(&["--staged"]) => "HEAD".into(),
        ("checkout" | "restore", [source, "."]) => format!("HEAD..{source}"),
        _ if has(&["--"]) => return None,
        // Only what has been fetched can be foreseen.
        ("pull", []) => "HEAD...@{upstream}".into(),
        ("pull", [".", branch]) => format!("HEAD...{branch}"),
        ("pull", [remote, branch]) => format!("HEAD...{remote}/{branch}"),
        ("checkout" | "switch", [_, start]) if has(&["-b", "-B", "-c", "-C"]) => {
            format!("HEAD..{start}")
        }
        ("checkout" | "switch", [target]) if !has(&["-b", "-B", "-c", "-C"]) => {
            format!("HEAD..{target}")
        }
        ("reset", [target]) if has(&["--hard", "--keep", "--merge"]) => format!("HEAD..{target}"),
        ("rebase", [target]) => format!("HEAD..{target}"),
        ("merge", [target, ..]) => format!("HEAD...{target}"),
        ("cherry-pick" | "revert", [commit]) => format!("{commit}^..{commit}"),
        ("stash", [] | ["push"]) | ("reset", []) if *subcommand == "stash" || has(&["--hard"]) => {
            "HEAD".into()
        }
        ("stash", ["pop" | "apply"]) => "stash^..stash".into(),
        _ => return None,
    })
}

impl Assessor<'_> {
    pub(super) fn foresee_checkout(&mut self, arguments: &[Argument], cwd: &Path) -> Result<()> {
        let session = self.places.session;
        let words: Option<Vec<&str>> =
            arguments.iter().skip(1).map(|argument| argument.value.as_deref()).collect();
        // A repository that a command has made could have git run anything.
        let is_workspaces =
            byleave_host::path::resolve(cwd).ancestors().find(|above| above.join(".git").exists())
                == Some(&session.workspace);
        let Some(words) = words
            .as_deref()
            .filter(|words| is_workspaces && words.len() < 100)
            .and_then(from_subcommand)
        else {
            return Ok(());
        };
        let config = session.workspace.join(".git/config");
        let has_submodules = || {
            byleave_host::file::read_text(&config, 1 << 20)
                .is_ok_and(|text| text.contains("[submodule "))
        };
        if config.exists() {
            for file in git_files(words, has_submodules) {
                let base = if file.starts_with(".git/") { session.workspace.path() } else { cwd };
                self.add_write(&base.join(file))?;
            }
        }
        let Some(range) = range(words) else { return Ok(()) };
        // Comparing with the work tree would run filters, so uncommitted changes are found by their times alone.
        let command = if range == "HEAD" { "diff-index" } else { "diff" };
        let list = |range: &str| {
            let arguments = [&[command], LIST_NAMES, &[range, "--"]].concat();
            git::output(&session.workspace, &session.home, arguments)
        };
        // A branch that exists only on the remote is checked out by its bare name.
        let changed = list(&range)
            .or_else(|| list(&range.replacen("..", "..origin/", 1)))
            .unwrap_or_default();
        let listed = &self.scan(&session.workspace)?.protected;
        let sensitive = self.places.sensitive();
        let outermost = |name: &[u8]| {
            let path = session.workspace.join(OsStr::from_bytes(name));
            let is_protected = |above: &&Path| {
                (sensitive.names_protected(above)
                    || listed.iter().any(|listed| listed.path() == *above))
                    && (sensitive.extends_to(above, &path) || holds_settings(above))
            };
            path.ancestors()
                .take_while(|above| *above != session.workspace.path())
                .filter(is_protected)
                .last()
                .map(Path::to_owned)
        };
        let protected: BTreeSet<PathBuf> =
            changed.split(|byte| *byte == 0).filter_map(outermost).collect();
        for path in &protected {
            self.add_write(path)?;
        }
        Ok(())
    }
}
