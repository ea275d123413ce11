//! Deals with the protected files that appeared during a job.

use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::action::Profile;
use byleave_core::effect::{Effect, Place};
use byleave_core::history::{Entry, Event};
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_core::{Context, Result, Timestamp};
use byleave_protocol::Client;
use byleave_protocol::call::History;
use byleave_supervisor::gate;
use byleave_workspace::new_protected_files;
use std::time::SystemTime;

const MAX_NAMED: usize = 10;

/// Returns what to tell the model.
pub fn check(
    client: &Client,
    session: &Session,
    profile: &Profile,
    before: &[OsText],
    started: SystemTime,
) -> Result<Vec<String>> {
    let mut appeared = new_protected_files::taking_effect(&gate::scan_workspace(
        client,
        &session.id,
        &session.workspace,
    )?);
    appeared.retain(|path| {
        !before.contains(path)
            && !profile
                .granted_write
                .iter()
                .any(|granted| path.starts_with(granted) || granted.starts_with(path))
    });
    if appeared.is_empty() {
        return Ok(Vec::new());
    }
    // Another action may have been allowed to write it meanwhile.
    let history = client.call(&History { limit: 1000, session: None })?;
    let since = Timestamp::try_from(started).doing("read the clock")?;
    let is_recent_claim = |entry: &&Entry| {
        entry.event == Event::Claim && entry.at >= since && entry.request.is_some()
    };
    let claimed: Vec<_> =
        history.iter().filter(is_recent_claim).map(|claim| &claim.request).collect();
    let allowed = history.iter().filter(|entry| {
        claimed.contains(&&entry.request) || (entry.outcome == "allow" && entry.at >= since)
    });
    let effects = allowed.filter_map(|entry| entry.basis.as_ref()).flat_map(|basis| &basis.effects);
    let approved: Vec<&OsText> = effects
        .filter_map(Effect::path)
        .filter(|(_, place)| *place == Place::Protected)
        .map(|(path, _)| path)
        .collect();
    let guard = SensitivePaths::new(&profile.guarded);
    let mut remarks = Vec::new();
    for path in
        appeared.iter().filter(|path| !approved.iter().any(|approved| approved.starts_with(path)))
    {
        let remark = match new_protected_files::set_aside(path, &guard, &session.home, started) {
            Some(aside) => format!(
                "{path} is protected, so it was renamed to {}; ask for it with `byleave exec --write`",
                aside.display()
            ),
            None => format!(
                "{path} appeared while this command ran. It can take effect outside the sandbox, so the user should look at it"
            ),
        };
        remarks.push(remark);
    }
    remarks.truncate(MAX_NAMED);
    Ok(remarks)
}
