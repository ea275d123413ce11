//! Reports the protected files that have appeared during a job in the plain tier, where nothing can prevent that.

use super::broker::Broker;
use crate::gate::scan_call;
use byleave_assess::sensitive_paths::holds_settings;
use byleave_core::Result;
use byleave_core::action::Profile;
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use std::collections::HashSet;

const MAX_NAMED: usize = 10;

/// What in a tree takes effect outside the sandbox.
pub fn taking_effect(scan: &WorkspaceScan) -> Vec<OsText> {
    let in_git = scan.git_directories.iter().flat_map(|directory| {
        ["config", "config.worktree", "commondir", "hooks"].map(|name| directory.join(name).into())
    });
    let listed = scan.protected.iter().filter(|path| !holds_settings(path)).cloned();
    listed.chain(in_git).filter(|path: &OsText| path.symlink_metadata().is_ok()).collect()
}

/// Returns what to tell the model and the user. Those files are `known` from then on.
pub fn check(
    broker: &impl Broker,
    session: &Session,
    profile: &Profile,
    known: &mut HashSet<OsText>,
) -> Result<Vec<String>> {
    let is_granted = |path: &OsText| {
        let mut granted = profile.granted_write.iter();
        granted.any(|granted| path.starts_with(granted) || granted.starts_with(path))
    };
    let mut notes = Vec::new();
    for root in profile.write.iter().filter(|root| root.is_dir()) {
        let scan = broker.call(&scan_call(&session.id, root))?;
        for path in taking_effect(&scan) {
            if known.insert(path.clone()) && !is_granted(&path) {
                notes.push(format!(
                    "{path} appeared while this command ran. It can take effect outside the \
                     sandbox, so the user should look at it"
                ));
            }
        }
    }
    if notes.len() > MAX_NAMED {
        let others = notes.drain(MAX_NAMED..).count();
        notes.push(format!("so did {others} more such files"));
    }
    Ok(notes)
}
