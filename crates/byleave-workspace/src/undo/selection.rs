//! Finds the changes that a person means: a turn's or a session's, of all files or of some.

use super::archive::Archive;
use byleave_core::checkpoint::{Change, Selection, Turn, Version};
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

/// The one that changed something last comes first.
pub fn turns(archive: &Archive, workspace: &Path) -> Result<Vec<Turn>> {
    archive.read(|records| records.turns(workspace))
}

/// The changes are in the order of their paths, so a directory comes before what is in it.
pub fn select(
    archive: &Archive,
    workspace: &Path,
    selection: &Selection,
) -> Result<(Turn, Vec<Change>)> {
    let changes = |turn: &Turn| -> Result<Vec<Change>> {
        let mut changes = archive.read(|records| records.changes(&turn.id))?;
        let is_wanted = |path: &Path| selection.files.iter().any(|file| path.starts_with(file));
        let is_named =
            |it: &Change| selection.files.is_empty() || is_wanted(&workspace.join(&it.path));
        // A file that has only moved goes back where it was, or no copy would be left.
        let name = |version: &Option<Version>| {
            version.as_ref().and_then(|it| it.digest().or(it.stamp())).map(str::to_owned)
        };
        let moved: HashSet<String> =
            changes.iter().filter(|it| is_named(it)).filter_map(|it| name(&it.after)).collect();
        changes.retain(|it| {
            is_named(it)
                || (it.after.is_none() && name(&it.before).is_some_and(|it| moved.contains(&it)))
        });
        Ok(changes)
    };
    let turns = turns(archive, workspace)?;
    let (whose, found) = match (&selection.turn, &selection.session) {
        (Some(wanted), _) => {
            let turn = turns.into_iter().find(|turn| turn.id == *wanted || turn.name == *wanted);
            let found = turn.map(|turn| changes(&turn).map(|changes| (turn, changes)));
            (format!("turn {wanted}"), found.transpose()?)
        }
        (None, Some(session)) => {
            (format!("turn of session {session}"), of_session(turns, session, changes)?)
        }
        (None, None) => ("turn".into(), last_with_own_work(turns, changes)?),
    };
    found.filter(|(_, changes)| !changes.is_empty()).ok_or_else(|| {
        let what = selection.files.first().map_or(workspace, |file| file.path()).display();
        Failure::new(format!("no {whose} has changed {what}"))
            .hint("`byleave diff --list` shows the turns that have changed this workspace")
            .code(Code::NotFound)
    })
}

type Found = Option<(Turn, Vec<Change>)>;

fn last_with_own_work(
    turns: Vec<Turn>,
    changes: impl Fn(&Turn) -> Result<Vec<Change>>,
) -> Result<Found> {
    let mut last = None;
    for turn in turns {
        let changes = changes(&turn)?;
        if changes.iter().any(|change| !change.shared) {
            return Ok(Some((turn, changes)));
        }
        last = last.or((!changes.is_empty()).then_some((turn, changes)));
    }
    Ok(last)
}

/// A session's turns, as if they were one.
fn of_session(
    mut turns: Vec<Turn>,
    session: &str,
    changes: impl Fn(&Turn) -> Result<Vec<Change>>,
) -> Result<Found> {
    turns.retain(|turn| turn.session == session);
    let mut joined: BTreeMap<OsText, Change> = BTreeMap::new();
    for turn in turns.iter().rev() {
        for change in changes(turn)? {
            let change = match joined.remove(&change.path) {
                Some(earlier) => earlier.followed_by(change),
                None => change,
            };
            joined.insert(change.path.clone(), change);
        }
    }
    let changes = joined.into_values().filter(|it| it.before != it.after).collect();
    let summary = format!("{} turn{}", turns.len(), if turns.len() == 1 { "" } else { "s" });
    let (id, name) = (session.to_owned(), session.to_owned());
    Ok(turns.pop().map(|first| (Turn { id, name, summary, ..first }, changes)))
}
