//! Lets a session's commands use what the user has downloaded. What they add or change goes to a layer of their own.
//!
//! The kernel does not let two sessions write to one layer. So each takes the first of the project's layers that is
//! free, and sees the others below it.

use byleave_assess::{private_home, tool_files};
use byleave_core::session::Session;
use byleave_core::text::digest;
use byleave_core::{Context, Result};
use byleave_host::home::{self, Home};
use byleave_host::path::resolve;
use byleave_sandbox::Layered;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

/// The kernel limits the length of their list.
const MAX_OTHER_LAYERS: usize = 8;

#[derive(Default)]
pub struct Caches {
    /// Each with where a sandbox has it.
    pub layered: Vec<(PathBuf, Layered)>,
    _lock: Option<File>,
}

fn take_layer(layers: &Path) -> std::io::Result<(usize, File)> {
    let mut number = 0;
    loop {
        let lock = File::options()
            .append(true)
            .create(true)
            .open(layers.join(format!("{number}.lock")))?;
        match lock.try_lock() {
            Ok(()) => return Ok((number, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

impl Caches {
    /// `is_writable` tells the paths that a command could lead elsewhere.
    pub fn take(
        session: &Session,
        own: &Home,
        is_writable: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        let is_apart = |source: &Path| {
            let real = resolve(source);
            let mut others = own
                .directories()
                .into_iter()
                .chain([session.home.path(), session.workspace.path()]);
            !is_writable(source) && !others.any(|other| other.starts_with(&real))
        };
        let caches = Vec::from_iter(
            tool_files::caches(&session.home).filter(|cache| is_apart(&cache.source)),
        );
        if caches.is_empty() {
            return Ok(Self::default());
        }
        let layers = private_home::project_directory(session, own).join("layers");
        home::make_private(&layers)?;
        let (own_number, lock) = take_layer(&layers).doing("lock the project's caches")?;
        let mut layered = Vec::new();
        for cache in caches {
            let source = resolve(&cache.source);
            let name = &digest(source.as_os_str().as_encoded_bytes())[..8];
            let part =
                |number: usize, part: &str| layers.join(number.to_string()).join(name).join(part);
            let [changes, work, merged] =
                ["changes", "work", "merged"].map(|name| part(own_number, name));
            for directory in [&changes, &work, &merged] {
                std::fs::create_dir_all(directory)
                    .doing(format_args!("create {}", directory.display()))?;
            }
            let others = (0..MAX_OTHER_LAYERS)
                .filter(|number| *number != own_number)
                .map(|number| part(number, "changes"));
            let below =
                others.filter(|changes| changes.is_dir()).chain([source]).map(Into::into).collect();
            layered.push((
                cache.shown_at,
                Layered {
                    below,
                    changes: changes.into(),
                    work: work.into(),
                    merged: merged.into(),
                },
            ));
        }
        Ok(Self { layered, _lock: Some(lock) })
    }

    pub fn for_sandbox(&self) -> Vec<Layered> {
        self.layered.iter().map(|(_, layered)| layered.clone()).collect()
    }
}
