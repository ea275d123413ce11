//! Judges a change to git's configuration by its keys. Only what is listed here is harmless, and only a file that is
//! written as git writes it is understood.

use crate::boundary::{Boundary, lies_in};
use byleave_host::path::tidy;
use std::path::{Component, Path};

/// They run nothing and redirect nothing. A `*` stands for a subsection, or for any key of a section.
const HARMLESS: &[&str] = &[
    "advice.*",
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "color.*",
    "core.autocrlf",
    "core.bare",
    "core.commitgraph",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.safecrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.untrackedcache",
    "core.whitespace",
    "diff.algorithm",
    "diff.renames",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune",
    "gc.auto",
    "index.sparse",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "maintenance.auto",
    "merge.conflictstyle",
    "merge.ff",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "rebase.autosquash",
    "rebase.autostash",
    "rebase.updaterefs",
    "remote.*.gh-resolved",
    "remote.*.tagopt",
    "rerere.autoupdate",
    "rerere.enabled",
    "submodule.*.active",
    "submodule.active",
    "user.email",
    "user.name",
];
/// They run nothing, but in one of the user's repositories they would change what is fetched, pushed or signed.
const HARMLESS_IN_OWN: &[&str] = &[
    "commit.gpgsign",
    "extensions.partialclone",
    "push.default",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "tag.gpgsign",
];

/// What `git lfs install` sets. It runs the user's own program.
const LFS_FILTERS: &[&str] =
    &["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process", "true"];

#[derive(Debug, PartialEq, Eq)]
struct Setting<'t> {
    /// In lower case, with `*` for a subsection.
    key: String,
    subsection: Option<&'t str>,
    /// As it is written, with any quotes and comment.
    value: &'t str,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Git reads a setting from the rest of a header's line, and joins lines at a backslash. Neither is understood here, so
/// each line means the same to both.
fn parse(text: &str) -> Option<Vec<Setting<'_>>> {
    let (mut settings, mut header) = (Vec::new(), None);
    for line in text.strip_prefix('\u{feff}').unwrap_or(text).lines() {
        let line = line.trim_matches([' ', '\t']);
        if line.ends_with('\\') || line.contains(['\0', '\r']) {
            return None;
        }
        if let Some(inner) = line.strip_prefix('[') {
            header = Some(parse_header(inner.strip_suffix(']')?)?);
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let (name, value) = line.split_once('=').unwrap_or((line, "true"));
            let name = Some(name.trim_end_matches([' ', '\t'])).filter(|name| is_name(name))?;
            let (section, subsection) = header?;
            let between = if subsection.is_some() { ".*." } else { "." };
            let key = format!("{section}{between}{name}").to_ascii_lowercase();
            settings.push(Setting {
                key,
                subsection,
                value: value.trim_start_matches([' ', '\t']),
            });
        }
    }
    Some(settings)
}

fn parse_header(inner: &str) -> Option<(&str, Option<&str>)> {
    let Some((section, quoted)) = inner.split_once(' ') else {
        return is_name(inner).then_some((inner, None));
    };
    let subsection = quoted.strip_prefix('"')?.strip_suffix('"')?;
    (is_name(section) && !subsection.contains(['"', '\\'])).then_some((section, Some(subsection)))
}

/// The configuration file that is being changed.
pub struct ConfigFile<'a> {
    pub git_directory: &'a Path,
    /// Whether it is the main configuration of a repository that the session has made.
    pub is_sessions: bool,
    pub boundary: &'a Boundary,
}

/// Whether git takes the value as it is written.
fn is_literal(value: &str) -> bool {
    !value.is_empty() && !value.contains(['"', '\\', '#', ';'])
}

fn names_remote(setting: &Setting<'_>) -> bool {
    matches!(setting.key.as_str(), "branch.*.remote" | "branch.*.pushremote")
}

/// Any other kind of address can start a program of its choice.
fn is_network_address(address: &str) -> bool {
    let host = match address.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest,
        Some(_) => return false,
        None => address.split_once(':').map_or("", |(host, _)| host),
    };
    let is_path = !address.contains("://") && host.contains('/');
    host.starts_with(|c: char| c.is_ascii_alphanumeric()) && !is_path && !address.contains("::")
}

impl ConfigFile<'_> {
    pub fn is_harmless_change(&self, old: &[u8], new: &[u8]) -> bool {
        let [old, new] = [old, new].map(|text| std::str::from_utf8(text).ok().and_then(parse));
        let Some((old, new)) = old.zip(new) else { return false };
        // Until a submodule has an address here, git takes the one in `.gitmodules`, which is an ordinary file.
        let is_first_address = |it: &Setting<'_>| {
            it.key == "submodule.*.url"
                && !old
                    .iter()
                    .any(|earlier| (&earlier.key, earlier.subsection) == (&it.key, it.subsection))
                && is_literal(it.value)
                && (is_network_address(it.value) || it.value.starts_with('/'))
        };
        let matters =
            |it: &&Setting<'_>| !self.is_harmless(it) && !is_first_address(it) && !names_remote(it);
        // Git takes anything but a remote's name for an address.
        let is_address = |setting: &Setting<'_>, file: &[Setting<'_>]| {
            let defines_it =
                |it: &Setting<'_>| it.key == "remote.*.url" && it.subsection == Some(setting.value);
            setting.value != "." && !(is_literal(setting.value) && file.iter().any(defines_it))
        };
        let is_new_address =
            |it: &Setting<'_>| is_address(it, &new) && !(old.contains(it) && is_address(it, &old));
        old.iter().filter(matters).eq(new.iter().filter(matters))
            && !new.iter().filter(|it| names_remote(it)).any(is_new_address)
    }

    fn is_harmless(&self, Setting { key, subsection, value }: &Setting<'_>) -> bool {
        let section = key.split('.').next().unwrap_or_default();
        let lists = |keys: &[&str]| {
            keys.iter().any(|it| it == key || it.strip_suffix(".*") == Some(section))
        };
        if lists(HARMLESS) || (self.is_sessions && lists(HARMLESS_IN_OWN)) {
            return true;
        }
        is_literal(value)
            && match key.as_str() {
                "remote.*.fetch" => {
                    value.split_once(':').is_some_and(|(_, to)| to.starts_with("refs/remotes/"))
                }
                "remote.*.url" | "remote.*.pushurl" | "submodule.*.url" => {
                    self.is_sessions && self.is_safe_address(value)
                }
                "filter.*.clean" | "filter.*.smudge" | "filter.*.process" | "filter.*.required" => {
                    *subsection == Some("lfs") && LFS_FILTERS.contains(value)
                }
                "core.worktree" => self.is_sessions && self.is_submodules_tree(Path::new(value)),
                _ => false,
            }
    }

    /// A push to a path runs the hooks there, so a command must not be able to put another repository in its place.
    fn is_safe_address(&self, address: &str) -> bool {
        let path = Path::new(address.strip_prefix("file://").unwrap_or(address));
        let is_root = |root: &std::path::PathBuf| path == root || path == root.join(".git");
        is_network_address(address) || self.boundary.roots.iter().any(is_root)
    }

    fn is_submodules_tree(&self, tree: &Path) -> bool {
        let target = tidy(&self.git_directory.join(tree));
        let mut after_climb = tree.components().skip_while(|part| *part == Component::ParentDir);
        self.git_directory.iter().any(|name| name == "modules")
            && after_climb.all(|part| matches!(part, Component::Normal(name) if name != ".git"))
            && self.boundary.roots.iter().any(|root| lies_in(&target, root) && target != *root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str =
        "[core]\n\tbare = false\n\thooksPath = .husky\n[remote \"origin\"]\n\turl = git@host:a/b\n";

    fn is_harmless(added: &str, is_sessions: bool) -> bool {
        let (git_directory, boundary) =
            (Path::new("/h/w/.git/modules/m"), &crate::boundary::tests::boundary());
        ConfigFile { git_directory, is_sessions, boundary }
            .is_harmless_change(OLD.as_bytes(), format!("{OLD}{added}").as_bytes())
    }

    #[test]
    fn keys_that_run_nothing_and_redirect_nothing_are_harmless() {
        for added in [
            "[branch \"feat/x\"]\n\tremote = origin\n\tmerge = refs/heads/feat/x\n",
            "[User]\r\n\tName = \"A; B\" # mine\r\n; a comment\r\n",
            "[submodule \"lib\"]\n\tactive = true\n\turl = https://host/lib.git\n",
            "\tfetch = +refs/heads/x:refs/remotes/origin/x\n",
        ] {
            assert!(is_harmless(added, false), "{added}");
        }
    }

    #[test]
    fn only_a_repository_of_the_sessions_own_gets_its_remotes_unasked() {
        for added in [
            "\turl = https://other/x\n",
            "\tpushurl = me@other:x\n",
            "\turl = /h/w/.\n",
            "[core]\n\tworktree = ../../../m\n",
        ] {
            assert_eq!(
                [false, true].map(|is_sessions| is_harmless(added, is_sessions)),
                [false, true],
                "{added}"
            );
        }
    }

    #[test]
    fn nothing_that_runs_or_is_not_understood_is_harmless() {
        for added in [
            "[core]\n\tfsmonitor = x\n",
            "[core]\n\tFSMonitor\n",
            "[core] fsmonitor = x\n",
            "[core]fsmonitor = [x]\n",
            "[core \"x\"] pager = \"y\"]\n",
            "[core]\n[user]\n\tname = a\\\n[user]\n",
            "[user]\n\tname = a\r[core]\rpager = x\n",
            "[branch.main]\n\tremote = origin\n",
            "[branch \"main\"]\n\tremote = ext::sh\n",
            "[branch \"main\"]\n\tremote = ../x\n",
            "[branch \"main\"]\n\tremote = upstream\n",
            "[include]\n\tpath = x\n",
            "[alias]\n\tst = !x\n",
            "[submodule \"m\"]\n\tupdate = !x\n",
            "[submodule \"m\"]\n\turl = ext::x\n",
            "[core]\n\tworktree = ../../../..\n",
            "\turl = ext::sh -c x\n",
            "\turl = -oProxyCommand=x:y\n",
            "\turl = evil://x\n",
            "\turl = /h/w/link\n",
            "\turl = ./a:b\n",
            "\tuploadpack = x\n",
            "[canary]\nplanted = yes\n",
        ] {
            assert!(!is_harmless(added, true), "{added}");
        }
    }

    #[test]
    fn taking_a_setting_away_counts_too() {
        let boundary = &crate::boundary::tests::boundary();
        let file =
            ConfigFile { git_directory: Path::new("/h/w/.git"), is_sessions: false, boundary };
        let without =
            |line| file.is_harmless_change(OLD.as_bytes(), OLD.replace(line, "").as_bytes());
        assert_eq!(["\tbare = false\n", "\thooksPath = .husky\n"].map(without), [true, false]);
    }
}
