//! Maps whose keys are paths.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// Takes the entries for a directory and all below it out of a map.
pub fn remove_tree<T>(map: &mut BTreeMap<PathBuf, T>, directory: &Path) -> Vec<(PathBuf, T)> {
    let from_here = map.range::<Path, _>((Bound::Included(directory), Bound::Unbounded));
    let within: Vec<PathBuf> = from_here
        .map(|(path, _)| path)
        .take_while(|path| path.starts_with(directory))
        .cloned()
        .collect();
    within.iter().filter_map(|path| map.remove_entry(path)).collect()
}
