//! Saves the scope of an answer as rules.

use crate::caller::Caller;
use crate::locked::{self, LockedSession};
use crate::state::Broker;
use byleave_core::decide::Situation;
use byleave_core::history::Event;
use byleave_core::id::{RequestId, SessionId};
use byleave_core::ledger::Reconsider;
use byleave_core::page::{Query, items};
use byleave_core::request::{Request, Saving};
use byleave_core::rule::SavedRule;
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
        let rule = SavedRule {
            id: random_id(6)?,
            spec: spec.clone(),
            owner: session.owner.clone(),
            project: session.project.clone(),
            lifetime: saving.lifetime,
            session: session.id.clone(),
            turn: request.turn.clone(),
            created_at: locked.ledger.now(),
        };
        locked.write(move |store| store.add_rule(&rule));
        let outcome = format!("saved for {}", saving.lifetime);
        locked.ledger.log(locked.ledger.entry(Event::Rule, outcome, caller.name(), spec.shown()));
    }
    Ok(())
}

/// Settles the waiting requests that a scope, just saved with this request, covers.
pub(super) fn release_covered(broker: &Broker, saver: &Request) -> Result<()> {
    let owner = broker.session(&saver.session)?.owner;
    let waiting: Vec<Request> =
        items(broker.read(|store| store.page(None, &Query::open(MAX_RECONSIDERED)))?);
    let mut by_session: BTreeMap<SessionId, Vec<RequestId>> = BTreeMap::new();
    for request in waiting.into_iter().filter(|request| request.project == saver.project) {
        by_session.entry(request.session).or_default().push(request.id);
    }
    for (session, requests) in by_session {
        if broker.session(&session)?.owner != owner {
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
