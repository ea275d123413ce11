//! What a sandbox gets to see.

use byleave_core::text::OsText;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What stands at one path in the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    /// A file or tree of the host. No part of `source` but the last may be a symbolic link.
    Bind {
        #[serde(with = "any_path")]
        source: PathBuf,
        writable: bool,
    },
    /// Covers what is there with an empty directory or a short notice.
    Hide,
    /// A read-only directory with nothing in it but what the view puts there.
    Empty,
    /// An empty, writable directory that goes with the sandbox.
    Temporary,
    /// A read-only file with this content, in place of any that is there.
    File(String),
    /// The same, in place of a file that must not be seen whole.
    Redacted(String),
    /// These two are made only where nothing of the host's is mounted.
    Link(#[serde(with = "any_path")] PathBuf),
    Directory,
}

impl Mount {
    /// Whether what it covers is a secret.
    pub fn hides(&self) -> bool {
        matches!(self, Self::Hide | Self::Redacted(_))
    }
}

/// A directory that shows several as one. It is there for all of a network's sandboxes to bind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layered {
    /// These are never changed. The first one that has a name counts.
    pub below: Vec<OsText>,
    pub changes: OsText,
    /// For the kernel, on the same file system as the changes.
    pub work: OsText,
    pub merged: OsText,
}

/// A file or tree of the host's that a running program comes to see, at the same path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extension {
    pub path: OsText,
    pub writable: bool,
    /// The secrets in it, each with what stands in its place.
    pub covers: Vec<(OsText, Mount)>,
}

/// Everything that a sandbox can see, beside `/dev` and `/proc`. Paths sort parents first.
pub type View = BTreeMap<PathBuf, Mount>;

/// Whether a mount would be made in place where something of the host's is mounted, and so changes nothing.
pub fn is_in_vain(view: &View, path: &Path, mount: &Mount) -> bool {
    let is_made_in_place = matches!(mount, Mount::Link(_) | Mount::Directory);
    let mut above = path.ancestors().skip(1).filter_map(|parent| view.get(parent));
    is_made_in_place
        && matches!(
            above.find(|mount| **mount != Mount::Directory),
            Some(Mount::Bind { .. } | Mount::Link(_))
        )
}

/// Serde's own form of a path has to be UTF-8.
mod any_path {
    use byleave_core::text::OsText;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::path::{Path, PathBuf};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        OsText::from(path).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsText::deserialize(deserializer).map(|path| path.to_path_buf())
    }
}
