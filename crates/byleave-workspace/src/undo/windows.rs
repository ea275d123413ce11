//! The actions that may be writing now.

use byleave_core::checkpoint::Turn;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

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
    /// All that it can write, if that is known. Not every agent reports a file tool that failed, so its window can
    /// stay open for the rest of the turn.
    files: Option<HashSet<PathBuf>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WindowId(u64);

impl Window {
    pub(super) fn can_write(&self, relative: &Path) -> bool {
        self.files.as_ref().is_none_or(|files| files.contains(&self.workspace.join(relative)))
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
        files: Option<HashSet<PathBuf>>,
    ) -> WindowId {
        self.last_id += 1;
        let id = WindowId(self.last_id);
        let (workspace, call) = (workspace.to_owned(), call.to_owned());
        let window =
            Window { turn, call, workspace, id, is_open: false, is_overtaken: false, files };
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

    /// The newest is last.
    pub fn open_in(&self, workspace: &Path) -> Vec<Window> {
        let is_wanted = |window: &&Window| window.is_open && window.workspace == workspace;
        self.all.iter().filter(is_wanted).cloned().collect()
    }
}
