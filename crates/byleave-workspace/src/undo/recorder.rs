//! Finds out by scanning what a host command, or one in the plain tier, has changed.
//!
//! A workspace is brought up to date before and after each such action. What differs in between belongs to that
//! action's turn; what differs at other times is someone else's, and is only noted.

use super::archive::Archive;
use super::tracker::Tracker;
use super::windows::{Window, WindowId};
use crate::tree::Tree;
use byleave_core::id::SessionId;
use byleave_core::session::Session;
use byleave_core::settings::{PathLists, Settings};
use byleave_core::{Failure, Result};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a workspace that could not be checkpointed is left alone.
const RETRY: Duration = Duration::from_secs(600);

/// The checkpoints of one workspace.
pub struct Recorder {
    root: PathBuf,
    archive: Arc<Archive>,
    tracker: Option<Tracker>,
    quota: u64,
    outage: Option<Outage>,
}

/// Why a workspace has no checkpoints for now.
struct Outage {
    since: Instant,
    failure: Failure,
    warned_sessions: HashSet<SessionId>,
}

impl Recorder {
    pub fn new(root: &Path, archive: Arc<Archive>) -> Self {
        Self { root: root.to_owned(), archive, tracker: None, quota: 0, outage: None }
    }

    /// Takes a checkpoint and opens the window. If that fails, each session gets one warning.
    pub fn begin(
        &mut self,
        tree: &mut Tree,
        window: WindowId,
        session: &Session,
        settings: &Settings,
    ) -> Option<String> {
        let quota = settings.limits.checkpoints_mib.saturating_mul(1 << 20);
        self.outage.take_if(|outage| outage.since.elapsed() >= RETRY || quota != self.quota);
        self.quota = quota;
        if self.outage.is_none() {
            let loaded = self.load(tree, &session.home, &settings.guarded);
            let Err(failure) = loaded.and_then(|()| self.update(tree)) else {
                self.archive.windows().open(window);
                return None;
            };
            let warned_sessions = HashSet::new();
            self.outage = Some(Outage { since: Instant::now(), failure, warned_sessions });
        }
        self.archive.windows().close(window);
        let Outage { failure, warned_sessions, .. } = self.outage.as_mut()?;
        let is_news = warned_sessions.insert(session.id.clone());
        is_news.then(|| format!("this work cannot be undone, because {failure}"))
    }

    fn load(&mut self, tree: &mut Tree, home: &Path, lists: &PathLists) -> Result<()> {
        self.drop_if_pruned();
        self.tracker.take_if(|tracker| tracker.lists != *lists);
        if self.tracker.is_none() {
            self.tracker = Some(Tracker::load(&self.root, home, lists, tree, &self.archive)?);
        }
        Ok(())
    }

    fn drop_if_pruned(&mut self) {
        if !self.archive.loaded().contains(&self.root) {
            self.tracker = None;
        }
    }

    /// Gives each change to the newest action that can have made it, if any can.
    pub fn update(&mut self, tree: &mut Tree) -> Result<()> {
        let windows = self.archive.windows().scanned_in(&self.root);
        self.update_for(tree, &windows)
    }

    /// Notes changes that no running action has made.
    pub fn update_for_nobody(&mut self, tree: &mut Tree) -> Result<()> {
        self.update_for(tree, &[])
    }

    fn update_for(&mut self, tree: &mut Tree, windows: &[Window]) -> Result<()> {
        self.drop_if_pruned();
        if let Some(mut tracker) = self.tracker.take() {
            tracker.update(tree, &self.archive, windows, self.archive.within_disk(self.quota))?;
            self.tracker = Some(tracker);
        }
        Ok(())
    }
}
