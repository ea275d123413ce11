//! The directories that a session's commands have made, which tells its own repositories from the user's.

use rustix::fs::{AtFlags, CWD, StatxFlags};
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

/// Beyond these, a new directory counts as the user's.
const MAX_DIRECTORIES: usize = 1_000_000;

/// The device, the inode and the time of birth, which tells it from a later one with that inode.
type Identity = (u32, u32, u64, i64, u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Maker(u64);

#[derive(Default)]
pub struct MadeDirectories {
    makers: Mutex<HashMap<Identity, Maker>>,
    last_maker: AtomicU64,
}

fn identify(base: impl AsFd, path: &Path) -> Option<Identity> {
    let wanted = StatxFlags::INO | StatxFlags::BTIME;
    let it = rustix::fs::statx(base, path, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()?;
    Some((
        it.stx_dev_major,
        it.stx_dev_minor,
        it.stx_ino,
        it.stx_btime.tv_sec,
        it.stx_btime.tv_nsec,
    ))
}

impl MadeDirectories {
    pub(super) fn new_maker(&self) -> Maker {
        Maker(self.last_maker.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn add(&self, parent: impl AsFd, name: &Path, maker: Maker) {
        let Some(identity) = identify(parent, name) else { return };
        let mut makers = self.makers.lock().unwrap_or_else(PoisonError::into_inner);
        if makers.len() < MAX_DIRECTORIES {
            makers.insert(identity, maker);
        }
    }

    pub fn has(&self, directory: &Path) -> bool {
        self.maker_of(directory).is_some()
    }

    pub(super) fn maker_of(&self, directory: &Path) -> Option<Maker> {
        let identity = identify(CWD, directory)?;
        self.makers.lock().unwrap_or_else(PoisonError::into_inner).get(&identity).copied()
    }
}
