//! Saves the scope of an answer as rules.

use crate::caller::Caller;
use crate::locked::{self, LockedSession};
use crate::state::Broker;
use byleave_core::decide::Situation;
use byleave_core::history::{Entry, Event};
use byleave_core::id::{RequestId, SessionId};
use byleave_core::ledger::Reconsider;
use byleave_core::page::{Query, items};
use byleave_core::request::{Request, Saving};
use byleave_core::rule::{Lifetime, RuleSpec, SavedRule};
use byleave_core::scope::{self, WidePattern};
use byleave_core::session::Session;
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result};
use byleave_host::id::random_id;
use std::collections::BTreeMap;

const MAX_RECONSIDERED: u32 = 20_000;
/// In one change, since each reads its request's whole action.
const BATCH: usize = 50;

/// A very wide scope takes what `full-access` takes: an accepted warning, and an admin if it amounts to that mode.
fn check_width(session: &Session, saving: &Saving, caller: &Caller<'_>) -> Result<()> {
    let wide = scope::wide_patterns(&saving.scope, &session.workspace, &session.home);
    if wide.iter().any(|pattern| pattern.access.amounts_to_full_access()) {
        caller.require(Role::Admin, "save a scope that amounts to full-access")?;
    }
    if wide.is_empty() || saving.accepts_warning {
        return Ok(());
    }
    let warnings: Vec<String> = wide.iter().map(WidePattern::warning).collect();
    Err(Failure::refusal(warnings.join("; "))
        .hint("the request still waits; narrow the scope, or send `\"accept_warning\": true`")
        .code(Code::WideScope))
}

pub(super) fn save(
    locked: &mut LockedSession<'_>,
    caller: &Caller<'_>,
    request: &Request,
    saving: &Saving,
) -> Result<()> {
    let (session, rules) = (locked.session().clone(), locked.ledger.rules(&request.turn)?);
    if !scope::covers(&saving.scope, &request.effects, Situation::of(&session), &rules) {
        let cause = "that scope would not have allowed this request, so it was not saved";
        return Err(Failure::refusal(cause)
            .hint("the request still waits; allow it once")
            .code(Code::Invalid));
    }
    check_width(&session, saving, caller)?;
    for spec in &saving.scope {
        add_rule(locked, caller, spec, saving.lifetime, Some(request))?;
    }
    Ok(())
}

/// `request` is the one whose answer saves it.
pub(crate) fn add_rule(
    locked: &mut LockedSession<'_>,
    caller: &Caller<'_>,
    spec: &RuleSpec,
    lifetime: Lifetime,
    request: Option<&Request>,
) -> Result<SavedRule> {
    locked.locks()?.check_rules([spec]).map_err(|refusal| refusal.hint("allow it once instead"))?;
    let session = locked.session();
    let rule = SavedRule {
        id: random_id(6)?,
        spec: spec.clone(),
        owner: session.owner.clone(),
        project: session.project.clone(),
        lifetime,
        session: session.id.clone(),
        session_title: session.title(),
        agent: session.agent.clone(),
        subagent: request.and_then(|request| request.subagent.clone()),
        turn: request.map(|request| request.turn.clone()).unwrap_or_default(),
        created_at: locked.ledger.now(),
    };
    let outcome = format!("saved for {lifetime}");
    let entry = locked.ledger.entry(Event::Rule, outcome, &caller.person(), spec.shown());
    locked.ledger.log(Entry { rules: vec![rule.as_deciding()], ..entry });
    let stored = rule.clone();
    locked.write(move |store| store.add_rule(&stored));
    Ok(rule)
}

/// Settles the waiting requests that a rule, just saved in this session, covers.
pub(crate) fn release_covered(broker: &Broker, saver: &Session) -> Result<()> {
    let waiting: Vec<Request> =
        items(broker.read(|store| store.page(None, &Query::open(MAX_RECONSIDERED)))?);
    let mut by_session: BTreeMap<SessionId, Vec<RequestId>> = BTreeMap::new();
    let may_be_covered = |it: &Request| it.project == saver.project && it.machine.is_none();
    for request in waiting.into_iter().filter(may_be_covered) {
        by_session.entry(request.session).or_default().push(request.id);
    }
    for (session, requests) in by_session {
        if broker.session(&session)?.owner != saver.owner {
            continue;
        }
        for batch in requests.chunks(BATCH) {
            locked::change(broker, &session, |locked| {
                batch.iter().try_for_each(|id| locked.apply(Reconsider(id.clone())))
            })?;
        }
    }
    Ok(())
}
