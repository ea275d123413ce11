//! What a confined agent has in place of the home directory. Each launch gets a new one, and the directories that tools
//! such as `npx` make in it are kept for the next. Commands have another, since they must not reach what the agent runs.

use byleave_assess::private_home::{self, SHARED_BY_TOOLS};
use byleave_core::{Context, Result};
use byleave_host::home::{Home, make_private};
use byleave_host::os::confinement::MOUNT_POINT_BIT;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct AgentHome {
    pub directory: PathBuf,
    kept: PathBuf,
    /// Tells later launches that this one is still running.
    _lock: File,
}

/// The tools' directories in a home, relative to it. A mount point, or a link that a tool has made, is none.
fn tools_in(home: &Path) -> Vec<PathBuf> {
    let is_directory = |path: &Path| home.join(path).symlink_metadata().is_ok_and(|it| it.is_dir());
    let is_tools = |path: &PathBuf| {
        let is_own = home
            .join(path)
            .symlink_metadata()
            .is_ok_and(|it| it.is_dir() && it.mode() & MOUNT_POINT_BIT == 0);
        is_own
            && private_home::holds(&home.join(path), home)
            && !SHARED_BY_TOOLS.iter().any(|it| path == Path::new(it))
    };
    let mut found = Vec::new();
    for parent in SHARED_BY_TOOLS.iter().chain(&[""]).map(Path::new) {
        if parent.ancestors().all(is_directory) {
            let entries = home.join(parent).read_dir().into_iter().flatten().flatten();
            found.extend(entries.map(|entry| parent.join(entry.file_name())).filter(is_tools));
        }
    }
    found
}

/// What cannot be kept is only made again.
fn keep_and_remove(home: &Path, kept: &Path) {
    for tool in tools_in(home) {
        let place = kept.join(&tool);
        let _ = place.parent().map(std::fs::create_dir_all);
        let _ = std::fs::rename(home.join(&tool), place);
    }
    let _ = std::fs::remove_dir_all(home);
}

impl AgentHome {
    pub fn new(own: &Home, agent: &str) -> Result<Self> {
        let agents = own.cache.join("agents").join(agent);
        let (kept, launches) = (agents.join("home"), agents.join("launches"));
        make_private(&kept).and_then(|()| make_private(&launches))?;
        let make = || -> std::io::Result<Self> {
            let only_maker = File::open(&launches)?;
            only_maker.lock()?;
            // An editor ends its agents with a signal, which leaves them no time to tidy.
            for earlier in launches.read_dir()?.flatten().map(|entry| entry.path()) {
                if File::open(&earlier).is_ok_and(|lock| lock.try_lock().is_ok()) {
                    keep_and_remove(&earlier, &kept);
                }
            }
            let directory = tempfile::tempdir_in(&launches)?.keep();
            let lock = File::open(&directory)?;
            lock.lock()?;
            Ok(Self { directory, kept, _lock: lock })
        };
        make().doing(format_args!("make a home for the agent in {}", launches.display()))
    }

    /// Each kept directory's place in the user's home, and the directory.
    pub fn tools(&self, users_home: &Path) -> Vec<(PathBuf, PathBuf)> {
        tools_in(&self.kept)
            .iter()
            .map(|tool| (users_home.join(tool), self.kept.join(tool)))
            .collect()
    }

    /// Call when the agent's processes are gone.
    pub fn remove(&self) {
        keep_and_remove(&self.directory, &self.kept);
    }
}
