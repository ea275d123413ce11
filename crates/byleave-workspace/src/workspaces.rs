//! The scans and checkpoints of all workspaces, with a lock for each workspace.

use crate::scan::{KnownSecrets, Scanner};
use crate::tree::{Budget, Tree};
use crate::undo::{Archive, Recorder, Window, WindowId, report};
use byleave_core::checkpoint::{Turn, TurnReport};
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::settings::{PathLists, Settings};
use byleave_core::text::{OsText, digest};
use byleave_core::{Result, Timestamp};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Each takes memory for every file that undo records.
const MAX_KEPT: usize = 64;
/// A workspace that has not been used for this long gives way to a new one that needs its watches.
const LONG_IDLE: Duration = Duration::from_secs(600);
/// How many different lists of secrets and protected files a workspace keeps a scan for.
const MAX_SCANNERS: usize = 8;

/// A call waits only for other calls about the same workspace. Any directory that a sandbox shows counts as one.
pub struct Workspaces {
    /// Locked only to look one up.
    kept: Mutex<HashMap<PathBuf, Kept>>,
    budget: Arc<Budget>,
    known_secrets: KnownSecrets,
    archive: Arc<Archive>,
}

struct Kept {
    /// `None` until its first use, and after a panic in it.
    workspace: Arc<Mutex<Option<Workspace>>>,
    last_used: Instant,
}

struct Workspace {
    tree: Tree,
    /// The most recently used is last.
    scanners: Vec<Scanner>,
    recorder: Recorder,
}

impl Workspaces {
    /// `state` is the directory for what has to outlast the process.
    pub fn new(state: &Path) -> Result<Self> {
        Ok(Self {
            kept: Mutex::default(),
            budget: Arc::new(Budget::for_this_user()),
            known_secrets: KnownSecrets::kept_in(state.join("hidden-files"))?,
            archive: Arc::new(Archive::new(state.join("checkpoints.db"))),
        })
    }

    pub fn scan(&self, root: &Path, home: &Path, lists: &PathLists) -> Result<WorkspaceScan> {
        self.with(root, |Workspace { tree, scanners, .. }| {
            let mut scanner = match scanners.iter().position(|kept| kept.is_for(home, lists)) {
                Some(index) => scanners.remove(index),
                None => Scanner::new(tree, root, home, lists),
            };
            let scan = scanner.scan(tree, &self.known_secrets);
            if scanners.len() >= MAX_SCANNERS {
                scanners.remove(0);
            }
            scanners.push(scanner);
            scan
        })
    }

    /// Call before an action that can write. `files` are all that it can write, if that is known. Work goes on
    /// whatever happens here; the result is a warning for the session.
    pub fn begin(
        &self,
        session: &Session,
        settings: &Settings,
        turn: &str,
        call: &str,
        summary: &str,
        files: Option<Vec<OsText>>,
    ) -> Option<String> {
        if settings.limits.checkpoints_mib == 0 {
            return None;
        }
        let turn = Turn {
            id: digest(format!("{} {turn}", session.id))[..8].to_owned(),
            session: session.id.to_string(),
            name: turn.to_owned(),
            summary: summary.to_owned(),
            at: Timestamp::now(),
        };
        let files = files.map(|files| files.iter().map(|file| file.to_path_buf()).collect());
        let window = self.archive.windows().announce(&session.workspace, turn, call, files);
        self.with(&session.workspace, |Workspace { tree, recorder, .. }| {
            recorder.begin(tree, window, session, settings)
        })
    }

    /// Call when actions have ended. `is_over` must not wait for anything.
    pub fn end(&self, is_over: impl Fn(&Window) -> bool) {
        let mut ended: BTreeMap<PathBuf, Vec<WindowId>> = BTreeMap::new();
        for window in self.archive.windows().iter().filter(|window| is_over(window)) {
            ended.entry(window.workspace.clone()).or_default().push(window.id);
        }
        for (root, windows) in ended {
            self.with_current(&root, |_| {
                for window in windows {
                    self.archive.windows().close(window);
                }
            });
        }
    }

    /// The turns that changed a workspace. The last to do so comes first.
    pub fn turns(&self, root: &Path) -> Result<Vec<Turn>> {
        self.with_current(root, |_| report::turns(&self.archive, root))
    }

    /// By default, of the last turn that changed the workspace.
    pub fn report(&self, root: &Path, turn: Option<&str>, with_diffs: bool) -> Result<TurnReport> {
        self.with_current(root, |_| {
            let turn = report::find_turn(&self.archive, root, turn)?;
            report::describe_turn(&self.archive, root, turn, with_diffs)
        })
    }

    pub fn undo(&self, root: &Path, turn: &str) -> Result<TurnReport> {
        self.with_current(root, |Workspace { tree, recorder, .. }| {
            let turn = report::find_turn(&self.archive, root, Some(turn))?;
            let undone = report::undo(&self.archive, root, &turn);
            // The next action finds the same failure, and reports it.
            let _ = recorder.update_for_nobody(tree);
            undone
        })
    }

    /// As [`Self::with`], once the changes so far have been recorded.
    fn with_current<T>(&self, root: &Path, work: impl FnOnce(&mut Workspace) -> T) -> T {
        self.with(root, |workspace| {
            // The next action finds the same failure, and reports it.
            let _ = workspace.recorder.update(&mut workspace.tree);
            work(workspace)
        })
    }

    /// Works on a workspace under its lock.
    fn with<T>(&self, root: &Path, work: impl FnOnce(&mut Workspace) -> T) -> T {
        let shared = self.look_up(root);
        let mut slot = shared.lock().unwrap_or_else(PoisonError::into_inner);
        // Taken out, so that a panic leaves nothing half updated for the next call to trust.
        let mut workspace = slot.take().unwrap_or_else(|| Workspace {
            tree: Tree::new(root, Arc::clone(&self.budget)),
            scanners: Vec::new(),
            recorder: Recorder::new(root, Arc::clone(&self.archive)),
        });
        let result = work(&mut workspace);
        *slot = Some(workspace);
        result
    }

    fn look_up(&self, root: &Path) -> Arc<Mutex<Option<Workspace>>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let last_used = Instant::now();
        if let Some(found) = kept.get_mut(root) {
            found.last_used = last_used;
            return Arc::clone(&found.workspace);
        }
        let evicted = self.choose_to_evict(&kept).and_then(|idle| kept.remove(&idle));
        let workspace = Arc::default();
        kept.insert(root.to_owned(), Kept { workspace: Arc::clone(&workspace), last_used });
        // Ending its watches takes a while.
        drop(kept);
        drop(evicted);
        workspace
    }

    fn choose_to_evict(&self, kept: &HashMap<PathBuf, Kept>) -> Option<PathBuf> {
        let windows = self.archive.windows();
        let idle = kept.iter().filter(|(root, kept)| {
            Arc::strong_count(&kept.workspace) == 1
                && !windows.iter().any(|window| window.workspace == **root)
        });
        let (root, oldest) = idle.min_by_key(|(_, kept)| kept.last_used)?;
        let needs_queue = kept.len() >= self.budget.max_queues();
        let gives_way = needs_queue && oldest.last_used.elapsed() > LONG_IDLE;
        (gives_way || kept.len() >= MAX_KEPT).then(|| root.clone())
    }
}

#[cfg(test)]
mod tests;
