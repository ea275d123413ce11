//! The repository of which a workspace is only a part. Git can read it, and the rest of its work tree stays out of sight.

use super::planner::Planner;
use byleave_assess::git;
use byleave_core::text::digest;
use byleave_core::{Context, Result};
use byleave_host::home::make_private;
use byleave_host::path::resolve;
use byleave_host::programs::{HostPrograms, output_of};
use byleave_sandbox::Mount;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Those that git has to read.
pub fn git_directories(tree: &Path) -> Vec<PathBuf> {
    [tree.join(".git")]
        .into_iter()
        .chain(git::shared_directory(tree))
        .filter(|it| !it.is_symlink())
        .collect()
}

/// Writes an index in which each file outside the workspace is marked as not checked out.
fn write_index(
    copy: &Path,
    index: &Path,
    tree: &Path,
    inside: &Path,
    programs: &HostPrograms,
) -> Result<()> {
    let empty = programs.temporary_directory()?;
    let draft = empty.path().join("index");
    std::fs::copy(index, &draft).doing("copy git's index")?;
    let git = || {
        let mut git = programs.command("git");
        // With no file in its work tree, it runs no filter.
        git.current_dir(empty.path()).env("GIT_WORK_TREE", empty.path());
        git.env("GIT_DIR", tree.join(".git")).env("GIT_INDEX_FILE", &draft);
        git.args([
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.hooksPath=/dev/null",
            "-c",
            "core.splitIndex=false",
        ]);
        git
    };
    let outside = output_of(
        git().args(["ls-files", "-z", "--", &format!(":(exclude,literal){}", inside.display())]),
        b"",
    )?;
    output_of(git().args(["update-index", "-z", "--skip-worktree", "--stdin"]), &outside)?;
    std::fs::rename(draft, copy).doing("keep git's index")
}

impl Planner<'_> {
    /// Without this, git would take all that the sandbox does not show for deleted. `kept` is a directory for it.
    pub fn narrow_index(
        &mut self,
        tree: &Path,
        workspace: &Path,
        home: &Path,
        kept: &Path,
    ) -> Result<()> {
        let index = match tree
            .join(".git")
            .is_file()
            .then(|| git::output(tree, home, ["rev-parse", "--git-path", "index"]))
            .flatten()
        {
            Some(path) => resolve(&tree.join(String::from_utf8_lossy(&path).trim_end())),
            None => tree.join(".git/index"),
        };
        let (Ok(file), Ok(inside)) = (index.metadata(), workspace.strip_prefix(tree)) else {
            return Ok(());
        };
        let copy = kept
            .join(&digest(format!("{} {} {}", file.ino(), file.ctime(), file.ctime_nsec()))[..16]);
        if !copy.exists() {
            let _ = std::fs::remove_dir_all(kept);
            make_private(kept)?;
            write_index(&copy, &index, tree, inside, self.programs)?;
        }
        self.view.insert(index, Mount::Bind { source: copy, writable: false });
        Ok(())
    }
}
