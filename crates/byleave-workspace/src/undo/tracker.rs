//! Brings one workspace's checkpoint up to date. That costs as much as has changed.

use super::archive::Archive;
use super::batch::{Batch, FileUpdate};
use super::built::MARKERS;
use super::disk::{self, Present};
use super::ignores::Ignores;
use super::snapshot::{SeenFile, Snapshot};
use super::windows::Window;
use crate::tree::{ReaderId, Stale, Tree};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::checkpoint::{Change, Version};
use byleave_core::settings::PathLists;
use byleave_core::text::digest;
use byleave_core::{Failure, Result, Timestamp};
use byleave_host::os::file_events::Coverage;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::Metadata;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 300_000;
/// Left out even where nothing ignores them.
const NEVER: &[&str] = &[".git", "node_modules", "__pycache__"];
/// A scan keeps every file, and not only those that are about to be lost, so it keeps none that is larger.
const MAX_FILE: u64 = 32 << 20;
/// A file this fresh can change again without its times showing it.
const CLOCK_STEP_NANOS: i128 = 20_000_000;

pub struct Tracker {
    root: PathBuf,
    /// byleave's own state, in case it lies in the workspace.
    own: PathBuf,
    pub lists: PathLists,
    guard: SensitivePaths,
    reader: ReaderId,
    snapshot: Snapshot,
    ignores: Ignores,
}

/// The files that may have changed.
#[derive(Default)]
struct Suspects {
    before: HashMap<PathBuf, SeenFile>,
    now: BTreeMap<PathBuf, Metadata>,
    /// The rules that git had, if they have changed.
    earlier_ignores: Option<Ignores>,
}

/// The state of one update, while it goes through the suspects.
struct Comparison<'a> {
    batch: Batch<'a>,
    /// When the newest action began, if one is running.
    action_began: Option<Timestamp>,
    /// From before any suspect was looked at.
    started: Timestamp,
    is_over_quota: bool,
    /// The inodes and digests of the files that have gone.
    removed: HashSet<String>,
    earlier_ignores: Option<Ignores>,
}

impl Tracker {
    pub fn load(
        root: &Path,
        home: &Path,
        lists: &PathLists,
        tree: &mut Tree,
        archive: &Archive,
    ) -> Result<Self> {
        archive.loaded().insert(root.to_owned());
        let (mut snapshot, mut last) = (Snapshot::default(), PathBuf::new());
        loop {
            let page = archive.read(|records| records.files_after(root, &last))?;
            let Some((path, ..)) = page.last() else { break };
            last = path.to_path_buf();
            for (path, stamp, version) in page {
                // The first update looks at every file, and learns its size.
                snapshot.insert(&root.join(path), SeenFile { stamp, version, size: 0 });
            }
        }
        Ok(Self {
            root: root.to_owned(),
            own: archive.directory().to_owned(),
            lists: lists.clone(),
            guard: SensitivePaths::new(lists),
            reader: tree.add_reader(Coverage::NamesAndContents),
            snapshot,
            ignores: Ignores::new(root, home),
        })
    }

    /// Stores what is new, and gives each change to one of the windows. After a failure the tracker is ahead of what
    /// was stored, and has to be dropped.
    pub fn update(
        &mut self,
        tree: &mut Tree,
        archive: &Archive,
        windows: &[Window],
        quota: u64,
    ) -> Result<()> {
        let started = Timestamp::now();
        let Suspects { mut before, now, earlier_ignores } = self.find_suspects(tree)?;
        let size = self.snapshot.size() + now.values().map(kept_size).sum::<u64>();
        let is_over_quota = size > quota / 2;
        // Within an action, the files that were there before must still be restorable.
        if is_over_quota && windows.is_empty() {
            return Err(too_large(&self.root, size, quota));
        }
        let root = self.root.clone();
        let mut comparison = Comparison {
            batch: Batch::new(archive, &root, windows),
            action_began: windows.last().map(|window| window.turn.at),
            started,
            is_over_quota,
            removed: HashSet::new(),
            earlier_ignores,
        };
        // Removals come first, so that a file that was moved can be recognised.
        for (path, seen) in before.extract_if(|path, _| !now.contains_key(path)) {
            self.drop_file(&path, seen, &mut comparison)?;
        }
        for (path, metadata) in &now {
            self.compare_file(path, metadata, before.remove(path), &mut comparison)?;
        }
        comparison.batch.finish(quota)
    }

    fn find_suspects(&mut self, tree: &mut Tree) -> Result<Suspects> {
        let mut suspects = Suspects::default();
        // The root's rules come from files that are not watched.
        let earlier = self.ignores.clone();
        if self.ignores.reload(&self.root) {
            suspects.earlier_ignores = Some(earlier.clone());
            tree.restart(&self.reader);
        }
        while self.walk_changes(tree, &mut suspects)?.is_break() {
            suspects.earlier_ignores = Some(earlier.clone());
            suspects.now.clear();
            tree.restart(&self.reader);
        }
        Ok(suspects)
    }

    /// Breaks off if ignore rules have changed, since everything then has to be judged again.
    fn walk_changes(&mut self, tree: &mut Tree, found: &mut Suspects) -> Result<ControlFlow<()>> {
        let changes = tree.take_changes(&self.reader);
        for directory in &changes.forgotten {
            self.snapshot.take_tree(directory, &mut found.before);
        }
        let mut queue = Vec::from_iter(changes.stale);
        while let Some((directory, mut stale)) = queue.pop() {
            if stale.includes_any(&[".gitignore"])
                && self.ignores.reload(&directory)
                && tree.has_listed(&self.reader, &directory)
            {
                return Ok(ControlFlow::Break(()));
            }
            if stale.includes_any(MARKERS) {
                stale = Stale::All;
            }
            self.snapshot.take(&directory, &stale, &mut found.before);
            let new_directories = self.read_directory(tree, &directory, &stale, found);
            queue.extend(new_directories.into_iter().map(|path| (path, Stale::All)));
            if found.now.len() > MAX_FILES {
                let root = self.root.display();
                let cause =
                    format!("{root} has more than {MAX_FILES} files that git does not ignore");
                return Err(Failure::new(cause));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Adds the stale files that are not left out to the suspects. Returns the directories that are new.
    fn read_directory(
        &self,
        tree: &mut Tree,
        directory: &Path,
        stale: &Stale,
        suspects: &mut Suspects,
    ) -> Vec<PathBuf> {
        let entries = tree.read(&self.reader, directory, stale).unwrap_or_default();
        let has = |name: &&str| match stale {
            Stale::All => entries.iter().any(|entry| entry.path.ends_with(name)),
            Stale::Names(_) => directory.join(name).symlink_metadata().is_ok(),
        };
        if directory != self.root && MARKERS.iter().any(has) {
            return Vec::new();
        }
        let (ignores, mut new_directories) = (self.ignores.in_directory(directory), Vec::new());
        for entry in entries {
            // A known file's name has been judged. Its content is judged again if it has changed.
            let is_known = !entry.kind.is_dir() && suspects.before.contains_key(&entry.path);
            let is_left_out = ignores.cover(&entry.path, entry.kind.is_dir())
                || NEVER.iter().any(|name| entry.path.ends_with(name))
                || entry.path == self.own
                || (!is_known && self.guard.names_secret(&entry.path));
            if is_left_out {
                continue;
            }
            if entry.kind.is_dir() {
                if !tree.has_listed(&self.reader, &entry.path) {
                    new_directories.push(entry.path);
                }
            } else if let Ok(metadata) = entry.path.symlink_metadata() {
                suspects.now.insert(entry.path, metadata);
            }
        }
        new_directories
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.root).unwrap_or(path).to_owned()
    }

    /// Stops recording a file. One that is still there has only come to be left out, which is no change.
    fn drop_file(&self, path: &Path, seen: SeenFile, comparison: &mut Comparison) -> Result<()> {
        let mut change = None;
        if !Present::at(path).is_ok_and(|it| it.is_some_and(|file| !file.metadata.is_dir())) {
            let inode = seen.stamp.split(' ').next();
            let marks = inode.into_iter().chain(seen.version.digest());
            comparison.removed.extend(marks.map(str::to_owned));
            let (path, before) = (self.relative(path).into(), Some(seen.version));
            change = Some(Change { path, before, ..Change::default() });
        }
        let path = self.relative(path);
        comparison.batch.push(FileUpdate { path, seen: None, content: Vec::new(), change })
    }

    fn compare_file(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        mut before: Option<SeenFile>,
        comparison: &mut Comparison,
    ) -> Result<()> {
        let (mut stamp, size) = (disk::status(metadata), kept_size(metadata));
        if let Some(same) = before.take_if(|before| before.stamp == stamp) {
            self.snapshot.insert(path, SeenFile { size, ..same });
            return Ok(());
        }
        let read = if self.guard.names_secret(path) {
            None
        } else if comparison.is_over_quota && before.is_none() {
            Some((disk::stamped(metadata), Vec::new()))
        } else {
            read(path)
        };
        let Some((version, content)) = read else {
            return before.map_or(Ok(()), |before| self.drop_file(path, before, comparison));
        };
        if comparison.started.as_nanosecond() - changed_at(metadata) < CLOCK_STEP_NANOS {
            stamp = format!("{} fresh", metadata.ino());
        }
        let relative = self.relative(path);
        let before = before.map(|before| before.version);
        let change = comparison.change_to(path, &relative, metadata, before, &version);
        let seen = Some((stamp.clone(), version.clone()));
        self.snapshot.insert(path, SeenFile { stamp, version, size });
        comparison.batch.push(FileUpdate { path: relative, seen, content, change })
    }
}

impl Comparison<'_> {
    fn predates_action(&self, nanoseconds: i128) -> bool {
        self.action_began.is_some_and(|at| nanoseconds + CLOCK_STEP_NANOS < at.as_nanosecond())
    }

    /// What the running action has done to a file that exists now, if anything.
    fn change_to(
        &self,
        path: &Path,
        relative: &Path,
        file: &Metadata,
        before: Option<Version>,
        after: &Version,
    ) -> Option<Change> {
        if before.as_ref() == Some(after) {
            return None;
        }
        let born = file.created().ok().and_then(|born| Timestamp::try_from(born).ok());
        let is_older = born.is_some_and(|born| self.predates_action(born.as_nanosecond()));
        // A new file often gets the inode of one that has just been removed.
        let was_moved = (is_older && self.removed.contains(&file.ino().to_string()))
            || after.digest().is_some_and(|digest| self.removed.contains(digest));
        // A file from before the action is its work only if it was moved here. Any other has just stopped being left
        // out, and an undo must not delete it.
        let has_surfaced = before.is_none() && !was_moved;
        if has_surfaced && self.predates_action(changed_at(file)) {
            return None;
        }
        // `gzip` and `mv` give a new file the time of the one that they remove, which the scan may never have seen. And
        // a file that git ignored until now may have been there all along.
        let modified = i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec());
        let was_ignored = self.earlier_ignores.as_ref().is_some_and(|rules| rules.hide(path));
        let shared = has_surfaced && (is_older || was_ignored || self.predates_action(modified));
        let (path, after) = (relative.into(), Some(after.clone()));
        Some(Change { path, before, after, shared, ..Change::default() })
    }
}

/// What stands at the path, and a kept file's content. `None` if it is neither a file nor a link.
fn read(path: &Path) -> Option<(Version, Vec<u8>)> {
    let present = Present::at(path).ok()??;
    match (present.version()?, present.content(MAX_FILE)) {
        (version, Ok(content)) => Some((version.with_digest(&digest(&content)), content)),
        (version @ (Version::Stamped { .. } | Version::Link(_)), _) => Some((version, Vec::new())),
        _ => None,
    }
}

fn changed_at(file: &Metadata) -> i128 {
    i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())
}

fn kept_size(file: &Metadata) -> u64 {
    if file.len() <= MAX_FILE { file.len() } else { 0 }
}

fn too_large(root: &Path, size: u64, quota: u64) -> Failure {
    let holds = format!("{} holds {} MiB that git does not ignore", root.display(), size >> 20);
    Failure::new(format!("{holds}, and there is room for a checkpoint of {} MiB", quota >> 21))
        .hint("ignore large files, free some disk space, or raise `checkpoints_mib` under [limits]")
}
