//! The commits of a push, read in an empty repository of the supervisor's. Git computes each id there from the content,
//! so the sandbox cannot show one history and push another.

use super::config::UserConfig;
use byleave_core::{Context, Failure, Result};
use byleave_host::programs::output_of;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// They are all held in memory. This is room for about a million.
const MAX_COMMITS_MIB: u64 = 1024;

/// A commit, or an annotated tag.
pub struct Commit {
    /// For a tag, what it points at.
    pub(super) parents: Vec<String>,
    pub author: String,
    pub subject: String,
}

pub struct Commits<'a> {
    config: &'a UserConfig<'a>,
    repository: &'a Path,
    by_id: HashMap<String, Commit>,
}

pub(super) fn parse(text: &str) -> Commit {
    let (header, message) = text.split_once("\n\n").unwrap_or((text, ""));
    let mut lines = header.split('\n').peekable();
    // Git takes only these for parents: the lines that directly follow the tree.
    let mut parents = Vec::from_iter(
        lines.next().and_then(|first| first.strip_prefix("object ")).map(str::to_owned),
    );
    while let Some(parent) =
        lines.next_if(|line| line.starts_with("parent ") && text.starts_with("tree "))
    {
        parents.push(parent["parent ".len()..].to_owned());
    }
    let author =
        lines.find_map(|line| line.strip_prefix("author ").or(line.strip_prefix("tagger ")));
    let author = author.and_then(|it| it.split(" <").next()).unwrap_or_default().to_owned();
    Commit { parents, author, subject: message.lines().next().unwrap_or_default().to_owned() }
}

impl<'a> Commits<'a> {
    /// `id_length` tells which hash the repository uses.
    pub fn new(config: &'a UserConfig<'a>, repository: &'a Path, id_length: usize) -> Result<Self> {
        let commits = Self { config, repository, by_id: HashMap::new() };
        let format =
            if id_length == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        output_of(commits.git().args(["init", "--bare", "--quiet", "--template=", format]), b"")?;
        Ok(commits)
    }

    fn git(&self) -> Command {
        let mut git = self.config.command("git");
        git.env("GIT_DIR", self.repository)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        git
    }

    /// Reads a pack, and not a byte more. Returns the file that now holds it.
    pub fn add_pack(&mut self, source: File) -> Result<PathBuf> {
        let indexed = self
            .git()
            .args(["index-pack", "--stdin"])
            .stdin(source)
            .stderr(Stdio::piped())
            .output()
            .doing("run git")?;
        let said = String::from_utf8_lossy(&indexed.stdout);
        let name = said
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("pack\t"))
            .filter(|_| indexed.status.success());
        let name = name.ok_or_else(|| {
            Failure::new(format!(
                "the pushed objects cannot be read: {}",
                String::from_utf8_lossy(&indexed.stderr).trim()
            ))
        })?;
        self.read_commits()?;
        Ok(self.repository.join(format!("objects/pack/pack-{name}.pack")))
    }

    fn read_commits(&mut self) -> Result<()> {
        let listing = output_of(
            self.git().args([
                "cat-file",
                "--batch-all-objects",
                "--batch-check=%(objecttype) %(objectname) %(objectsize)",
            ]),
            b"",
        )?;
        let listing = String::from_utf8_lossy(&listing);
        let commits = listing.lines().filter_map(|line| {
            line.strip_prefix("commit ").or(line.strip_prefix("tag "))?.split_once(' ')
        });
        let total: u64 = commits.clone().flat_map(|(_, size)| size.parse::<u64>()).sum();
        if total > MAX_COMMITS_MIB << 20 {
            return Err(Failure::refusal(format!(
                "the push has more than {MAX_COMMITS_MIB} MiB of commits and tags, without their files"
            ))
            .hint("push an older commit first"));
        }
        let new = commits.map(|(id, _)| id).filter(|id| !self.by_id.contains_key(*id));
        let wanted = String::from_iter(new.flat_map(|id| [id, "\n"]));
        let contents =
            output_of(self.git().args(["cat-file", "--batch=%(objectsize)"]), wanted.as_bytes())?;
        let mut rest = &contents[..];
        for id in wanted.lines() {
            let mut next = || {
                let (size, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
                let content = after.get(1..=std::str::from_utf8(size).ok()?.parse().ok()?)?;
                rest = after.get(content.len() + 2..)?;
                Some(parse(&String::from_utf8_lossy(content)))
            };
            self.by_id.insert(
                id.to_owned(),
                next().ok_or("git's answer is cut short").doing("read the pushed commits")?,
            );
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// The known commits in the history of these, newest first.
    pub fn history<'c>(
        &'c self,
        tips: impl IntoIterator<Item = &'c str>,
    ) -> Vec<(&'c str, &'c Commit)> {
        let (mut waiting, mut seen, mut found) =
            (VecDeque::from_iter(tips), HashSet::new(), Vec::new());
        while let Some(id) = waiting.pop_front() {
            if let Some(commit) = self.by_id.get(id).filter(|_| seen.insert(id)) {
                waiting.extend(commit.parents.iter().map(String::as_str));
                found.push((id, commit));
            }
        }
        found
    }

    /// Where the known history of a commit ends: the first commits in it that are not known.
    pub fn bases_of<'c>(&'c self, tip: &'c str) -> Vec<&'c str> {
        let history = self.history([tip]);
        let parents = history.iter().flat_map(|(_, commit)| &commit.parents).map(String::as_str);
        let unknown = parents.chain([tip]).filter(|id| !self.by_id.contains_key(*id));
        Vec::from_iter(BTreeSet::from_iter(unknown))
    }

    /// Whether the known commits prove that the one comes before the other.
    pub fn leads_to(&self, old: &str, new: &str) -> bool {
        old == new
            || self
                .history([new])
                .iter()
                .any(|(_, commit)| commit.parents.iter().any(|parent| parent == old))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_git_takes_for_a_parent_is_one() {
        let commit = parse(
            "tree t\nparent a\nauthor Ann <a@a.test> 1 +0000\nparent b\n\nSubject\n\nparent c\n",
        );
        assert_eq!(
            (commit.parents, commit.author, commit.subject),
            (vec!["a".to_owned()], "Ann".into(), "Subject".into())
        );
    }
}
