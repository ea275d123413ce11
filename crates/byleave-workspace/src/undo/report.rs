//! Shows a turn's changes, and takes them back.

use super::{Checkpoints, disk};
use byleave_core::checkpoint::{Change, ChangeKind, FileReport, Report, Turn, Version};
use byleave_core::text::digest;
use byleave_core::{Failure, Result, Timestamp};
use byleave_store::Durability;
use byleave_store::checkpoints::Records;
use std::path::Path;

/// Beyond this much, a report only names the files.
const MAX_DIFFS: usize = 32 << 20;

fn why_left_alone(workspace: &Path, change: &Change) -> Option<String> {
    let why = match () {
        () if disk::read(&workspace.join(&change.path)).map(|(version, _)| version)
            != change.after =>
        {
            "it has changed since"
        }
        () if change.shared => "someone else may have had a hand in it",
        // Removing one would be for good.
        () if [&change.before, &change.after]
            .iter()
            .any(|version| matches!(version, Some(Version::Unkept(_)))) =>
        {
            "it is too large to keep"
        }
        () => return None,
    };
    Some(why.to_owned())
}

fn content(records: &Records<'_>, version: Option<&Version>) -> Result<Vec<u8>> {
    version.and_then(Version::digest).map_or(Ok(Vec::new()), |digest| records.object(digest))
}

fn diff(records: &Records<'_>, change: &Change) -> Result<String> {
    let text = |version: &Option<Version>| -> Result<Option<String>> {
        Ok(match version {
            Some(Version::Link(target)) => Some(format!("link to {target}\n")),
            Some(Version::Unkept(_)) => None,
            _ => String::from_utf8(content(records, version.as_ref())?)
                .ok()
                .filter(|text| !text.contains('\0')),
        })
    };
    let mode = match (&change.before, &change.after) {
        (Some(Version::File { mode: old, .. }), Some(Version::File { mode: new, .. }))
            if old != new =>
        {
            format!("mode {old:o} became {new:o}\n")
        }
        _ => String::new(),
    };
    let lines = text(&change.before)?
        .zip(text(&change.after)?)
        .map(|(old, new)| byleave_assess::pin::diff(&change.path, &old, &new).text);
    Ok(lines.unwrap_or_else(|| "binary or large file\n".into()) + &mode)
}

fn describe(workspace: &Path, change: &Change) -> FileReport {
    let kind = match (&change.before, &change.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        _ => ChangeKind::Changed,
    };
    FileReport {
        path: change.path.clone(),
        change: kind,
        left_alone: why_left_alone(workspace, change),
        diff: None,
    }
}

impl Checkpoints {
    pub fn turns(&mut self, workspace: &Path) -> Result<Vec<Turn>> {
        let _ = self.update(workspace);
        self.store()?.read().turns(workspace)
    }

    fn find(&mut self, workspace: &Path, wanted: Option<&str>) -> Result<Turn> {
        let turns = self.turns(workspace)?;
        let records = self.store()?.read();
        let has_own_work = |turn: &&Turn| {
            records
                .changes(&turn.id)
                .is_ok_and(|changes| changes.iter().any(|change| !change.shared))
        };
        let found = match wanted {
            Some(wanted) => turns.iter().find(|turn| turn.id == wanted || turn.name == wanted),
            None => turns.iter().find(has_own_work).or(turns.first()),
        };
        found.cloned().ok_or_else(|| match wanted {
            Some(wanted) => {
                Failure::new(format!("no turn {wanted} has changed {}", workspace.display()))
                    .hint("`byleave diff --list` shows those that have")
            }
            None => Failure::new(format!("no turn has changed {}", workspace.display())),
        })
    }

    /// By default, of the last turn that changed the workspace.
    pub fn report(
        &mut self,
        workspace: &Path,
        turn: Option<&str>,
        with_diffs: bool,
    ) -> Result<Report> {
        let turn = self.find(workspace, turn)?;
        let (records, mut size) = (self.store()?.read(), 0);
        let mut files = Vec::new();
        for change in records.changes(&turn.id)? {
            let diff =
                (with_diffs && size < MAX_DIFFS).then(|| diff(&records, &change)).transpose()?;
            size += diff.as_ref().map_or(0, String::len);
            files.push(FileReport { diff, ..describe(workspace, &change) });
        }
        Ok(Report { turn, files })
    }

    /// Returns what it did. That is recorded as a turn of its own first, so that it can be undone however far it gets.
    pub fn undo(&mut self, workspace: &Path, turn: &str) -> Result<Report> {
        let (turn, now) = (self.find(workspace, Some(turn))?, Timestamp::now());
        let id = digest(format!("{} {now}", turn.id))[..8].to_owned();
        let undoing = Turn {
            name: id.clone(),
            id,
            session: String::new(),
            summary: format!("undo {}", turn.id),
            at: now,
        };
        let mut changes = self.store()?.read().changes(&turn.id)?;
        // Removals first, in case a file is to take the place of a directory.
        changes.sort_by_key(|change| change.before.is_some());
        let mut files: Vec<FileReport> =
            changes.iter().map(|change| describe(workspace, change)).collect();
        let store = self.store()?;
        store.change(Durability::Synced, |records| {
            records.put_turn(workspace, &undoing)?;
            let mut planned =
                changes.iter().zip(&files).filter(|(_, file)| file.left_alone.is_none());
            planned.try_for_each(|(change, _)| {
                records.add_change(
                    &undoing.id,
                    Change {
                        before: change.after.clone(),
                        after: change.before.clone(),
                        ..change.clone()
                    },
                )
            })
        })?;
        for (change, file) in
            changes.iter().zip(&mut files).filter(|(_, file)| file.left_alone.is_none())
        {
            let content = content(&store.read(), change.before.as_ref())?;
            let restore = || {
                disk::write(workspace, &change.path, change.before.as_ref(), &content)
                    .err()
                    .map(|error| error.to_string())
            };
            file.left_alone = why_left_alone(workspace, change).or_else(restore);
        }
        // An action that is running now did not make these changes.
        let windows = std::mem::take(&mut self.windows);
        let _ = self.update(workspace);
        self.windows = windows;
        files.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(Report { turn: undoing, files })
    }
}
