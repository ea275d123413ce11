//! Keeps plan mode from changing anything. Claude Code does that by asking, but byleave answers its questions about a
//! call that has passed the gate, and a wrapper does not show it what a command would do.

use super::settings;
use crate::hook_command::Hook;
use crate::payload::Payload;
use crate::project::Project;
use byleave_assess::assessor::Assessor;
use byleave_core::action::Confinement;
use byleave_core::effect::{Effect, Place};
use byleave_core::mode::Mode;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;

pub fn is_planning(payload: &Payload) -> bool {
    payload.permission_mode.as_deref() == Some("plan")
}

/// Refuses an action that writes to anything but scratch space and the plans, and a command that would reach the
/// host unasked under full access.
pub fn refuse_changes(hook: &Hook, assessor: &Assessor<'_>) -> Result<()> {
    let project = Project::of(assessor.places.session);
    let is_on_host = assessor.action.confinement() == Some(Confinement::Host);
    // In any other mode, the host takes the person's yes or a rule of theirs.
    if is_on_host && assessor.places.session.mode == Mode::FullAccess {
        return Err(Failure::refusal("plan mode changes nothing, and a command on the host could")
            .hint("run it in the sandbox, or present the plan with ExitPlanMode first"));
    }
    let mut files = settings::files(&project);
    files.extend(hook.launch_directory().map(|directory| directory.join(settings::LAUNCH_FILE)));
    let all = settings::read_all(&files)?;
    let plans = settings::effective(&all, "/plansDirectory")
        .and_then(|directory| directory.as_str())
        .map(|directory| resolve(&project.started_in.join(directory)));
    for effect in &assessor.action.effects {
        if let Effect::Write { path, place } = effect
            && *place != Place::Scratch
            && !plans.as_ref().is_some_and(|plans| path.starts_with(plans))
        {
            return Err(Failure::refusal(format!(
                "plan mode changes nothing, and this would change {path}"
            ))
            .hint("present the plan with ExitPlanMode first"));
        }
    }
    Ok(())
}
