//! Shows a plan to a person, with its diffs.

use super::archive::Archive;
use super::disk::Present;
use super::git;
use super::plan::{Remedy, Step};
use byleave_core::Result;
use byleave_core::checkpoint::{Change, ChangeKind, FileReport, Version};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

/// Beyond this much, a report only names the files.
const MAX_DIFFS: usize = 32 << 20;
const MAX_COMPARED: u64 = 16 << 20;

/// The files in it speak for a directory that came or went with them, and one entry for all of a repository's own.
pub fn describe(
    archive: &Archive,
    workspace: &Path,
    steps: &[Step],
    with_diffs: bool,
) -> Result<Vec<FileReport>> {
    let parents: HashSet<&Path> = steps.iter().filter_map(|it| it.change.path.parent()).collect();
    let mut files: BTreeMap<&Path, FileReport> = BTreeMap::new();
    let mut size = 0;
    for Step { change, remedy } in steps.iter().filter(|step| step.remedy != Remedy::PassOver) {
        let left_alone = match remedy {
            Remedy::LeaveAlone(why) => Some(why.clone()),
            _ => None,
        };
        let repository =
            git::directory_of(&change.path).filter(|_| !git::is_worth_showing(&change.path));
        if let Some(directory) =
            repository.filter(|it| *it != change.path.path() || parents.contains(it))
        {
            let kind = if directory == change.path.path() {
                kind_of(change)
            } else {
                Some(ChangeKind::Changed)
            };
            let diff =
                with_diffs.then(|| "git's own files: commits, branches and the index\n".into());
            let change = kind.unwrap_or(ChangeKind::Changed);
            let whole = FileReport { path: directory.into(), change, left_alone: None, diff };
            let whole = files.entry(directory).or_insert(whole);
            whole.left_alone = whole.left_alone.take().or(left_alone);
            continue;
        }
        let is_spoken_for = parents.contains(change.path.path());
        let kind = if is_spoken_for { kind_without_directories(change) } else { kind_of(change) };
        let Some(kind) = kind else { continue };
        let mut file =
            FileReport { path: change.path.clone(), change: kind, left_alone, diff: None };
        if with_diffs && size < MAX_DIFFS {
            size += file.diff.insert(diff(archive, workspace, change)?).len();
        }
        files.insert(&change.path, file);
    }
    let mut files = Vec::from_iter(files.into_values());
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}

fn kind_between(is_there_before: bool, is_there_after: bool) -> Option<ChangeKind> {
    match (is_there_before, is_there_after) {
        (true, true) => Some(ChangeKind::Changed),
        (true, false) => Some(ChangeKind::Deleted),
        (false, true) => Some(ChangeKind::Added),
        (false, false) => None,
    }
}

fn kind_of(change: &Change) -> Option<ChangeKind> {
    kind_between(change.before.is_some(), change.after.is_some())
}

fn kind_without_directories(change: &Change) -> Option<ChangeKind> {
    let is_directory = |version: &Version| matches!(version, Version::Directory { .. });
    match [&change.before, &change.after].map(|version| version.as_ref().map(is_directory)) {
        [Some(true), Some(true)] => Some(ChangeKind::Changed),
        [before, after] => kind_between(before == Some(false), after == Some(false)),
    }
}

/// `None` for a binary or large file.
fn text(archive: &Archive, path: &Path, version: Option<&Version>) -> Result<Option<String>> {
    let content = match version {
        Some(Version::Link(target)) => Some(format!("link to {target}\n").into()),
        Some(Version::File { digest, .. }) => Some(archive.read(|records| records.object(digest))?),
        Some(Version::Stamped { .. }) => {
            let present = Present::at(path).ok().flatten();
            let same = present.filter(|present| present.version().as_ref() == version);
            same.and_then(|file| file.content(MAX_COMPARED).ok())
        }
        Some(Version::Unkept(_)) => None,
        Some(Version::Directory { .. } | Version::Built(_) | Version::Pipe { .. }) | None => {
            Some(Vec::new())
        }
    };
    let content =
        content.filter(|content| content.len() as u64 <= MAX_COMPARED && !content.contains(&0));
    Ok(content.and_then(|content| String::from_utf8(content).ok()))
}

fn mode(version: Option<&Version>) -> Option<u32> {
    match version? {
        Version::File { mode, .. }
        | Version::Stamped { mode, .. }
        | Version::Directory { mode } => Some(*mode),
        _ => None,
    }
}

fn diff(archive: &Archive, workspace: &Path, change: &Change) -> Result<String> {
    if change.is_secret {
        return Ok("a secret, which is not shown\n".into());
    }
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    let path = workspace.join(&change.path);
    let mut diff = match (text(archive, &path, before)?, text(archive, &path, after)?) {
        (Some(old), Some(new)) => byleave_assess::pin::diff(&change.path, &old, &new).text,
        _ => "binary or large file\n".to_owned(),
    };
    if let Some((old, new)) = mode(before).zip(mode(after)).filter(|(old, new)| old != new) {
        diff += &format!("mode {old:o} became {new:o}\n");
    }
    Ok(diff)
}
