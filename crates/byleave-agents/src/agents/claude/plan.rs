//! Keeps plan mode from changing anything. Claude Code does that by asking, but byleave answers its questions about a
//! call that has passed the gate, and a wrapper does not show it what a command would do.

use super::settings;
use crate::payload::Payload;
use crate::project::Project;
use byleave_assess::assessor::Assessor;
use byleave_assess::place::resolve;
use byleave_core::effect::{Effect, Place};
use byleave_core::{Failure, Result};

pub fn is_planning(payload: &Payload) -> bool {
    payload.permission_mode.as_deref() == Some("plan")
}

/// Refuses an action that writes to anything but scratch space and the plans.
pub fn refuse_changes(assessor: &Assessor<'_>) -> Result<()> {
    let project = Project::of(assessor.places.session);
    let all = settings::read_all(&settings::files(&project))?;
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
