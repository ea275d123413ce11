//! Shows a turn's changes, and takes them back.

use super::archive::Archive;
use super::disk;
use byleave_core::checkpoint::{Change, ChangeKind, FileReport, Turn, TurnReport, Version};
use byleave_core::text::digest;
use byleave_core::{Failure, Result, Timestamp};
use byleave_store::Durability;
use std::path::Path;

/// Beyond this much, a report only names the files.
const MAX_DIFFS: usize = 32 << 20;

/// The one that changed something last comes first.
pub fn turns(archive: &Archive, workspace: &Path) -> Result<Vec<Turn>> {
    archive.read(|records| records.turns(workspace))
}

fn changes(archive: &Archive, turn: &Turn) -> Result<Vec<Change>> {
    archive.read(|records| records.changes(&turn.id))
}

/// By default, the last turn that changed the workspace.
pub fn find_turn(archive: &Archive, workspace: &Path, wanted: Option<&str>) -> Result<Turn> {
    let (turns, shown) = (turns(archive, workspace)?, workspace.display());
    if let Some(wanted) = wanted {
        let found = turns.into_iter().find(|turn| turn.id == wanted || turn.name == wanted);
        return found.ok_or_else(|| {
            Failure::new(format!("no turn {wanted} has changed {shown}"))
                .hint("`byleave diff --list` shows those that have")
        });
    }
    let has_own_work = |turn: &&Turn| {
        changes(archive, turn).is_ok_and(|changes| changes.iter().any(|change| !change.shared))
    };
    let found = turns.iter().find(has_own_work).or(turns.first());
    found.cloned().ok_or_else(|| Failure::new(format!("no turn has changed {shown}")))
}

pub fn describe_turn(
    archive: &Archive,
    workspace: &Path,
    turn: Turn,
    with_diffs: bool,
) -> Result<TurnReport> {
    let (mut files, mut size) = (Vec::new(), 0);
    for change in changes(archive, &turn)? {
        let mut file = describe(workspace, &change);
        if with_diffs && size < MAX_DIFFS {
            size += file.diff.insert(diff(archive, &change)?).len();
        }
        files.push(file);
    }
    Ok(TurnReport { turn, files })
}

/// Returns what it did. That is recorded as a turn of its own first, so that it can be undone however far it gets.
pub fn undo(archive: &Archive, workspace: &Path, turn: &Turn) -> Result<TurnReport> {
    let at = Timestamp::now();
    let id = digest(format!("{} {at}", turn.id))[..8].to_owned();
    let summary = format!("undo {}", turn.id);
    let undoing = Turn { name: id.clone(), id, session: String::new(), summary, at };

    let (mut files, mut planned) = (Vec::new(), Vec::new());
    for change in changes(archive, turn)? {
        let file = describe(workspace, &change);
        match file.left_alone {
            Some(_) => files.push(file),
            None => planned.push((change, file)),
        }
    }
    // Removals first, in case a file is to take the place of a directory.
    planned.sort_by_key(|(change, _)| change.before.is_some());
    archive.change(Durability::Synced, |records| {
        records.put_turn(workspace, &undoing)?;
        for (change, _) in &planned {
            let (before, after) = (change.after.clone(), change.before.clone());
            records.add_change(&undoing.id, Change { before, after, ..change.clone() })?;
        }
        Ok(())
    })?;
    for (change, mut file) in planned {
        let content = content(archive, change.before.as_ref())?;
        file.left_alone = why_left_alone(workspace, &change).or_else(|| {
            let written = disk::write(workspace, &change.path, change.before.as_ref(), &content);
            written.err().map(|error| error.to_string())
        });
        files.push(file);
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(TurnReport { turn: undoing, files })
}

fn describe(workspace: &Path, change: &Change) -> FileReport {
    let kind = match (&change.before, &change.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        _ => ChangeKind::Changed,
    };
    let left_alone = why_left_alone(workspace, change);
    FileReport { path: change.path.clone(), change: kind, left_alone, diff: None }
}

fn why_left_alone(workspace: &Path, change: &Change) -> Option<String> {
    let present = disk::read(&workspace.join(&change.path)).map(|(version, _)| version);
    let is_unkept = |version: &Option<Version>| matches!(version, Some(Version::Unkept(_)));
    let why = if present != change.after {
        "it has changed since"
    } else if change.shared {
        "someone else may have had a hand in it"
    } else if is_unkept(&change.before) || is_unkept(&change.after) {
        // Removing one would be for good.
        "it is too large to keep"
    } else {
        return None;
    };
    Some(why.to_owned())
}

fn content(archive: &Archive, version: Option<&Version>) -> Result<Vec<u8>> {
    match version.and_then(Version::digest) {
        Some(digest) => archive.read(|records| records.object(digest)),
        None => Ok(Vec::new()),
    }
}

/// `None` for a binary or large file.
fn text(archive: &Archive, version: Option<&Version>) -> Result<Option<String>> {
    Ok(match version {
        Some(Version::Link(target)) => Some(format!("link to {target}\n")),
        Some(Version::Unkept(_)) => None,
        _ => String::from_utf8(content(archive, version)?).ok().filter(|text| !text.contains('\0')),
    })
}

fn diff(archive: &Archive, change: &Change) -> Result<String> {
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    let mut diff = match (text(archive, before)?, text(archive, after)?) {
        (Some(old), Some(new)) => byleave_assess::pin::diff(&change.path, &old, &new).text,
        _ => "binary or large file\n".to_owned(),
    };
    if let Some(Version::File { mode: old, .. }) = before
        && let Some(Version::File { mode: new, .. }) = after
        && old != new
    {
        diff += &format!("mode {old:o} became {new:o}\n");
    }
    Ok(diff)
}
