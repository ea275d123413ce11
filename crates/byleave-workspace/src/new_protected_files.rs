//! Protected files that appeared while a command ran, where no placeholder could stand.

use byleave_assess::sensitive_paths::{SensitivePaths, holds_settings};
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::OsText;
use byleave_host::placeholder::Placeholder;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Nothing tells who made a file. After a longer command it may well be the user's, so it is only reported.
const BRIEF: Duration = Duration::from_secs(60);
/// File times lag the clock by up to a tick.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// What in a tree takes effect outside the sandbox.
pub fn taking_effect(scan: &WorkspaceScan) -> Vec<OsText> {
    let repositories = scan.git_directories.iter().filter(|directory| directory.ends_with(".git"));
    scan.protected
        .iter()
        .filter(|path| !holds_settings(path) && Placeholder::is_real(path))
        .chain(repositories)
        .cloned()
        .collect()
}

/// Renames a new protected file so that it has no effect, and returns its new name. What git has checked out stays.
pub fn set_aside(
    path: &Path,
    guard: &SensitivePaths,
    home: &Path,
    started: SystemTime,
) -> Option<PathBuf> {
    let (parent, name) = path.parent().zip(path.file_name())?;
    let file = path.symlink_metadata().ok()?;
    let is_new = file.created().is_ok_and(|born| born + CLOCK_STEP >= started);
    let is_committed = || {
        byleave_assess::git::output(
            parent,
            home,
            ["ls-tree".as_ref(), "HEAD".as_ref(), "--".as_ref(), name],
        )
        .is_some_and(|listed| !listed.is_empty())
    };
    if !guard.names_protected(path) || started.elapsed().ok()? > BRIEF {
        return None;
    }
    let stays = if is_new { is_committed() } else { was_moved_with_its_directory(&file, started) };
    if stays {
        return None;
    }
    let names = (0..100).map(|attempt| {
        parent.join(format!("{}.unapproved{}", name.display(), "~".repeat(attempt)))
    });
    let aside = names.into_iter().find(|aside| aside.symlink_metadata().is_err())?;
    std::fs::rename(path, &aside).ok().map(|()| aside)
}

/// Renaming the file itself would have touched it.
fn was_moved_with_its_directory(file: &std::fs::Metadata, started: SystemTime) -> bool {
    let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH + changed + CLOCK_STEP < started
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::DirBuilderExt;

    #[test]
    fn a_placeholder_that_another_job_made_after_the_scan_is_not_new() {
        let root = tempfile::tempdir().unwrap();
        let [standing, filled, plain, gone] =
            [".claude", ".codex", ".gemini", ".envrc"].map(|name| root.path().join(name));
        let mut marked = std::fs::DirBuilder::new();
        marked.mode(0o755 | byleave_host::placeholder::PLACEHOLDER_BIT);
        marked.create(&standing).and_then(|()| marked.create(&filled)).unwrap();
        std::fs::write(filled.join("config.toml"), "").unwrap();
        std::fs::create_dir(&plain).unwrap();
        let protected = [standing, filled.clone(), plain.clone(), gone].map(OsText::from).into();
        let scan = WorkspaceScan { protected, ..WorkspaceScan::default() };
        assert_eq!(taking_effect(&scan), [filled, plain].map(OsText::from));
    }
}
