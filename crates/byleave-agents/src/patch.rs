//! The format of the `apply_patch` tool, as far as it names files.

use crate::payload::Payload;
use byleave_assess::assessor::Assessor;
use byleave_core::action::{Exhibit, ExhibitKind};
use byleave_core::{Failure, Result};
use std::path::Path;

/// Each with whether it may create a file.
const MARKERS: &[(&str, bool)] = &[
    ("*** Add File:", true),
    ("*** Move to:", true),
    ("*** Update File:", false),
    ("*** Delete File:", false),
];

/// Every path that the patch could touch. Agents are lenient about spaces, so this takes each reading of a header.
pub(crate) fn paths(patch: &str) -> Vec<(&str, bool)> {
    let mut paths = Vec::new();
    for line in patch.lines().map(str::trim_start) {
        for (rest, is_new) in MARKERS
            .iter()
            .filter_map(|(marker, is_new)| Some((line.strip_prefix(marker)?, *is_new)))
        {
            let path = rest.strip_prefix(' ').unwrap_or(rest);
            paths.extend([(path.trim_end(), is_new), (path.trim(), false), (path, false)]);
        }
    }
    paths.retain(|(path, _)| !path.is_empty());
    paths
}

/// The patch file by file, in an order of their own, so that two patches can be compared as sets.
pub(crate) fn sections(patch: &str) -> Vec<Vec<&str>> {
    let mut sections: Vec<Vec<&str>> = Vec::new();
    for line in
        patch.trim().lines().filter(|line| !["*** Begin Patch", "*** End Patch"].contains(line))
    {
        match sections.last_mut() {
            Some(section) if !line.starts_with("*** ") || !line.contains(" File: ") => {
                section.push(line)
            }
            _ => sections.push(vec![line]),
        }
    }
    // Stable, since the order of two changes to one file matters.
    sections.sort_by_key(|section| section[0].split_once(" File: ").map(|(_, path)| path));
    sections
}

/// Whether a shell line is `apply_patch` with a here-document, perhaps after one `cd`, and can do nothing else.
pub(crate) fn is_whole_line(line: &str) -> bool {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
    };
    let check = || {
        let (first, rest) = line.trim().split_once('\n')?;
        let (command, delimiter) = first.split_once("<<")?;
        let is_patch = matches!(
            command.split_whitespace().collect::<Vec<_>>()[..],
            ["apply_patch"]
        ) || matches!(command.split_whitespace().collect::<Vec<_>>()[..], ["cd", directory, "&&", "apply_patch"] if is_plain(directory));
        let delimiter = delimiter.trim_matches(' ');
        let quoted = ['\'', '"']
            .iter()
            .find_map(|quote| delimiter.strip_prefix(*quote)?.strip_suffix(*quote));
        let name = quoted.unwrap_or(delimiter);
        let (body, last) = rest.rsplit_once('\n')?;
        let is_inert = body.split('\n').all(|line| line != name)
            && (quoted.is_some() || !body.contains(['$', '`', '\\']));
        Some(
            is_patch
                && is_plain(name)
                && !name.starts_with('-')
                && last == name
                && is_inert
                && body.starts_with("*** Begin Patch\n")
                && body.ends_with("\n*** End Patch"),
        )
    };
    check().unwrap_or(false)
}

pub(crate) fn add(
    payload: &Payload,
    text: &str,
    assessor: &mut Assessor<'_>,
    shown: bool,
) -> Result<()> {
    let paths = paths(text);
    if paths.is_empty() {
        return Err(Failure::refusal("the patch names no file"));
    }
    // A leading `~` may or may not be expanded.
    paths.iter().try_for_each(|(path, _)| {
        assessor
            .file(&payload.cwd.join(path), true)
            .and(assessor.file(Path::new(path), true))
            .map(drop)
    })?;
    assessor.action.exhibits.extend(shown.then(|| Exhibit {
        kind: ExhibitKind::Patch,
        path: None,
        text: text.to_owned(),
    }));
    Ok(())
}
