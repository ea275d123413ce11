//! Shows changes, and takes them back.

use super::archive::Archive;
use super::disk::{self, Present};
use super::plan::{self, Remedy, Step};
use super::{report, restore, selection};
use byleave_core::checkpoint::{Change, Selection, Turn, TurnReport, Version};
use byleave_core::text::digest;
use byleave_core::{Result, Timestamp};
use byleave_store::Durability;
use byleave_store::checkpoints::Records;
use std::path::Path;

fn plan_for(archive: &Archive, workspace: &Path, wanted: &Selection) -> Result<(Turn, Vec<Step>)> {
    let (turn, changes) = selection::select(archive, workspace, wanted)?;
    let room = disk::room(archive.directory(), archive.quota());
    Ok((turn, plan::plan(archive, workspace, changes, room)))
}

pub fn show(
    archive: &Archive,
    workspace: &Path,
    wanted: &Selection,
    with_diffs: bool,
) -> Result<TurnReport> {
    let (turn, steps) = plan_for(archive, workspace, wanted)?;
    Ok(TurnReport { turn, files: report::describe(archive, workspace, &steps, with_diffs)? })
}

/// Returns what it did. That is recorded as a turn of its own first, so that it can be undone however far it gets.
pub fn undo(archive: &Archive, workspace: &Path, wanted: &Selection) -> Result<TurnReport> {
    let (turn, mut steps) = plan_for(archive, workspace, wanted)?;
    let undoing = Turn::undoing(&turn.id, Timestamp::now());
    let moving = plan::moving_files(&steps);
    archive.change(Durability::Synced, |records| {
        records.put_turn(workspace, &undoing)?;
        for step in steps.iter_mut().filter(|step| step.is_carried_out()) {
            if !moving.contains(step.change.path.path()) {
                keep_present(records, workspace, step)?;
            }
            if step.is_carried_out() {
                let (before, after) = (step.change.after.clone(), step.change.before.clone());
                records.add_change(&undoing.id, Change { before, after, ..step.change.clone() })?;
            }
        }
        Ok(())
    })?;
    restore::carry_out(archive, workspace, &mut steps);
    Ok(TurnReport { turn: undoing, files: report::describe(archive, workspace, &steps, false)? })
}

/// Keeps the file that a step is about to replace, if it has been known only by its stamp.
fn keep_present(records: &Records<'_>, workspace: &Path, step: &mut Step) -> Result<()> {
    let Some(after @ Version::Stamped { stamp, .. }) = &step.change.after else { return Ok(()) };
    let present = Present::at(&workspace.join(&step.change.path)).ok().flatten();
    let same = present.filter(|present| present.version().as_ref() == Some(after));
    match same.and_then(|file| file.content_to_keep(disk::MAX_FILE).ok()) {
        Some(content) => {
            let digest = digest(&content);
            records.put_stamped_object(stamp, &digest, &content)?;
            step.change.after = Some(after.with_digest(&digest));
        }
        None => step.remedy = Remedy::LeaveAlone("it cannot be read, and so not kept".into()),
    }
    Ok(())
}
