//! Records what each turn changes in a workspace, and takes it back.
//!
//! A workspace is brought up to date before and after each action that can write. What differs in between belongs to
//! that action's turn; what differs at other times is the user's own, and is only noted. Git is never run or touched.

mod disk;
mod report;
mod tracker;

use byleave_core::checkpoint::{Change, Turn};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::{OsText, digest};
use byleave_core::{Failure, Result, Timestamp};
use byleave_store::Durability;
use byleave_store::checkpoints::Store;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tracker::Tracker;

/// Each takes an inotify instance, and memory for every file.
const MAX_TRACKED: usize = 16;
/// How long a workspace that could not be checkpointed is left alone.
const RETRY: Duration = Duration::from_secs(600);

/// Calls of one turn that start within this time run side by side.
const PARALLEL_SECONDS: i64 = 30;

/// An action that may be writing.
pub struct Window {
    pub turn: Turn,
    pub call: String,
    workspace: PathBuf,
    /// Work has gone on without it, as it does past a server, so what changes now may well be the user's.
    is_overtaken: bool,
    /// All that it can write, if that is known. Not every agent reports a file tool that failed, so its window can
    /// stay open for the rest of the turn.
    files: Option<HashSet<PathBuf>>,
}

impl Window {
    fn can_write(&self, workspace: &Path, file: &Path) -> bool {
        self.workspace == workspace
            && self.files.as_ref().is_none_or(|files| files.contains(&workspace.join(file)))
    }
}

pub struct Checkpoints {
    file: PathBuf,
    store: Option<Store>,
    trackers: BTreeMap<PathBuf, Tracker>,
    /// The newest is last.
    windows: Vec<Window>,
    /// When each failed, under which quota, and the sessions that have been told why.
    failed: HashMap<PathBuf, (Instant, u64, Failure, Vec<String>)>,
}

impl Checkpoints {
    pub fn new(file: PathBuf) -> Self {
        Self {
            file,
            store: None,
            trackers: BTreeMap::new(),
            windows: Vec::new(),
            failed: HashMap::new(),
        }
    }

    fn store(&mut self) -> Result<&mut Store> {
        let store = self.store.take().map_or_else(|| Store::open(&self.file), Ok)?;
        Ok(self.store.insert(store))
    }

    /// Call before an action that can write. Work goes on whatever happens here; a session is warned once.
    pub fn begin(
        &mut self,
        session: &Session,
        settings: &Settings,
        turn: &str,
        call: &str,
        summary: &str,
        files: Option<Vec<OsText>>,
    ) -> Option<String> {
        let (workspace, quota) = (
            session.workspace.to_path_buf(),
            settings.limits.checkpoints_mib.saturating_mul(1 << 20),
        );
        self.failed.retain(|failed, (at, then, ..)| {
            at.elapsed() < RETRY && (*failed != workspace || *then == quota)
        });
        if quota > 0 && !self.failed.contains_key(&workspace) {
            let id = digest(format!("{} {turn}", session.id))[..8].to_owned();
            let turn = Turn {
                id,
                session: session.id.to_string(),
                name: turn.to_owned(),
                summary: summary.to_owned(),
                at: Timestamp::now(),
            };
            match self.track(session, settings, quota).and_then(|()| self.update(&workspace)) {
                Ok(()) => {
                    for earlier in
                        self.windows.iter_mut().filter(|earlier| earlier.workspace == workspace)
                    {
                        earlier.is_overtaken |= earlier.turn.id != turn.id
                            || turn.at.duration_since(earlier.turn.at).as_secs() > PARALLEL_SECONDS;
                    }
                    self.windows.push(Window {
                        turn,
                        call: call.to_owned(),
                        workspace: workspace.clone(),
                        is_overtaken: false,
                        files: files
                            .map(|files| files.iter().map(|file| file.to_path_buf()).collect()),
                    });
                }
                Err(failure) => {
                    _ = self
                        .failed
                        .insert(workspace.clone(), (Instant::now(), quota, failure, Vec::new()))
                }
            }
        }
        let (.., failure, told) = self
            .failed
            .get_mut(&workspace)
            .filter(|(.., told)| !told.iter().any(|told| *told == session.id))?;
        told.push(session.id.to_string());
        Some(format!("this work cannot be undone, because {failure}"))
    }

    fn track(&mut self, session: &Session, settings: &Settings, quota: u64) -> Result<()> {
        let workspace = session.workspace.path();
        if self.trackers.get(workspace).is_none_or(|tracker| tracker.guarded != settings.guarded) {
            self.trackers.retain(|tracked, _| tracked.exists());
            if self.trackers.len() >= MAX_TRACKED {
                self.trackers.retain(|tracked, _| {
                    self.windows.iter().any(|window| window.workspace == *tracked)
                });
            }
            let own = self.file.parent().unwrap_or(&self.file).to_owned();
            let tracker = Tracker::load(
                workspace,
                &session.home,
                own,
                &settings.guarded,
                &self.store()?.read(),
            )?;
            self.trackers.insert(workspace.to_owned(), tracker);
        }
        self.trackers.get_mut(workspace).into_iter().for_each(|tracker| tracker.quota = quota);
        Ok(())
    }

    /// Call when actions have ended.
    pub fn end(&mut self, is_over: impl Fn(&Window) -> bool) {
        let workspaces: std::collections::BTreeSet<PathBuf> = self
            .windows
            .iter()
            .filter(|window| is_over(window))
            .map(|window| window.workspace.clone())
            .collect();
        for workspace in workspaces {
            // The next action finds the same failure, and reports it.
            let _ = self.update(&workspace);
        }
        self.windows.retain(|window| !is_over(window));
    }

    /// Gives each change to the newest action that can have made it, if any can.
    fn update(&mut self, workspace: &Path) -> Result<()> {
        let (Some(tracker), Some(store)) = (self.trackers.get_mut(workspace), &mut self.store)
        else {
            return Ok(());
        };
        let newest = self.windows.iter().rfind(|window| window.workspace == workspace);
        let quota = tracker.quota;
        let updated = store.change(Durability::Lazy, |records| {
            let changes: Vec<Change> =
                tracker.update(records, newest.map(|window| window.turn.at))?;
            let mut turns = HashSet::new();
            for change in &changes {
                let writer =
                    self.windows.iter().rfind(|window| window.can_write(workspace, &change.path));
                let Some(Window { turn, is_overtaken, .. }) = writer else { continue };
                if turns.insert(&turn.id) {
                    records.put_turn(workspace, turn)?;
                }
                records.add_change(
                    &turn.id,
                    Change { shared: change.shared || *is_overtaken, ..change.clone() },
                )?;
            }
            Ok(!changes.is_empty() && records.bytes_used()? > quota)
        });
        match updated {
            Ok(false) => Ok(()),
            Ok(true) => self.prune(workspace, quota),
            Err(failure) => {
                // What it remembers is ahead of what was stored.
                self.trackers.remove(workspace);
                Err(failure)
            }
        }
    }

    /// Frees a quarter of the quota, giving up the least first: unused content, idle workspaces, then old turns.
    fn prune(&mut self, workspace: &Path, quota: u64) -> Result<()> {
        self.trackers.retain(|tracked, _| {
            tracked == workspace || self.windows.iter().any(|window| window.workspace == *tracked)
        });
        let kept: Vec<PathBuf> = self.trackers.keys().cloned().collect();
        self.store()?.change(Durability::Lazy, |records| {
            let is_full = || {
                records
                    .drop_unused_objects()
                    .and_then(|()| Ok(records.bytes_used()? > quota / 4 * 3))
            };
            if is_full()? {
                records.forget_workspaces_but(
                    &kept.iter().map(PathBuf::as_path).collect::<Vec<_>>(),
                )?;
            }
            while is_full()? && records.forget_old_turns()? {}
            Ok(())
        })
    }
}
