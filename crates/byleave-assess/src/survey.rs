//! Finds what a sandbox has to hide or protect in a tree, and keeps that current without walking the tree again.

mod denied;
mod memory;
mod tree;

pub use memory::Memory;

use crate::git;
use crate::guard::Guard;
use crate::place::resolve;
use byleave_core::settings::Guarded;
use byleave_core::text::OsText;
use byleave_core::{Failure, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tree::{Kind, Tree};

const MAX_ENTRIES: usize = 10_000_000;
/// In a directory that is looked at for one command, what lies beyond this many entries is hidden instead.
const MAX_ENTRIES_ONCE: usize = 200_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// Untracked secrets, the host's sockets, and directories that cannot be listed.
    pub hidden: Vec<OsText>,
    /// Untracked files that a deny rule keeps from being read.
    pub denied: Vec<OsText>,
    /// What the user has listed as secret or denied, but git tracks. Hiding it would show it as changed.
    pub exposed: Vec<OsText>,
    /// These need not exist.
    pub protected: Vec<OsText>,
    /// `core.hooksPath`, which is among the protected. Where git fails, each value that it may have.
    pub hooks: Vec<OsText>,
    pub git_directories: Vec<OsText>,
    pub git_config: String,
    pub git_ignore: String,
}

type Paths = Vec<PathBuf>;

/// Changes whenever a file does.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// The answer to a question put to git, and the files that it depends on.
struct Cached<T>(Vec<(PathBuf, Stamp)>, T);

impl<T> Cached<T> {
    fn holds(&self) -> bool {
        self.0.iter().all(|(path, then)| stamp(path) == *then)
    }
}

fn stamps(paths: impl IntoIterator<Item = PathBuf>) -> Vec<(PathBuf, Stamp)> {
    paths.into_iter().map(|path| (stamp(&path), path)).map(|(stamp, path)| (path, stamp)).collect()
}

pub struct Surveyor {
    root: PathBuf,
    home: PathBuf,
    guard: Guard,
    tree: Tree,
    config: Option<Cached<git::Config>>,
    /// For each work tree: the secrets that were asked about, and those of them to hide.
    untracked: HashMap<PathBuf, Cached<(Paths, Paths)>>,
}

impl Surveyor {
    /// One that is asked again and again.
    pub fn watching(root: &Path, home: &Path, guarded: &Guarded) -> Self {
        Self { tree: Tree::new(root, true, MAX_ENTRIES), ..Self::once(root, home, guarded) }
    }

    pub fn once(root: &Path, home: &Path, guarded: &Guarded) -> Self {
        let tree = Tree::new(root, false, MAX_ENTRIES_ONCE);
        Self {
            root: root.to_owned(),
            home: home.to_owned(),
            guard: Guard::new(guarded),
            tree,
            config: None,
            untracked: HashMap::new(),
        }
    }

    pub fn survey(&mut self, memory: &mut Memory) -> Result<Survey> {
        if !self.tree.update(&self.guard, memory) {
            return Err(Failure::new(format!(
                "{} has more than {MAX_ENTRIES} files",
                self.root.display()
            ))
            .hint("choose a smaller directory with --workspace"));
        }
        let mut survey = Survey::default();
        let mut secrets: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        let (mut host_sockets, mut linked) = (None, Vec::new());
        let mut denied = BTreeSet::new();
        for (path, kind) in self.tree.found() {
            match kind {
                Kind::Unlisted => survey.hidden.push(path.clone().into()),
                Kind::Socket => {
                    let bound = host_sockets
                        .get_or_insert_with(|| std::fs::read("/proc/net/unix").unwrap_or_default());
                    let name = path.file_name().unwrap_or_default().as_bytes();
                    survey.hidden.extend(
                        bound
                            .split(|byte| *byte == b'\n')
                            .any(|line| line.ends_with(name))
                            .then(|| path.clone().into()),
                    );
                }
                Kind::GitDirectory => survey.git_directories.push(path.clone().into()),
                Kind::Protected if crate::view::Placeholder::stands_at(path) => {}
                Kind::Protected => {
                    survey.protected.extend([path.clone().into(), resolve(path).into()])
                }
                Kind::Secret if self.guard.names_secret(path) || memory.knows(path) => {
                    let real = resolve(path);
                    if real == *path || self.guard.may_be_secret(&real) || !is_template(&real) {
                        linked.extend((real != *path).then(|| real.clone()));
                        secrets.entry(self.work_tree_of(&real)).or_default().push(real);
                    }
                }
                Kind::Secret => {}
                Kind::Denied => denied.extend(denied::files_at(path)),
            }
        }
        for secret in secrets.values().flatten() {
            denied.remove(secret);
        }
        for file in &denied {
            secrets.entry(self.work_tree_of(file)).or_default().push(file.clone());
        }
        for (tree, mut files) in secrets {
            let hidden = self.split_around_tracked(&tree, &mut files, &mut denied, memory);
            for file in files {
                let (is_hidden, is_denied) = (hidden.contains(&file), denied.contains(&file));
                if is_denied {
                    memory.set_place_hidden(&file, is_hidden)?;
                } else if !linked.contains(&file) {
                    // What a link leads to is a secret only for as long as the link is there.
                    memory.set_hidden(&file, is_hidden)?;
                }
                if is_hidden && is_denied {
                    survey.denied.push(file.into());
                } else if is_hidden {
                    survey.hidden.push(file.into());
                } else if self.guard.lists_secret(&file) || self.guard.is_denied(&file, false) {
                    survey.exposed.push(file.into());
                }
            }
        }
        self.add_git_config(&mut survey);
        survey.protected.dedup();
        Ok(survey)
    }

    /// Returns the files to hide. A denied directory with a tracked file in it is replaced by its entries.
    fn split_around_tracked(
        &mut self,
        tree: &Path,
        files: &mut Vec<PathBuf>,
        denied: &mut BTreeSet<PathBuf>,
        memory: &Memory,
    ) -> BTreeSet<PathBuf> {
        let mut room = denied::MAX_BESIDE_TRACKED;
        loop {
            let hidden =
                BTreeSet::from_iter(self.untracked(tree.to_owned(), files.clone(), memory));
            let mut added = Vec::new();
            files.retain(|file| {
                let is_exposed = denied.contains(file) && !hidden.contains(file);
                let entries = is_exposed.then(|| denied::entries_of(file, room)).flatten();
                room -= entries.as_ref().map_or(0, Vec::len);
                entries.map(|entries| added.extend(entries)).is_none()
            });
            if added.is_empty() {
                return hidden;
            }
            denied.extend(added.iter().cloned());
            files.append(&mut added);
        }
    }

    fn work_tree_of(&self, file: &Path) -> PathBuf {
        let tree = file.ancestors().skip(1).find(|above| above.join(".git").exists());
        tree.unwrap_or(&self.root).to_owned()
    }

    /// Hiding a tracked file would show it as changed, and git prints it anyway. But a command can add any name to
    /// the index, so a secret that was once hidden counts as tracked only if the index has its very content.
    fn untracked(&mut self, tree: PathBuf, secrets: Vec<PathBuf>, memory: &Memory) -> Vec<PathBuf> {
        if let Some(Cached(_, (_, hidden))) =
            self.untracked.get(&tree).filter(|cached| cached.1.0 == secrets && cached.holds())
        {
            return hidden.clone();
        }
        let git = |arguments: &[&str], paths: &[PathBuf]| {
            git::output(
                &tree,
                &self.home,
                arguments.iter().map(OsStr::new).chain(paths.iter().map(|path| path.as_os_str())),
            )
            .unwrap_or_default()
        };
        let index = match tree.join(".git") {
            directory if directory.is_dir() => directory.join("index"),
            _ => tree.join(OsStr::from_bytes(
                git(&["rev-parse", "--git-path", "index"], &[]).trim_ascii_end(),
            )),
        };
        let depends_on = stamps(secrets.iter().cloned().chain([index]));
        let listing: Vec<u8> = secrets
            .chunks(200)
            .flat_map(|chunk| git(&["ls-files", "--stage", "-z", "--"], chunk))
            .collect();
        let staged = listing.split(|byte| *byte == 0).filter_map(|entry| {
            let (details, name) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
            Some((
                tree.join(OsStr::from_bytes(&name[1..])),
                details.split(|byte| *byte == b' ').nth(1)?,
            ))
        });
        let staged: BTreeMap<PathBuf, &[u8]> = staged.collect();
        let is_tracked = |secret: &PathBuf| match staged.range(secret.clone()..).next() {
            Some((path, blob)) if path == secret && memory.was_hidden(secret) => {
                git(&["hash-object", "--no-filters", "--"], std::slice::from_ref(secret))
                    .trim_ascii()
                    == *blob
            }
            Some((path, _)) => path.starts_with(secret) && !memory.was_hidden(secret),
            None => false,
        };
        let hidden: Vec<PathBuf> =
            secrets.iter().filter(|secret| !is_tracked(secret)).cloned().collect();
        self.untracked.insert(tree, Cached(depends_on, (secrets, hidden.clone())));
        hidden
    }

    fn add_git_config(&mut self, survey: &mut Survey) {
        let config = match &mut self.config {
            Some(cached) if cached.holds() && !cached.1.is_guess => &cached.1,
            stale => {
                let config = git::Config::read(&self.root, &self.home);
                &stale.insert(Cached(stamps(config.sources.clone()), config)).1
            }
        };
        let in_root = |path: &&PathBuf| {
            path.starts_with(&self.root)
                && **path != self.root
                && !path.starts_with(self.root.join(".git"))
        };
        // Husky's generated hooks in `.husky/_` run the scripts one level up.
        let husky = config
            .hooks
            .iter()
            .filter(|hooks| hooks.ends_with("_"))
            .filter_map(|hooks| Some(hooks.parent()?.to_owned()))
            .collect::<Vec<_>>();
        survey.protected.extend(
            config
                .sources
                .iter()
                .chain(&config.hooks)
                .chain(&husky)
                .filter(in_root)
                .map(|path| path.clone().into()),
        );
        survey.hooks = config.hooks.iter().cloned().map(OsText::from).collect();
        survey.git_config = config.carried.clone();
        survey.git_ignore = crate::pin::read_text(&config.ignore_file, 1 << 20).unwrap_or_default();
    }
}

impl Survey {
    /// For the user, if a file that they want hidden is not.
    pub fn warning(&self) -> Option<String> {
        let (first, others) = self.exposed.split_first()?;
        let others = match others.len() {
            0 => String::new(),
            count => format!(" and {count} more like it"),
        };
        Some(format!(
            "git tracks {first}{others}, so a command that does not name it can read it in spite of your policy; `git rm --cached` lets byleave hide it"
        ))
    }
}

/// `.env` is often a link to the project's example.
fn is_template(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        ["example", "sample", "template"].iter().any(|name| extension == *name)
    })
}
