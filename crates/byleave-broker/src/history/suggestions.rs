//! Suggests rules from the requests that were answered, and saves those that a person accepts.

use super::search;
use crate::caller::Caller;
use crate::gate::scopes;
use crate::locked;
use crate::log::report;
use crate::state::policies::LinkCheck;
use byleave_assess::git;
use byleave_core::history::{Activity, Kind, Outcome, Search};
use byleave_core::rule::{Lifetime, SavedRule};
use byleave_core::scope::{self, Answered, Suggestion};
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

/// Of one project, the newest.
const MAX_WEIGHED: u32 = 2000;

/// The newest first.
fn asked(caller: &Caller<'_>, project: Option<&OsText>) -> Result<Vec<Activity>> {
    let search = Search {
        project: project.map(ToString::to_string),
        kind: Some(Kind::Asked),
        ..Search::default()
    };
    search::activities(caller, call::Activities { search, after: None, limit: MAX_WEIGHED })
}

/// One project's suggestions, with the caller's newest session in it.
fn for_project(
    caller: &Caller<'_>,
    project: &OsText,
) -> Result<Option<(Session, Vec<Suggestion>)>> {
    let broker = caller.broker;
    let (mut answered, mut newest) = (Vec::new(), None);
    for activity in asked(caller, Some(project))? {
        let (session, mut entries) = broker.read(|store| {
            let session = store.session(activity.session.as_deref().unwrap_or_default())?;
            Ok((session, store.entries_of(activity.number, 1)?))
        })?;
        let session = session.filter(|it| it.owner == caller.name() && it.project == *project);
        let is_allowed = activity.outcome.broadly() == Outcome::Allowed;
        if let (Some(session), Some(basis)) = (session, entries.pop().and_then(|(_, it)| it.basis))
            && (is_allowed || activity.outcome == Outcome::Rejected)
        {
            answered.push(Answered {
                basis,
                session: session.id.clone(),
                summary: activity.summary,
                is_allowed,
            });
            newest.get_or_insert(session);
        }
    }
    let Some(session) = newest else { return Ok(None) };
    let policy = broker.policy(&session, LinkCheck::Now)?;
    let saved = broker.saved_rules(&broker.database)?;
    let lasting = saved.iter().filter(|(it, _)| {
        it.lifetime == Lifetime::Always && session.has_rule(it, "") && policy.admits(&it.spec)
    });
    let in_force = Vec::from_iter(policy.rules.iter().chain(lasting.map(|(_, rule)| rule)));
    // A remote session's paths are not this machine's.
    let looked_at = RefCell::new(HashMap::new());
    let holds_projects = |directory: &Path| {
        let look = || session.remote || git::holds_repositories(directory);
        *looked_at.borrow_mut().entry(directory.to_owned()).or_insert_with(look)
    };
    let mut suggestions =
        scope::suggest(&answered, &in_force, project, &session.home, &holds_projects);
    suggestions.retain(|suggestion| suggestion.rules.iter().all(|rule| policy.admits(rule)));
    Ok(Some((session, suggestions)))
}

/// For each project in which the caller was asked lately.
fn for_each_project(caller: &Caller<'_>) -> Result<Vec<(Session, Vec<Suggestion>)>> {
    let projects =
        BTreeSet::from_iter(asked(caller, None)?.into_iter().filter_map(|it| it.project));
    let mut all = Vec::new();
    for project in projects {
        match for_project(caller, &project) {
            Ok(found) => all.extend(found),
            // One project's broken policy must not hide the others' suggestions. Its own commands report it.
            Err(failure) if failure.code == Code::Failed => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(all)
}

fn for_one_or_each(
    caller: &Caller<'_>,
    project: Option<&OsText>,
) -> Result<Vec<(Session, Vec<Suggestion>)>> {
    match project {
        Some(project) => Ok(Vec::from_iter(for_project(caller, project)?)),
        None => for_each_project(caller),
    }
}

pub(crate) fn list(
    caller: &Caller<'_>,
    call::Suggestions { project }: call::Suggestions,
) -> Result<Vec<(OsText, Vec<Suggestion>)>> {
    let all = for_one_or_each(caller, project.as_ref())?.into_iter();
    Ok(all.map(|(session, suggestions)| (session.project, suggestions)).collect())
}

pub(crate) fn accept(
    caller: &Caller<'_>,
    call::AcceptSuggestion { id, project }: call::AcceptSuggestion,
) -> Result<Vec<SavedRule>> {
    caller.require_approver("change rules")?;
    for (session, suggestions) in for_one_or_each(caller, project.as_ref())? {
        let Some(suggestion) = suggestions.iter().find(|it| it.id.eq_ignore_ascii_case(&id)) else {
            continue;
        };
        return locked::change(caller.broker, &suggestion.session, |locked| {
            locked.sync();
            let saved = suggestion
                .rules
                .iter()
                .map(|spec| scopes::add_rule(locked, caller, spec, Lifetime::Always, None));
            saved.collect()
        })
        .inspect(|_| scopes::release_covered(caller.broker, &session).unwrap_or_else(report));
    }
    Err(Failure::not_found("suggestion", &id, "rules suggest"))
}
