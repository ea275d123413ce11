//! Decides what undo does about each change, given what is on disk now.

use super::archive::Archive;
use super::disk::{self, Present};
use super::git;
use byleave_core::checkpoint::{Change, Version};
use byleave_core::text::digest;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

pub(super) const CHANGED_SINCE: &str = "it has changed since";
pub const TOO_LARGE: &str = "it is too large to keep";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// From the checkpoints.
    Restore,
    /// The file that was here has only moved, to this path of another change.
    MoveBack(PathBuf),
    LeaveAlone(String),
    /// Nobody would miss it from the plan.
    PassOver,
}

pub struct Step {
    pub change: Change,
    pub remedy: Remedy,
}

impl Step {
    pub fn is_carried_out(&self) -> bool {
        matches!(self.remedy, Remedy::Restore | Remedy::MoveBack(_))
    }

    fn leave_alone(&mut self, why: impl Into<String>) {
        self.remedy = Remedy::LeaveAlone(why.into());
    }
}

/// Whether what stands at the change's path is this version. It counts as so behind a directory that is closed, which
/// undo opens before it looks again.
pub fn is_present(
    archive: &Archive,
    workspace: &Path,
    change: &Change,
    version: Option<&Version>,
) -> bool {
    let Ok(present) = Present::at(&workspace.join(&change.path)) else { return true };
    let found = present.as_ref().and_then(Present::version);
    let (Some(present), Some(version)) = (present, version) else {
        let is_directory = matches!(found, Some(Version::Directory { .. }));
        return version.is_none() && (found.is_none() || (is_directory && !change.was_seen));
    };
    match (version, &found) {
        (Version::File { digest: wanted, mode }, Some(Version::Stamped { mode: now, .. })) => {
            let Ok(content) = present.content_to_keep(disk::MAX_FILE) else { return false };
            let kept =
                || archive.read(|records| records.object(wanted)).ok().and_then(git::staged_in);
            let is_same = digest(&content) == *wanted
                || (git::is_index(&change.path)
                    && git::staged_in(content).is_some_and(|staged| Some(staged) == kept()));
            is_same && mode & 0o777 == now & 0o777
        }
        (Version::Unkept(status), _) => *status == disk::status(&present.metadata),
        (Version::Built(identity), _) => *identity == disk::identity(&present.metadata),
        _ => Some(version) == found.as_ref(),
    }
}

fn stamp(version: &Option<Version>) -> Option<&str> {
    version.as_ref()?.stamp()
}

/// The changes are in the order of their paths. `room` is how much of what undo replaces it can keep.
pub fn plan(archive: &Archive, workspace: &Path, changes: Vec<Change>, room: u64) -> Vec<Step> {
    let step = |change: Change| {
        let is =
            |version: &Option<Version>| is_present(archive, workspace, &change, version.as_ref());
        let remedy = if !is(&change.after) {
            Remedy::LeaveAlone(
                if is(&change.before) { "it is as it was" } else { CHANGED_SINCE }.into(),
            )
        } else if change.shared {
            Remedy::LeaveAlone("someone else may have had a hand in it".into())
        } else {
            Remedy::Restore
        };
        Step { change, remedy }
    };
    let mut steps: Vec<Step> = changes.into_iter().map(step).collect();
    let lost = follow_moves(&mut steps, room);
    keep_only_copies(&mut steps, lost);
    keep_repositories_whole(&mut steps);
    steps
}

/// Deals with the versions whose content is not kept. Returns a file that is gone for good, if there is one.
fn follow_moves(steps: &mut [Step], mut room: u64) -> Option<PathBuf> {
    let mut destinations: HashMap<String, usize> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        destinations.extend(stamp(&step.change.after).map(|stamp| (stamp.to_owned(), index)));
    }
    let (mut moving, mut lost) = (HashSet::new(), None);
    for index in 0..steps.len() {
        let Change { before, path, .. } = &steps[index].change;
        if !steps[index].is_carried_out()
            || (stamp(before).is_none() && !matches!(before, Some(Version::Unkept(_))))
        {
            continue;
        }
        steps[index].remedy = match stamp(before).and_then(|stamp| destinations.get(stamp)) {
            Some(to) if steps[*to].is_carried_out() && moving.insert(*to) => {
                Remedy::MoveBack(steps[*to].change.path.to_path_buf())
            }
            _ if matches!(before, Some(Version::Built(_))) => {
                Remedy::LeaveAlone("undo does not keep what a build makes again".into())
            }
            Some(to) => Remedy::LeaveAlone(format!("it has become {}", steps[*to].change.path)),
            None => {
                lost = Some(path.to_path_buf());
                Remedy::LeaveAlone(TOO_LARGE.into())
            }
        };
    }
    for (index, step) in steps.iter_mut().enumerate() {
        match step.change.after {
            _ if moving.contains(&index) || !step.is_carried_out() => {}
            Some(Version::Built(_)) => step.remedy = Remedy::PassOver,
            Some(Version::Stamped { size, .. }) if size <= room.min(disk::MAX_FILE) => room -= size,
            // Removing one would be for good.
            Some(Version::Stamped { .. } | Version::Unkept(_)) => step.leave_alone(TOO_LARGE),
            _ => {}
        }
    }
    lost
}

/// A new file stays if it may be all that is left of another, as after `mv` or `gzip`.
fn keep_only_copies(steps: &mut [Step], lost: Option<PathBuf>) {
    let digest = |version: &Option<Version>| version.as_ref()?.digest().map(str::to_owned);
    let is_unrestored = |step: &&Step| {
        step.change.after.is_none() && step.remedy == Remedy::LeaveAlone(CHANGED_SINCE.into())
    };
    let unrestored: HashMap<String, PathBuf> = steps
        .iter()
        .filter(is_unrestored)
        .filter_map(|step| Some((digest(&step.change.before)?, step.change.path.to_path_buf())))
        .collect();
    let moving = moving_files(steps);
    for step in steps.iter_mut().filter(|step| step.is_carried_out()) {
        let Change { before, after, path, .. } = &step.change;
        let is_file = matches!(after, Some(Version::File { .. } | Version::Stamped { .. }));
        let original = digest(after).and_then(|digest| unrestored.get(&digest)).or(lost.as_ref());
        if let Some(original) = original
            && before.is_none()
            && is_file
            && !moving.contains(path.path())
        {
            step.leave_alone(format!("it may be the only copy of {}", original.display()));
        }
    }
}

/// The paths from which a file is moved back.
pub fn moving_files(steps: &[Step]) -> HashSet<PathBuf> {
    let source = |step: &Step| match &step.remedy {
        Remedy::MoveBack(from) => Some(from.clone()),
        _ => None,
    };
    steps.iter().filter_map(source).collect()
}

/// Git's files make sense only together, and later commits may rest on the objects that a turn has added.
fn keep_repositories_whole(steps: &mut [Step]) {
    let (mut changed_since, mut new_stores) = (HashSet::new(), HashSet::new());
    for Step { change, remedy } in steps.iter() {
        match git::objects_of(&change.path) {
            Some(store) if store == change.path.path() && change.before.is_none() => {
                new_stores.insert(store.to_owned());
            }
            None if matches!(remedy, Remedy::LeaveAlone(_)) => {
                changed_since.extend(git::directory_of(&change.path).map(Path::to_owned));
            }
            _ => {}
        }
    }
    for step in steps {
        let Some(directory) = git::directory_of(&step.change.path) else { continue };
        let store = git::objects_of(&step.change.path);
        let is_in_older_store = store.is_some_and(|store| !new_stores.contains(store));
        if is_in_older_store && step.change.after.is_some() {
            step.remedy = Remedy::PassOver;
        } else if changed_since.contains(directory) && step.is_carried_out() {
            step.leave_alone("the repository has changed since");
        }
    }
}
