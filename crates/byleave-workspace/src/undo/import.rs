//! Moves finished journals into the database.

use super::archive::Archive;
use super::journal_file::{self, Reader, Record};
use super::{disk, git};
use byleave_core::checkpoint::{Change, Turn, Version};
use byleave_core::text::{OsText, digest};
use byleave_core::{Context, Result};
use byleave_store::Durability;
use byleave_store::checkpoints::Records;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, SystemTime};

/// A journal is touched more often than this for as long as its action is writing.
const AFTER_LAST_SIGN_OF_LIFE: Duration = Duration::from_secs(5);

/// A journal that cannot be stored stays, for the next attempt.
pub fn all(archive: &Archive) -> Result<()> {
    let _alone = archive.importing.lock().unwrap_or_else(PoisonError::into_inner);
    for path in journal_file::all(archive.directory()) {
        let Some(mut journal) = Reader::open(&path) else { continue };
        if let Some((Record::Began { workspace, turn, quota }, _)) = journal.next() {
            let changed = archive
                .change(Durability::Lazy, |records| store(records, journal, &workspace, &turn))?;
            archive.windows().leave_to_others(&workspace, changed);
            std::fs::remove_file(&path).doing("remove a journal")?;
            archive.keep_within(quota, &workspace)?;
        } else {
            std::fs::remove_file(&path).doing("remove a journal")?;
        }
    }
    Ok(())
}

/// Whoever needs the changes imports them again, and learns of a failure then.
pub fn in_background(archive: &Arc<Archive>) {
    if !journal_file::all(archive.directory()).is_empty() {
        let archive = Arc::clone(archive);
        let _ = std::thread::Builder::new().spawn(move || all(&archive));
    }
}

/// Returns the paths that have changed.
fn store(
    records: &Records<'_>,
    journal: Reader,
    workspace: &Path,
    turn: &Turn,
) -> Result<Vec<PathBuf>> {
    let last_written = journal.last_written;
    let mut changes: BTreeMap<OsText, (Change, bool)> = BTreeMap::new();
    // A file that is rewritten within one tick of the clock keeps its stamp, so each has a first and a last content.
    let mut digests: HashMap<String, [String; 2]> = HashMap::new();
    for (record, content) in journal {
        match record {
            Record::Before { path, version, is_secret } => {
                let change =
                    Change { before: version, is_secret, was_seen: true, ..Change::default() };
                changes.insert(path, (change, false));
            }
            Record::After { path, version, shared } => {
                if let Some((change, is_settled)) = changes.get_mut(&path) {
                    (change.after, change.shared, *is_settled) = (version, shared, true);
                }
            }
            Record::Content { stamp, .. } => {
                let digest = digest(&content);
                records.put_stamped_object(&stamp, &digest, &content)?;
                let [_, last] = digests.entry(stamp).or_insert([digest.clone(), String::new()]);
                *last = digest;
            }
            Record::Began { .. } => {}
        }
    }

    let mut changed = Vec::new();
    for (path, (mut change, is_settled)) in changes {
        if !is_settled {
            guess_after(&path, &mut change, last_written);
        }
        for (index, version) in [&mut change.before, &mut change.after].into_iter().enumerate() {
            if let Some(version) = version
                && let Some(digests) = version.stamp().and_then(|stamp| digests.get(stamp))
            {
                *version = version.with_digest(&digests[index]);
            }
        }
        change.path = path.strip_prefix(workspace).unwrap_or(&path).into();
        if git::is_index(&change.path) {
            pass_over_refreshes(records, turn, &mut change)?;
        }
        if change.before != change.after {
            changed.push(change.path.to_path_buf());
            records.add_change(&turn.id, change)?;
        }
    }
    if !changed.is_empty() {
        records.put_turn(workspace, turn)?;
    }
    Ok(changed)
}

/// For a path that the action was still writing when it was killed.
fn guess_after(path: &Path, change: &mut Change, last_written: SystemTime) {
    change.after = disk::version_at(path).unwrap_or_else(|_| change.before.clone());
    let modified = path.symlink_metadata().and_then(|it| it.modified());
    change.shared = modified.is_ok_and(|at| at > last_written + AFTER_LAST_SIGN_OF_LIFE);
}

/// Git rewrites its index to note the times of files, even for `git status`. That is nobody's change.
fn pass_over_refreshes(records: &Records<'_>, turn: &Turn, change: &mut Change) -> Result<()> {
    let staged = |version: &Option<Version>| {
        git::staged_in(records.object(version.as_ref()?.digest()?).ok()?)
    };
    let Some(before) = staged(&change.before) else { return Ok(()) };
    if staged(&change.after).as_ref() == Some(&before) {
        change.after = change.before.clone();
    } else if let Some(earlier) = records.change_of(&turn.id, &change.path)?
        && staged(&earlier.after) == Some(before)
    {
        change.before = earlier.after;
    }
    Ok(())
}
