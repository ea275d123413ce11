//! Keeps secrets out of a content search that takes one glob, which can pick files or leave them out, but not both.

use byleave_assess::assessor::{Assessor, Exclude};
use byleave_core::{Failure, Result};
use byleave_host::path::{resolve, tidy};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Adds the reading of a path that is searched, and returns the directories that it could stand for. There are two if
/// it matters whether `..` is dropped before links are followed, and none for a file.
pub(crate) fn add_root(assessor: &mut Assessor<'_>, path: &Path) -> Result<Vec<PathBuf>> {
    let mut roots = vec![assessor.add_read(path)?, resolve(&tidy(&assessor.absolute(path)))];
    roots.dedup();
    roots.retain(|root| root.is_dir());
    Ok(roots)
}

/// The glob that a search of these directories has to be given, or `None` if the model's own will do. `field` is the
/// tool's name for its glob.
pub(crate) fn only_glob(
    assessor: &Assessor<'_>,
    directories: &[PathBuf],
    asked_for: Option<&str>,
    field: &str,
) -> Result<Option<String>> {
    let exclude = if asked_for.is_some() { Exclude::Present } else { Exclude::PresentAndByName };
    let mut kept_out = BTreeSet::new();
    for directory in directories {
        kept_out.extend(assessor.search_exclusions(directory, exclude)?);
    }
    match asked_for {
        _ if kept_out.is_empty() => Ok(None),
        None => Ok(Some(format!("!{{{}}}", Vec::from_iter(kept_out).join(",")))),
        Some(glob) if cannot_match_any(glob, &kept_out) => Ok(None),
        Some(_) => Err(Failure::refusal(format!("this `{field}` could match a secret"))
            .hint("search without it, or with a shell command")),
    }
}

/// Only a glob that picks files by their endings, such as `src/*.{js,ts}`, can be shown to miss the others.
fn cannot_match_any(glob: &str, others: &BTreeSet<String>) -> bool {
    let Some((start, endings)) = glob.rsplit_once("*.") else { return false };
    // Braces anywhere but around the endings could name any file.
    if start.contains(['!', '{', '[', '\\']) {
        return false;
    }
    endings.trim_matches(['{', '}']).split(',').all(|ending| {
        ending.chars().all(char::is_alphanumeric)
            && !others
                .iter()
                .filter_map(|other| other.rsplit(['.', '/']).next())
                .any(|theirs| theirs == ending || theirs.contains(['*', '?', ']']))
    })
}
