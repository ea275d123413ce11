//! The scans and checkpoints of all workspaces, with a lock for each workspace.

use crate::scan::{KnownSecrets, Scanner};
use crate::tree::{Budget, Tree};
use crate::undo::{Archive, Journal, JournalSettings, Recorder, Recording, Window, WindowId};
use crate::undo::{import, selection, turns};
use byleave_core::Result;
use byleave_core::checkpoint::{Selection, Turn, TurnReport};
use byleave_core::scan::{GitVariables, WorkspaceScan};
use byleave_core::session::Session;
use byleave_core::settings::{PathLists, Settings};
use byleave_core::text::OsText;
use std::collections::HashMap;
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
    /// Of the file tools that have not ended.
    journals: HashMap<WindowId, Journal>,
}

impl Workspace {
    /// Not every agent reports the end of a file tool, but one whose files have changed has run.
    fn finish_tools_that_have_run(&mut self) {
        for (_, journal) in self.journals.extract_if(|_, journal| journal.has_seen_a_change()) {
            // Nobody is left to warn.
            let _ = journal.finish();
        }
    }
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

    pub fn scan(
        &self,
        root: &Path,
        home: &Path,
        lists: &PathLists,
        git_variables: &GitVariables,
    ) -> Result<WorkspaceScan> {
        self.with_scanner(root, home, lists, |scanner, tree| {
            scanner.scan(tree, &self.known_secrets, git_variables)
        })
    }

    /// The secrets in a workspace. This leaves git's configuration aside, so it needs none of the user's variables.
    pub fn hidden_files(&self, root: &Path, home: &Path, lists: &PathLists) -> Result<Vec<OsText>> {
        self.with_scanner(root, home, lists, |scanner, tree| {
            scanner.scan_changes(tree, &self.known_secrets).map(|scan| scan.hidden)
        })
    }

    fn with_scanner<T>(
        &self,
        root: &Path,
        home: &Path,
        lists: &PathLists,
        scan: impl FnOnce(&mut Scanner, &mut Tree) -> T,
    ) -> T {
        self.with(root, |Workspace { tree, scanners, .. }| {
            let mut scanner = match scanners.iter().position(|kept| kept.is_for(home, lists)) {
                Some(index) => scanners.remove(index),
                None => Scanner::new(tree, root, home, lists),
            };
            let scan = scan(&mut scanner, tree);
            if scanners.len() >= MAX_SCANNERS {
                scanners.remove(0);
            }
            scanners.push(scanner);
            scan
        })
    }

    /// Call before an action that can write. `files` are all that it can write, if that is known, leaving aside what
    /// a write guard notes by itself. Work goes on whatever happens here; the result is a warning for the session.
    pub fn begin(
        &self,
        session: &Session,
        settings: &Settings,
        turn: Turn,
        call: &str,
        files: Option<Vec<OsText>>,
    ) -> Option<String> {
        let quota = settings.limits.checkpoints_mib.saturating_mul(1 << 20);
        if quota == 0 {
            return None;
        }
        self.archive.set_quota(quota);
        let recording = match &files {
            None => Recording::Scan,
            Some(files) if files.is_empty() => Recording::Guard,
            Some(_) => Recording::NamedFiles,
        };
        let root = &session.workspace;
        let window = self.archive.windows().announce(root, turn.clone(), call, recording);
        self.with(root, |workspace| {
            workspace.finish_tools_that_have_run();
            if recording == Recording::Scan {
                // A failure is reported to whoever asks for the changes.
                let _ = import::all(&self.archive);
                return workspace.recorder.begin(&mut workspace.tree, window, session, settings);
            }
            self.catch_up(root, workspace);
            self.archive.windows().open(window);
            let files = files.filter(|files| !files.is_empty())?;
            let mut journal = Journal::new(JournalSettings {
                state: self.archive.directory().to_owned(),
                home: session.home.to_path_buf(),
                workspace: root.to_path_buf(),
                roots: vec![root.to_path_buf()],
                unrecorded: Vec::new(),
                lists: settings.guarded.clone(),
                turn,
                quota,
            });
            let warning = journal.keep_all(&files);
            if self.archive.windows().iter().any(|open| open.id == window) {
                workspace.journals.insert(window, journal);
            }
            warning
        })
    }

    /// Call when actions have ended. `is_over` must not wait for anything.
    pub fn end(&self, is_over: impl Fn(&Window) -> bool) {
        let ended = Vec::from_iter(self.archive.windows().iter().filter(|it| is_over(it)).cloned());
        for window in &ended {
            if window.recording == Recording::Guard {
                self.archive.windows().close(window.id);
                continue;
            }
            self.with(&window.workspace, |workspace| {
                // Nobody is left to warn.
                let _ = workspace.journals.remove(&window.id).map(Journal::finish);
                self.catch_up(&window.workspace, workspace);
                self.archive.windows().close(window.id);
            });
        }
        if !ended.is_empty() {
            import::in_background(&self.archive);
        }
    }

    /// The turns that changed a workspace. The last to do so comes first.
    pub fn turns(&self, root: &Path) -> Result<Vec<Turn>> {
        self.with_current(root, |_| selection::turns(&self.archive, root))
    }

    pub fn report(&self, root: &Path, wanted: &Selection, with_diffs: bool) -> Result<TurnReport> {
        self.with_current(root, |_| turns::show(&self.archive, root, wanted, with_diffs))
    }

    pub fn undo(&self, root: &Path, wanted: &Selection) -> Result<TurnReport> {
        self.with_current(root, |Workspace { tree, recorder, .. }| {
            let undone = turns::undo(&self.archive, root, wanted);
            if self.is_being_scanned(root) {
                // The next action finds the same failure, and reports it.
                let _ = recorder.update_for_nobody(tree);
            }
            undone
        })
    }

    fn is_being_scanned(&self, root: &Path) -> bool {
        !self.archive.windows().scanned_in(root).is_empty()
    }

    /// Records what the actions that need a scan have changed so far. The next of them finds the same failure, and
    /// reports it.
    fn catch_up(&self, root: &Path, workspace: &mut Workspace) {
        if self.is_being_scanned(root) {
            let _ = import::all(&self.archive);
            let _ = workspace.recorder.update(&mut workspace.tree);
        }
    }

    /// As [`Self::with`], once the changes so far have been recorded.
    fn with_current<T>(
        &self,
        root: &Path,
        work: impl FnOnce(&mut Workspace) -> Result<T>,
    ) -> Result<T> {
        self.with(root, |workspace| {
            workspace.finish_tools_that_have_run();
            import::all(&self.archive)?;
            self.catch_up(root, workspace);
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
            journals: HashMap::new(),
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
