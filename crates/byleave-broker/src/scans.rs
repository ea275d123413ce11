//! Keeps the scans of the directories in use, so that no command has to walk a tree again.

use byleave_core::Result;
use byleave_core::scan::WorkspaceScan;
use byleave_core::settings::PathLists;
use byleave_core::text::OsText;
use byleave_host::home::Home;
use byleave_workspace::scan::{KnownSecrets, Scanner};

/// Each takes an inotify instance, of which a user has 128 by default.
const MAX_KEPT: usize = 32;

pub(crate) struct Scans {
    memory: KnownSecrets,
    /// By root, home and lists. The most recently used is last.
    kept: Vec<((OsText, OsText, PathLists), Scanner)>,
}

impl Scans {
    pub fn new(home: &Home) -> Result<Self> {
        Ok(Self {
            memory: KnownSecrets::kept_in(home.state.join("hidden-files"))?,
            kept: Vec::new(),
        })
    }

    pub fn scan(
        &mut self,
        root: OsText,
        home: OsText,
        guarded: PathLists,
    ) -> Result<WorkspaceScan> {
        self.kept.retain(|((root, ..), _)| root.exists());
        let key = (root, home, guarded);
        let mut scanner = match self.kept.iter().position(|(kept, _)| *kept == key) {
            Some(index) => self.kept.remove(index).1,
            None => Scanner::watching(&key.0, &key.1, &key.2),
        };
        let scan = scanner.scan(&mut self.memory);
        self.kept.push((key, scanner));
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT));
        scan
    }
}
