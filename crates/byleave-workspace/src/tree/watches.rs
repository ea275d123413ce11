//! One tree's event queue, and the directories that it watches.

use super::budget::{Budget, Priority};
use super::paths::remove_tree;
use byleave_host::os::file_events::{Coverage, FileEvent, FileEvents, WatchId};
use byleave_host::os::mounts::MountsAround;
use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What has happened at a path.
pub enum Happening {
    /// It was created, removed or renamed.
    Replaced,
    Written,
    /// It is a directory, which may have become readable or unreadable.
    PermissionsChanged,
}

/// The kernel has no more watches for this user.
pub struct Exhausted;

/// A directory is watched only if its parent is. So whatever takes its place is always reported.
pub struct Watches {
    root: PathBuf,
    budget: Arc<Budget>,
    events: FileEvents,
    mounts: MountsAround,
    ids: BTreeMap<PathBuf, WatchId>,
    paths: HashMap<WatchId, PathBuf>,
}

impl Watches {
    pub fn new(root: &Path, budget: &Arc<Budget>) -> Option<Self> {
        if !budget.take_queue() {
            return None;
        }
        let (Ok(events), Ok(mounts)) = (FileEvents::new(), MountsAround::new(root)) else {
            budget.return_queue();
            return None;
        };
        let (root, budget) = (root.to_owned(), Arc::clone(budget));
        Some(Self { root, budget, events, mounts, ids: BTreeMap::new(), paths: HashMap::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Says whether the directory is watched from now on.
    pub fn add(
        &mut self,
        directory: &Path,
        coverage: Coverage,
        priority: Priority,
    ) -> Result<bool, Exhausted> {
        if let Some(known) = self.ids.get(directory) {
            let id = self.events.watch(directory, coverage).ok();
            // Another directory has taken this path, and the event that says so is still waiting.
            if let Some(stray) = id.filter(|id| !self.paths.contains_key(id)) {
                self.events.unwatch(stray);
            }
            return Ok(id == Some(*known));
        }
        let has_watched_parent = directory.parent().is_some_and(|up| self.ids.contains_key(up));
        if !(has_watched_parent || directory == self.root)
            || !self.budget.take_watch(self.ids.len(), priority)
        {
            return Ok(false);
        }
        match self.events.watch(directory, coverage) {
            // After a rename or through a bind mount, the directory may be watched under another path.
            Ok(id) if !self.paths.contains_key(&id) => {
                self.ids.insert(directory.to_owned(), id);
                self.paths.insert(id, directory.to_owned());
                Ok(true)
            }
            refused => {
                self.budget.return_watches(1);
                match refused {
                    Err(error) if error.kind() == ErrorKind::StorageFull => Err(Exhausted),
                    _ => Ok(false),
                }
            }
        }
    }

    /// Stops watching a directory and all below it.
    pub fn remove(&mut self, directory: &Path) {
        for (_, id) in remove_tree(&mut self.ids, directory) {
            self.paths.remove(&id);
            self.events.unwatch(id);
            self.budget.return_watches(1);
        }
    }

    /// What has happened since the last call. `None` if that is not known.
    pub fn take_happenings(&mut self) -> Option<Vec<(PathBuf, Happening)>> {
        let mut happenings = Vec::new();
        let mut is_complete = !self.mounts.have_changed();
        self.events.drain(|event| {
            let (id, name, happening) = match event {
                FileEvent::Name(id, name) => (id, Some(name), Happening::Replaced),
                FileEvent::Content(id, name) => (id, Some(name), Happening::Written),
                FileEvent::Attributes(id) => (id, None, Happening::PermissionsChanged),
                FileEvent::Ended(id) => (id, None, Happening::Replaced),
                FileEvent::Lost => {
                    is_complete = false;
                    return;
                }
            };
            if let Some(directory) = self.paths.get(&id) {
                let path = name.map_or_else(|| directory.clone(), |name| directory.join(name));
                happenings.push((path, happening));
            }
        });
        is_complete.then_some(happenings)
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.budget.return_watches(self.ids.len());
        self.budget.return_queue();
    }
}
