//! Finds what a sandbox has to hide or protect in a tree, and keeps that current without walking the tree again.

mod denied;
mod known_secrets;
mod tree;

pub use known_secrets::KnownSecrets;

use byleave_assess::git;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::scan::WorkspaceScan;
use byleave_core::settings::PathLists;
use byleave_core::text::OsText;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tree::{Kind, Tree};

const MAX_ENTRIES: usize = 10_000_000;
/// In a directory that is looked at for one command, what lies beyond this many entries is hidden instead.
const MAX_ENTRIES_ONCE: usize = 200_000;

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

pub struct Scanner {
    root: PathBuf,
    home: PathBuf,
    guard: SensitivePaths,
    tree: Tree,
    config: Option<Cached<git::Config>>,
    /// For each work tree: the secrets that were asked about, and those of them to hide.
    untracked: HashMap<PathBuf, Cached<(Paths, Paths)>>,
}

impl Scanner {
    /// One that is asked again and again.
    pub fn watching(root: &Path, home: &Path, guarded: &PathLists) -> Self {
        Self { tree: Tree::new(root, true, MAX_ENTRIES), ..Self::once(root, home, guarded) }
    }

    pub fn once(root: &Path, home: &Path, guarded: &PathLists) -> Self {
        let tree = Tree::new(root, false, MAX_ENTRIES_ONCE);
        Self {
            root: root.to_owned(),
            home: home.to_owned(),
            guard: SensitivePaths::new(guarded),
            tree,
            config: None,
            untracked: HashMap::new(),
        }
    }

    pub fn scan(&mut self, memory: &mut KnownSecrets) -> Result<WorkspaceScan> {
        if !self.tree.update(&self.guard, memory) {
            return Err(Failure::new(format!(
                "{} has more than {MAX_ENTRIES} files",
                self.root.display()
            ))
            .hint("choose a smaller directory with --workspace"));
        }
        let mut scan = WorkspaceScan::default();
        let mut secrets: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
        let (mut host_sockets, mut linked) = (None, Vec::new());
        let mut denied = BTreeSet::new();
        for (path, kind) in self.tree.found() {
            match kind {
                Kind::Unlisted => scan.hidden.push(path.clone().into()),
                Kind::Socket => {
                    let bound = host_sockets
                        .get_or_insert_with(|| std::fs::read("/proc/net/unix").unwrap_or_default());
                    let name = path.file_name().unwrap_or_default().as_bytes();
                    scan.hidden.extend(
                        bound
                            .split(|byte| *byte == b'\n')
                            .any(|line| line.ends_with(name))
                            .then(|| path.clone().into()),
                    );
                }
                Kind::GitDirectory => scan.git_directories.push(path.clone().into()),
                Kind::Protected if byleave_host::placeholder::Placeholder::stands_at(path) => {}
                Kind::Protected => {
                    scan.protected.extend([path.clone().into(), resolve(path).into()])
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
                    scan.denied.push(file.into());
                } else if is_hidden {
                    scan.hidden.push(file.into());
                } else if self.guard.lists_secret(&file) || self.guard.is_denied(&file, false) {
                    scan.exposed.push(file.into());
                }
            }
        }
        self.add_git_config(&mut scan);
        scan.protected.dedup();
        Ok(scan)
    }

    /// Returns the files to hide. A denied directory with a tracked file in it is replaced by its entries.
    fn split_around_tracked(
        &mut self,
        tree: &Path,
        files: &mut Vec<PathBuf>,
        denied: &mut BTreeSet<PathBuf>,
        memory: &KnownSecrets,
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
    fn untracked(
        &mut self,
        tree: PathBuf,
        secrets: Vec<PathBuf>,
        memory: &KnownSecrets,
    ) -> Vec<PathBuf> {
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

    fn add_git_config(&mut self, scan: &mut WorkspaceScan) {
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
        scan.protected.extend(
            config
                .sources
                .iter()
                .chain(&config.hooks)
                .chain(&husky)
                .filter(in_root)
                .map(|path| path.clone().into()),
        );
        scan.hooks = config.hooks.iter().cloned().map(OsText::from).collect();
        scan.git_config = config.carried.clone();
        scan.git_ignore =
            byleave_host::file::read_text(&config.ignore_file, 1 << 20).unwrap_or_default();
    }
}

/// `.env` is often a link to the project's example.
fn is_template(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        ["example", "sample", "template"].iter().any(|name| extension == *name)
    })
}
