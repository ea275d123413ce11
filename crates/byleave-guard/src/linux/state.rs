//! What one job's guard works with.

use super::entry::Entry;
use super::made::{MadeDirectories, Maker};
use super::watchers::Watchers;
use crate::boundary::Boundary;
use crate::git_layout::Role;
use crate::question::{Answers, Gate};
use byleave_sandbox::GuardLink;
use byleave_workspace::Journal;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

/// One of git's files that the command writes in memory, until its content has been judged.
pub struct Draft {
    pub entry: Entry,
    pub role: Role,
    pub in_memory: File,
    pub is_new: bool,
}

#[derive(Default)]
pub struct KnownLinks {
    /// By inode, for the files with several names. Each is checked before it is believed.
    pub names: HashMap<u64, Vec<PathBuf>>,
    /// Whether a search would find no more.
    pub is_complete: bool,
    pub has_told: bool,
}

pub struct State {
    pub boundary: Boundary,
    pub secret_inodes: HashSet<u64>,
    /// The directories that the command has made outside its profile. Nothing in them was there before.
    pub made_outside: Vec<PathBuf>,
    pub answers: Answers,
    pub gate: Arc<dyn Gate>,
    pub link: Arc<GuardLink>,
    pub watchers: Watchers,
    /// `None` if undo is off.
    pub journal: Option<Journal>,
    pub made: Arc<MadeDirectories>,
    pub maker: Maker,
    pub drafts: Vec<Draft>,
    pub links: KnownLinks,
    /// Whether the user's other guards keep still during this call.
    pub is_alone: bool,
    /// The last path outside the profile that was not worth a question.
    pub passed_over: Option<PathBuf>,
}
