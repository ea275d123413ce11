//! Notices when a path that a rule names has come to lead elsewhere.

use super::pattern::split_at_wildcard;
use byleave_core::rule::{Rule, Subject, Verdict};
use byleave_host::os::paths::open_without_links;
use byleave_host::path::resolve;
use rustix::fs::readlinkat_raw;
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

const MIN_LOOKUPS_FOR_LISTING: usize = 32;

/// Where the paths of deny and ask rules led when their policy was loaded.
#[derive(Default)]
pub struct Links {
    /// The paths with no link in them. Each action checks them, so they are grouped by directory, which is then
    /// looked up only once.
    plain: BTreeMap<PathBuf, BTreeSet<OsString>>,
    /// The others, each with its real path.
    linked: Vec<(PathBuf, PathBuf)>,
}

impl Links {
    pub fn of(rules: &[Rule], workspace: &Path) -> Self {
        let restricts_files = |rule: &&Rule| {
            rule.spec.decision != Verdict::Allow
                && matches!(rule.spec.subject, Subject::Read | Subject::Write)
        };
        let patterns = rules.iter().filter(restricts_files).flat_map(|rule| &rule.spec.patterns);
        let mut links = Self::default();
        for (fixed, _) in patterns.filter_map(|pattern| split_at_wildcard(pattern)) {
            let path = workspace.join(fixed);
            let real = resolve(&path);
            if real != path {
                links.linked.push((path, real));
            } else if let Some((directory, name)) = path.parent().zip(path.file_name()) {
                links.plain.entry(directory.into()).or_default().insert(name.into());
            }
        }
        links
    }

    /// Whether each path still leads where it did. If not, the policy has to be loaded again.
    pub fn are_unchanged(&self) -> bool {
        self.plain.iter().all(|(directory, names)| has_no_link(directory, names))
            && self.linked.iter().all(|(path, real)| resolve(path) == *real)
    }
}

/// Whether no link is on the way to the directory, and none of these names in it is one.
fn has_no_link(directory: &Path, names: &BTreeSet<OsString>) -> bool {
    match open_without_links(directory) {
        Ok(_) if is_listed_without_links(directory, names.len()) => true,
        Ok(opened) => names.iter().all(|name| readlinkat_raw(&opened, name, &mut [0; 1]).is_err()),
        Err(error) => [Errno::NOENT, Errno::NOTDIR, Errno::ACCESS].contains(&error),
    }
}

/// Whether a listing shows that the directory holds no link at all, which spares looking up each name. It gives up,
/// and says no, where listing would cost more than those lookups.
fn is_listed_without_links(directory: &Path, lookups: usize) -> bool {
    if lookups < MIN_LOOKUPS_FOR_LISTING {
        return false;
    }
    let Ok(mut entries) = directory.read_dir() else { return false };
    let is_no_link = |entry: std::io::Result<DirEntry>| {
        entry.and_then(|entry| entry.file_type()).is_ok_and(|kind| !kind.is_symlink())
    };
    entries.by_ref().take(lookups).all(is_no_link) && entries.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use byleave_core::rule::RuleSpec;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_link_that_comes_changes_or_goes_anywhere_on_the_way_is_noticed() {
        for (place, others) in [("a", 0), ("a/b", 0), ("a/b/c", 0), ("a/b/c", 100)] {
            let temporary = tempfile::tempdir().unwrap();
            let workspace = temporary.path().canonicalize().unwrap();
            let decision = Verdict::Deny;
            let mut patterns = vec!["a/b/c/**".to_owned()];
            patterns.extend((0..others).map(|index| format!("a/b/other{index}")));
            let spec =
                RuleSpec { decision, subject: Subject::Read, patterns, ..RuleSpec::default() };
            let rules = [Rule::new(spec).unwrap()];
            let link = workspace.join(place);
            let notices = |change: &dyn Fn() -> std::io::Result<()>| {
                let links = Links::of(&rules, &workspace);
                assert!(links.are_unchanged());
                change().unwrap();
                !links.are_unchanged()
            };
            assert!(!notices(&|| std::fs::create_dir_all(link.parent().unwrap())));
            assert!(notices(&|| symlink("one", &link)), "{place}");
            assert!(notices(&|| std::fs::remove_file(&link).and(symlink("two", &link))), "{place}");
            assert!(notices(&|| std::fs::remove_file(&link)), "{place}");
        }
    }
}
