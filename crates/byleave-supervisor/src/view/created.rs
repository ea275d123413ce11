//! The paths that were granted to a command, and had to be made first.

use crate::tier::Tier;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::action::{Action, Profile};
use byleave_core::{Context, Result};
use std::path::{Path, PathBuf};

/// The files and directories that were made for a command to write to. They are removed unless it gets to run.
#[derive(Default)]
pub struct Created(Vec<PathBuf>);

impl Created {
    /// Only what exists can be mounted, so this creates the granted paths that do not. For an approved command only.
    pub fn for_grants(action: &Action, profile: &Profile, tier: Tier) -> Result<Self> {
        let mut created = Self::default();
        let sensitive = SensitivePaths::new(&profile.guarded);
        for path in &profile.granted_write {
            let is_directory = action.targets.iter().any(|target| {
                target.resolved == *path
                    && target.named.as_os_str().as_encoded_bytes().ends_with(b"/")
            });
            // There the command can create it, and git would not overwrite an empty stand-in.
            let is_open = |parent: &Path| {
                let is_protected =
                    |root| tier == Tier::Plain && sensitive.is_protected(parent, Some(root));
                parent.is_dir()
                    && profile
                        .write
                        .iter()
                        .any(|root| parent.starts_with(root) && !is_protected(root))
            };
            let is_guarded = tier == Tier::Guarded
                && !is_directory
                && profile.write.iter().any(|root| path.starts_with(root));
            if is_guarded || path.parent().is_some_and(is_open) {
                continue;
            }
            let missing: Vec<&Path> =
                path.ancestors().take_while(|above| above.symlink_metadata().is_err()).collect();
            for new in missing.into_iter().rev() {
                let made = if is_directory || new != path.path() {
                    std::fs::create_dir(new)
                } else {
                    std::fs::File::create_new(new).map(drop)
                };
                made.doing(format_args!("create {}", new.display()))?;
                created.0.push(new.to_owned());
            }
        }
        Ok(created)
    }

    pub fn keep(&mut self) {
        self.0.clear();
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            let _ = std::fs::remove_dir(path).or_else(|_| std::fs::remove_file(path));
        }
    }
}
