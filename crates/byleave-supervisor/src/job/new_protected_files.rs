//! Deals with the protected files that appeared during a job.

use super::broker::Broker;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::action::Profile;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_core::{Context, Result, Timestamp};
use byleave_protocol::call::{ApprovedWrites, ScanWorkspace};
use byleave_workspace::new_protected_files;
use std::collections::HashSet;
use std::time::SystemTime;

const MAX_NAMED: usize = 10;

/// Returns what to tell the model. Those that are only reported are `known` from then on.
pub fn check(
    broker: &impl Broker,
    session: &Session,
    profile: &Profile,
    known: &mut HashSet<OsText>,
    started: SystemTime,
) -> Result<Vec<String>> {
    let scan = ScanWorkspace { session: session.id.clone(), root: session.workspace.clone() };
    let mut appeared = new_protected_files::taking_effect(&broker.call(&scan)?);
    let is_granted = |path: &OsText| {
        let mut granted = profile.granted_write.iter();
        granted.any(|granted| path.starts_with(granted) || granted.starts_with(path))
    };
    appeared.retain(|path| !known.contains(path) && !is_granted(path));
    if appeared.is_empty() {
        return Ok(Vec::new());
    }
    // Another action may have been allowed to write it meanwhile.
    let since = Timestamp::try_from(started).doing("read the clock")?;
    let approved = broker.call(&ApprovedWrites { session: session.id.clone(), since })?;
    let guard = SensitivePaths::new(&profile.guarded);
    let mut notes = Vec::new();
    for path in
        appeared.iter().filter(|path| !approved.iter().any(|approved| approved.starts_with(path)))
    {
        let note = match new_protected_files::set_aside(path, &guard, &session.home, started) {
            Some(aside) => format!(
                "{path} is protected, so it was renamed to {}; ask for it with `byleave exec --write`",
                aside.display()
            ),
            None => {
                known.insert(path.clone());
                format!(
                    "{path} appeared while this command ran. It can take effect outside the \
                        sandbox, so the user should look at it"
                )
            }
        };
        notes.push(note);
    }
    notes.truncate(MAX_NAMED);
    Ok(notes)
}
