//! The actions that may be writing now.

use byleave_core::checkpoint::Turn;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Calls of one turn that start within this time run side by side.
const PARALLEL_SECONDS: i64 = 30;

/// An action that may be writing.
#[derive(Clone)]
pub struct Window {
    pub turn: Turn,
    pub call: String,
    pub(crate) workspace: PathBuf,
    pub(crate) id: WindowId,
    /// False until its checkpoint has been taken.
    is_open: bool,
    /// Work has gone on without it, as it does past a server, so what changes now may well be the user's.
    pub(super) is_overtaken: bool,
    pub(crate) recording: Recording,
    /// What journals have shown other actions to change meanwhile, relative to the workspace.
    changed_by_others: Arc<HashSet<PathBuf>>,
}

/// How an action's changes become known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recording {
    Scan,
    /// The broker keeps a journal of the files that a tool names.
    NamedFiles,
    /// Its write guard keeps a journal.
    Guard,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WindowId(u64);

impl Window {
    fn is_scanned_in(&self, workspace: &Path) -> bool {
        self.is_open && self.recording == Recording::Scan && self.workspace == workspace
    }

    pub(super) fn can_write(&self, relative: &Path) -> bool {
        !self.changed_by_others.contains(relative)
    }
}

/// Those of all workspaces.
#[derive(Default)]
pub struct Windows {
    /// The one that was opened last comes last among the open ones.
    all: Vec<Window>,
    last_id: u64,
}

impl Windows {
    pub fn iter(&self) -> impl Iterator<Item = &Window> {
        self.all.iter()
    }

    /// Lists a window before its checkpoint is taken, so that the end of its turn meanwhile does not miss it.
    pub fn announce(
        &mut self,
        workspace: &Path,
        turn: Turn,
        call: &str,
        recording: Recording,
    ) -> WindowId {
        self.last_id += 1;
        let id = WindowId(self.last_id);
        let (workspace, call) = (workspace.to_owned(), call.to_owned());
        let window = Window {
            turn,
            call,
            workspace,
            id,
            is_open: false,
            is_overtaken: false,
            recording,
            changed_by_others: Arc::default(),
        };
        self.all.push(window);
        id
    }

    /// Does nothing if the window has been closed since it was announced.
    pub fn open(&mut self, id: WindowId) {
        let Some(mut window) = self.close(id) else { return };
        for earlier in &mut self.all {
            if earlier.is_open && earlier.workspace == window.workspace {
                let seconds = window.turn.at.duration_since(earlier.turn.at).as_secs();
                earlier.is_overtaken |=
                    earlier.turn.id != window.turn.id || seconds > PARALLEL_SECONDS;
            }
        }
        window.is_open = true;
        self.all.push(window);
    }

    pub fn close(&mut self, id: WindowId) -> Option<Window> {
        let index = self.all.iter().position(|window| window.id == id)?;
        Some(self.all.remove(index))
    }

    /// The open ones whose changes a scan has to find. The newest is last.
    pub fn scanned_in(&self, workspace: &Path) -> Vec<Window> {
        self.all.iter().filter(|window| window.is_scanned_in(workspace)).cloned().collect()
    }

    /// Keeps a scan from giving these files to the actions that are running.
    pub fn leave_to_others(&mut self, workspace: &Path, changed: Vec<PathBuf>) {
        for window in self.all.iter_mut().filter(|window| window.is_scanned_in(workspace)) {
            Arc::make_mut(&mut window.changed_by_others).extend(changed.iter().cloned());
        }
    }
}
