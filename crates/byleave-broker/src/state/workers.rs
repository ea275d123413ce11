//! The workers that this broker has started for submitted code.

use crate::lock::lock;
use byleave_store::SERVERS;
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub(crate) struct Workers {
    /// The pool of the jobs that were submitted on this machine, whose workspaces are here.
    pub pool: String,
    /// How many servers are connected.
    pub servers: AtomicUsize,
    /// Whether a worker has shown that it can build a sandbox.
    pub has_sandbox: AtomicBool,
    pub crew: Mutex<Crew>,
    /// Held while a worker takes a job.
    pub taking: Mutex<()>,
}

/// By process id.
#[derive(Default)]
pub(crate) struct Crew {
    pub running: HashSet<u32>,
    /// Those that have not called yet.
    pub starting: HashSet<u32>,
}

impl Workers {
    pub fn new(pool: String) -> Self {
        Self {
            pool,
            servers: 0.into(),
            has_sandbox: false.into(),
            crew: Mutex::default(),
            taking: Mutex::default(),
        }
    }

    pub fn pools(&self) -> [&str; 2] {
        [&self.pool, if self.servers.load(Ordering::SeqCst) > 0 { SERVERS } else { &self.pool }]
    }

    pub fn note_call(&self, pid: u32) {
        lock(&self.crew).starting.remove(&pid);
    }

    pub fn note_exit(&self, pid: u32) {
        let mut crew = lock(&self.crew);
        crew.running.remove(&pid);
        crew.starting.remove(&pid);
    }
}
