//! What a scan asks git. Each answer is kept until a file that it depends on changes.

use super::known_secrets::KnownSecrets;
use byleave_assess::{git, tool_files};
use byleave_core::scan::GitVariables;
use byleave_core::text::OsText;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Git compares each path that it is given with each that it tracks. For more, listing them all is faster.
const MAX_NAMED_PATHS: usize = 200;

/// Changes whenever a file does.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// The files that an answer depends on.
struct Sources(Vec<(Stamp, PathBuf)>);

impl Sources {
    fn new<'p>(paths: impl IntoIterator<Item = &'p PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (stamp(path), path.clone())).collect())
    }

    fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(then, path)| stamp(path) == *then)
    }
}

struct Untracked {
    sources: Sources,
    asked: Vec<PathBuf>,
    answer: BTreeSet<PathBuf>,
}

pub struct GitCache {
    home: PathBuf,
    config: Option<(Sources, GitVariables, git::Config)>,
    /// By work tree.
    untracked: HashMap<PathBuf, Untracked>,
    /// Each configuration's text without its logins, if it has any.
    redacted: HashMap<PathBuf, (Stamp, Option<String>)>,
}

impl GitCache {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            config: None,
            untracked: HashMap::new(),
            redacted: HashMap::new(),
        }
    }

    pub fn config(&mut self, root: &Path, variables: &GitVariables) -> &git::Config {
        self.config.take_if(|(sources, then, config)| {
            config.is_guess || then != variables || !sources.are_unchanged()
        });
        let (.., config) = self.config.get_or_insert_with(|| {
            let config = git::Config::read(root, &self.home, variables);
            (Sources::new(&config.sources), variables.clone(), config)
        });
        config
    }

    /// Those of these configurations that hold a login, each with its text without that.
    pub fn redacted(&mut self, files: BTreeSet<PathBuf>) -> Vec<(OsText, String)> {
        self.redacted.retain(|file, (then, _)| files.contains(file) && stamp(file) == *then);
        let mut found = Vec::new();
        for file in files {
            let (_, shown) = self
                .redacted
                .entry(file.clone())
                .or_insert_with(|| (stamp(&file), tool_files::git_config_without_logins(&file)));
            found.extend(shown.clone().map(|shown| (file.into(), shown)));
        }
        found
    }

    /// The secrets to hide. Hiding a tracked file would show it as changed, and git prints it anyway.
    pub fn untracked(
        &mut self,
        work_tree: &Path,
        secrets: &[PathBuf],
        known: &KnownSecrets,
    ) -> BTreeSet<PathBuf> {
        if let Some(cached) = self.untracked.get(work_tree)
            && cached.asked == secrets
            && cached.sources.are_unchanged()
        {
            return cached.answer.clone();
        }
        let repository = Repository { work_tree, home: &self.home };
        let sources = Sources::new(secrets.iter().chain([&repository.index_file()]));
        let staged = repository.staged_blobs(secrets);
        let is_tracked = |secret: &PathBuf| match staged.range(secret.clone()..).next() {
            // A command can add any name to the index. So a secret that was once hidden counts as tracked only if
            // the index has its very content.
            Some((path, blob)) if known.was_hidden(secret) => {
                path == secret && repository.blob_of(secret) == *blob
            }
            Some((path, _)) => path.starts_with(secret),
            None => false,
        };
        let answer: BTreeSet<PathBuf> =
            secrets.iter().filter(|secret| !is_tracked(secret)).cloned().collect();
        let cached = Untracked { sources, asked: secrets.to_vec(), answer: answer.clone() };
        self.untracked.insert(work_tree.to_owned(), cached);
        answer
    }
}

struct Repository<'a> {
    work_tree: &'a Path,
    home: &'a Path,
}

impl Repository<'_> {
    fn git(&self, arguments: &[&str], paths: &[PathBuf]) -> Option<Vec<u8>> {
        let paths = paths.iter().map(|path| path.as_os_str());
        git::output(self.work_tree, self.home, arguments.iter().map(OsStr::new).chain(paths))
    }

    /// Where there is no repository, the file whose appearance would make one.
    fn index_file(&self) -> PathBuf {
        let dot_git = self.work_tree.join(".git");
        if dot_git.is_dir() {
            return dot_git.join("index");
        }
        match self.git(&["rev-parse", "--git-path", "index"], &[]) {
            Some(path) => self.work_tree.join(OsStr::from_bytes(path.trim_ascii_end())),
            None => dot_git,
        }
    }

    /// The hashes in the index, for at least the files at or below these paths.
    fn staged_blobs(&self, paths: &[PathBuf]) -> BTreeMap<PathBuf, Vec<u8>> {
        let named = if paths.len() <= MAX_NAMED_PATHS { paths } else { &[] };
        let listing = self.git(&["ls-files", "--stage", "-z", "--"], named).unwrap_or_default();
        // Each entry is "MODE HASH STAGE", a tab, and the path.
        let parse = |entry: &[u8]| {
            let mut halves = entry.splitn(2, |byte| *byte == b'\t');
            let blob = halves.next()?.split(|byte| *byte == b' ').nth(1)?;
            Some((self.work_tree.join(OsStr::from_bytes(halves.next()?)), blob.to_vec()))
        };
        listing.split(|byte| *byte == 0).filter_map(parse).collect()
    }

    fn blob_of(&self, file: &Path) -> Vec<u8> {
        let hash = self.git(&["hash-object", "--no-filters", "--"], &[file.to_owned()]);
        hash.unwrap_or_default().trim_ascii().to_vec()
    }
}
