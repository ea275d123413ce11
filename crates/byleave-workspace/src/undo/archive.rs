//! What the checkpoints of all workspaces share: one database, and the list of windows.
//!
//! No lock here is held while a workspace's files are listed, read or hashed.

use super::disk;
use super::windows::Windows;
use byleave_core::Result;
use byleave_core::settings::Limits;
use byleave_store::Durability;
use byleave_store::checkpoints::{Records, Store};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Archive {
    file: PathBuf,
    /// Opened on first use. It is locked before the others.
    store: Mutex<Option<Store>>,
    /// The workspaces whose stored files have not been pruned since they were loaded. It is locked before `windows`.
    loaded: Mutex<HashSet<PathBuf>>,
    windows: Mutex<Windows>,
    /// Held while journals are moved into the store, and locked before that.
    pub(super) importing: Mutex<()>,
    /// In bytes, as the policy of the last action had it.
    quota: AtomicU64,
}

impl Archive {
    pub fn new(file: PathBuf) -> Self {
        Self {
            file,
            store: Mutex::default(),
            loaded: Mutex::default(),
            windows: Mutex::default(),
            importing: Mutex::default(),
            quota: (Limits::default().checkpoints_mib << 20).into(),
        }
    }

    /// byleave's own state, which is never recorded.
    pub fn directory(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    pub(super) fn quota(&self) -> u64 {
        self.quota.load(Ordering::Relaxed)
    }

    pub fn set_quota(&self, quota: u64) {
        self.quota.store(quota, Ordering::Relaxed);
    }

    /// The quota, or less, so that the checkpoints never take more of a disk than they leave free.
    pub(super) fn within_disk(&self, quota: u64) -> u64 {
        let taken = self.file.metadata().map_or(0, |file| file.len());
        quota.min(disk::free_space(self.directory()).saturating_add(taken) / 2)
    }

    pub fn windows(&self) -> MutexGuard<'_, Windows> {
        self.windows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn loaded(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_store<T>(&self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let mut slot = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        // Taken out, so that a panic closes it and thereby ends its transaction.
        let mut store = match slot.take() {
            Some(store) => store,
            None => Store::open(&self.file)?,
        };
        let result = work(&mut store);
        *slot = Some(store);
        result
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Records<'_>) -> Result<T>) -> Result<T> {
        self.with_store(|store| read(&store.read()))
    }

    pub(super) fn change<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Records<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with_store(|store| store.change(durability, change))
    }

    /// Past the quota, frees a quarter of it. The least is given up first: unused content, then idle workspaces
    /// other than this one, then old turns.
    pub(super) fn keep_within(&self, quota: u64, workspace: &Path) -> Result<()> {
        let quota = self.within_disk(quota);
        if self.read(|records| records.bytes_used())? <= quota {
            return Ok(());
        }
        self.change(Durability::Lazy, |records| {
            let is_full = || -> Result<bool> {
                records.drop_unused_objects()?;
                Ok(records.bytes_used()? > quota / 4 * 3)
            };
            if is_full()? {
                records.forget_workspaces_but(&self.unload_idle_but(workspace))?;
            }
            while is_full()? && records.forget_old_turns()? {}
            Ok(())
        })
    }

    /// Returns the workspaces that stay loaded.
    fn unload_idle_but(&self, workspace: &Path) -> Vec<PathBuf> {
        let mut loaded = self.loaded();
        let windows = self.windows();
        loaded.retain(|one| one == workspace || windows.iter().any(|open| open.workspace == *one));
        loaded.iter().cloned().collect()
    }
}
