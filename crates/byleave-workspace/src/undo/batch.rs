//! Stores a checkpoint in small transactions, so that other workspaces get their turn at the database.

use super::archive::Archive;
use super::windows::Window;
use byleave_core::Result;
use byleave_core::checkpoint::{Change, Version};
use byleave_store::Durability;
use byleave_store::checkpoints::Records;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 256;
const MAX_BYTES: usize = 1 << 20;

/// All that is stored for one file. It goes into one transaction, so that neither a crash nor pruning can part a
/// version from its content.
pub struct FileUpdate {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Its stamp and version. `None` if it is no longer recorded.
    pub seen: Option<(String, Version)>,
    pub content: Vec<u8>,
    pub change: Option<Change>,
}

pub struct Batch<'a> {
    archive: &'a Archive,
    workspace: &'a Path,
    /// Each change goes to the last of these that can have made it, if any can.
    windows: &'a [Window],
    pending: Vec<FileUpdate>,
    pending_bytes: usize,
    has_written: bool,
}

impl<'a> Batch<'a> {
    pub fn new(archive: &'a Archive, workspace: &'a Path, windows: &'a [Window]) -> Self {
        let pending = Vec::new();
        Self { archive, workspace, windows, pending, pending_bytes: 0, has_written: false }
    }

    pub fn push(&mut self, update: FileUpdate) -> Result<()> {
        self.pending_bytes += update.content.len();
        self.pending.push(update);
        if self.pending.len() >= MAX_FILES || self.pending_bytes >= MAX_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Does not touch the database if nothing was pushed.
    pub fn finish(mut self, quota: u64) -> Result<()> {
        if !self.pending.is_empty() {
            self.flush()?;
        }
        if self.has_written {
            self.archive.keep_within(quota, self.workspace)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let updates = std::mem::take(&mut self.pending);
        (self.pending_bytes, self.has_written) = (0, true);
        self.archive.change(Durability::Lazy, |records| self.write(records, updates))
    }

    fn write(&self, records: &Records<'_>, updates: Vec<FileUpdate>) -> Result<()> {
        let mut turns = HashSet::new();
        for FileUpdate { path, seen, content, change } in updates {
            if let Some(digest) = seen.as_ref().and_then(|(_, version)| version.digest()) {
                records.put_object(digest, &content)?;
            }
            records.put_file(self.workspace, &path, seen.as_ref())?;
            let Some(mut change) = change else { continue };
            let Some(writer) = self.windows.iter().rfind(|window| window.can_write(&path)) else {
                continue;
            };
            if turns.insert(&writer.turn.id) {
                records.put_turn(self.workspace, &writer.turn)?;
            }
            change.shared |= writer.is_overtaken;
            records.add_change(&writer.turn.id, change)?;
        }
        Ok(())
    }
}
