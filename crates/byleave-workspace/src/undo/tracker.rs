//! One workspace as it was last seen. An update costs as much as has changed.

use super::disk;
use crate::watch::{Interest, Watch, remove_tree};
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::checkpoint::{Change, Version};
use byleave_core::settings::PathLists;
use byleave_core::{Failure, Result, Timestamp};
use byleave_store::checkpoints::Records;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 300_000;
/// Left out even where nothing ignores them.
const NEVER: &[&str] = &[".git", "node_modules", "__pycache__"];
/// A directory that holds one of these is a cache or an environment.
const DISPOSABLE: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
/// A file this fresh can change again without its times showing it.
const CLOCK_STEP_NANOS: i128 = 20_000_000;

/// By name: a stamp, and the version that it stands for.
type Listing = HashMap<OsString, (String, Version)>;

pub struct Tracker {
    root: PathBuf,
    /// byleave's own state, in case it lies in the workspace.
    own: PathBuf,
    pub guarded: PathLists,
    pub quota: u64,
    guard: SensitivePaths,
    watch: Watch,
    seen: BTreeMap<PathBuf, Listing>,
    excludes: [PathBuf; 2],
    /// By directory: the text of its ignore files, and their rules.
    ignores: BTreeMap<PathBuf, (String, Gitignore)>,
}

/// What a look at the changed directories found.
#[derive(Default)]
struct Look {
    /// What was there, for the directories that were looked at again.
    before: BTreeMap<PathBuf, Listing>,
    files: Vec<(PathBuf, std::fs::Metadata)>,
}

fn changed_at(file: &std::fs::Metadata) -> i128 {
    i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())
}

impl Tracker {
    pub fn load(
        root: &Path,
        home: &Path,
        own: PathBuf,
        guarded: &PathLists,
        records: &Records<'_>,
    ) -> Result<Self> {
        let mut seen: BTreeMap<PathBuf, Listing> = BTreeMap::new();
        for (path, stamp, version) in records.files(root)? {
            let path = root.join(path);
            seen.entry(path.parent().unwrap_or(root).to_owned())
                .or_default()
                .insert(path.file_name().unwrap_or_default().to_owned(), (stamp, version));
        }
        let excludes = [home.join(".config/git/ignore"), root.join(".git/info/exclude")];
        Ok(Self {
            root: root.to_owned(),
            own,
            guarded: guarded.clone(),
            quota: 0,
            guard: SensitivePaths::new(guarded),
            watch: Watch::new(root, Interest::Contents),
            seen,
            excludes,
            ignores: BTreeMap::new(),
        })
    }

    /// Says whether the directory's rules have changed.
    fn read_ignores(&mut self, directory: &Path, has_file: bool) -> bool {
        let own = directory.join(".gitignore");
        let files =
            self.excludes.iter().filter(|_| directory == self.root).chain(has_file.then_some(&own));
        let text: String = files
            .filter_map(|file| byleave_host::file::read_text(file, 1 << 20).ok())
            .map(|text| format!("{}\n", text.trim_start_matches('\u{feff}')))
            .collect();
        if self.ignores.get(directory).map_or("", |(known, _)| known) == text {
            return false;
        }
        let mut builder = GitignoreBuilder::new(directory);
        // Git passes over a pattern that it cannot read, too.
        text.lines().for_each(|line| _ = builder.add_line(None, line));
        self.ignores.insert(
            directory.to_owned(),
            (text, builder.build().unwrap_or_else(|_| Gitignore::empty())),
        );
        true
    }

    fn look(&mut self, look: &mut Look) -> Result<()> {
        let stale = self.watch.take_stale();
        let mut queue = stale.changed;
        for directory in stale.forgotten {
            look.before.extend(remove_tree(&mut self.seen, &directory));
        }
        while let Some(directory) = queue.pop() {
            let was_known = self.watch.knows(&directory);
            look.before.extend(self.seen.remove_entry(&directory));
            let entries = self.watch.list(&directory).unwrap_or_default();
            let has = |name: &str| entries.iter().any(|entry| entry.file_name() == name);
            if self.read_ignores(&directory, has(".gitignore")) && was_known {
                look.files.clear();
                self.watch.forget_all();
                return self.look(look);
            }
            if directory != self.root && DISPOSABLE.iter().any(|name| has(name)) {
                continue;
            }
            let rules: Vec<&Gitignore> = directory
                .ancestors()
                .filter_map(|above| Some(&self.ignores.get(above)?.1))
                .collect();
            for entry in entries {
                let (path, is_directory) = (
                    directory.join(entry.file_name()),
                    entry.file_type().is_ok_and(|kind| kind.is_dir()),
                );
                let is_ignored = rules
                    .iter()
                    .map(|rules| rules.matched(&path, is_directory))
                    .find(|found| !found.is_none())
                    .is_some_and(|found| found.is_ignore());
                let is_known = !is_directory
                    && look
                        .before
                        .get(&directory)
                        .and_then(|listing| listing.get(&entry.file_name()))
                        .is_some();
                // A known file's name has been judged. Its content is, again, if it has changed.
                if is_ignored
                    || NEVER.iter().any(|name| entry.file_name() == *name)
                    || path == self.own
                    || (!is_known && self.guard.names_secret(&path))
                {
                    continue;
                }
                if !is_directory {
                    look.files.extend(entry.metadata().ok().map(|metadata| (path, metadata)));
                } else if !self.watch.knows(&path) {
                    queue.push(path);
                }
            }
            if look.files.len() > MAX_FILES {
                return Err(Failure::new(format!(
                    "{} has more than {MAX_FILES} files that git does not ignore",
                    self.root.display()
                )));
            }
        }
        Ok(())
    }

    /// Stores what is new, and returns what differs from last time. `since` is when the present action began.
    pub fn update(
        &mut self,
        records: &Records<'_>,
        since: Option<Timestamp>,
    ) -> Result<Vec<Change>> {
        let mut look = Look::default();
        self.look(&mut look)?;
        let size: u64 = look
            .files
            .iter()
            .map(|(_, file)| file.len())
            .filter(|length| *length <= disk::MAX_FILE)
            .sum();
        // Within an action, the files that were there before must still be restorable.
        let is_too_large = size > self.quota / 2;
        if is_too_large && since.is_none() {
            let cause = format!(
                "{} holds {} MiB that git does not ignore, and half of the checkpoints' quota is {} MiB",
                self.root.display(),
                size >> 20,
                self.quota >> 21
            );
            return Err(Failure::new(cause)
                .hint("ignore large files, or raise `checkpoints_mib` under [limits]"));
        }
        let (mut changes, now) = (Vec::new(), Timestamp::now().as_nanosecond());
        let (mut older, mut removed) = (Vec::new(), HashSet::new());
        let relative = |path: &Path| path.strip_prefix(&self.root).unwrap_or(path).to_owned();
        for (path, metadata) in look.files {
            let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let stamp = disk::stamp(&metadata);
            let listing = look.before.get_mut(directory);
            let is_same = listing
                .as_ref()
                .and_then(|listing| listing.get(name))
                .is_some_and(|(known, _)| *known == stamp);
            let is_new = listing.as_ref().is_none_or(|listing| !listing.contains_key(name));
            let fresh = match () {
                () if is_same || self.guard.names_secret(&path) => None,
                () if is_too_large && is_new => Some((Version::Unkept(stamp.clone()), Vec::new())),
                () => disk::read(&path),
            };
            let before = listing
                .filter(|_| is_same || fresh.is_some())
                .and_then(|listing| listing.remove(name));
            let entry = match (before, fresh) {
                (Some(same), None) => same,
                (None, None) => continue,
                (before, Some((version, content))) => {
                    version
                        .digest()
                        .map_or(Ok(()), |digest| records.put_object(digest, &content))?;
                    let entry = (
                        if now - changed_at(&metadata) < CLOCK_STEP_NANOS {
                            String::new()
                        } else {
                            stamp
                        },
                        version,
                    );
                    records.put_file(&self.root, &relative(&path), Some(&entry))?;
                    let before = before.map(|(_, version)| version);
                    let predates = |at: i128| {
                        before.is_none()
                            && since
                                .is_some_and(|since| at + CLOCK_STEP_NANOS < since.as_nanosecond())
                    };
                    let is_older = metadata
                        .created()
                        .ok()
                        .and_then(|born| Timestamp::try_from(born).ok())
                        .is_some_and(|born| predates(born.as_nanosecond()));
                    let is_untouched = predates(changed_at(&metadata));
                    let change = Change {
                        path: relative(&path).into(),
                        before,
                        after: Some(entry.1.clone()),
                        shared: false,
                    };
                    if is_older || is_untouched {
                        older.push((change, metadata.ino().to_string(), is_untouched));
                    } else if change.before != change.after {
                        changes.push(change);
                    }
                    entry
                }
            };
            self.seen.entry(directory.to_owned()).or_default().insert(name.to_owned(), entry);
        }
        for (directory, listing) in look.before {
            for (name, (stamp, version)) in listing {
                let path = directory.join(name);
                records.put_file(&self.root, &relative(&path), None)?;
                // One that is still there has only come to be left out.
                if !path.symlink_metadata().is_ok_and(|file| !file.is_dir()) {
                    removed.extend(
                        stamp
                            .split(' ')
                            .next()
                            .into_iter()
                            .chain(version.digest())
                            .map(str::to_owned),
                    );
                    changes.push(Change {
                        path: relative(&path).into(),
                        before: Some(version),
                        after: None,
                        shared: false,
                    });
                }
            }
        }
        // A file from before the action is its work only if it was moved here. Any other has just stopped being left
        // out, and an undo must not delete it.
        for (change, inode, is_untouched) in older {
            let was_moved = removed.contains(&inode)
                || change
                    .after
                    .as_ref()
                    .and_then(Version::digest)
                    .is_some_and(|digest| removed.contains(digest));
            changes.extend(
                (was_moved || !is_untouched).then_some(Change { shared: !was_moved, ..change }),
            );
        }
        Ok(changes)
    }
}
