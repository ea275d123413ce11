//! Notices when a program reads the notice that stands in for a hidden file.

use super::covers::Covers;
use super::root;
use byleave_host::os::file_events::{FileEvent, FileEvents};
use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

/// A command that reads more of them is searching.
const MAX_REPORTED: usize = 5;

pub struct HiddenReads {
    events: FileEvents,
    seen: HashSet<OsString>,
}

impl HiddenReads {
    /// `None` if nothing is hidden, or the user has no watches left.
    pub fn watch(covers: &Covers) -> Option<Self> {
        covers.hidden().next()?;
        let events = FileEvents::new().ok()?;
        events.watch_reads(Path::new(root::NOTICES)).ok()?;
        Some(Self { events, seen: HashSet::new() })
    }

    /// The files that have been read for the first time.
    pub fn take(&mut self, covers: &Covers) -> Vec<PathBuf> {
        let mut notices = Vec::new();
        self.events.drain(|event| {
            if let FileEvent::Name(_, name) = event
                && self.seen.len() < MAX_REPORTED
                && self.seen.insert(name.to_owned())
            {
                notices.push(Path::new(root::NOTICES).join(name));
            }
        });
        let file_behind = |notice: &PathBuf| {
            covers.hidden().find(|it| root::stand_in(root::NOTICES, it) == *notice)
        };
        notices.iter().filter_map(file_behind).cloned().collect()
    }
}

impl AsFd for HiddenReads {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
