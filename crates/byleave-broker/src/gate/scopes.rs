//! Saves the scope of an answer as rules.

use crate::caller::Caller;
use crate::gate::rules::context;
use crate::state::State;
use byleave_core::history::{Entry, Event};
use byleave_core::request::{Request, Saving};
use byleave_core::rule::SavedRule;
use byleave_core::scope::{self, WidePattern};
use byleave_core::session::Session;
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::random_id;

/// A very wide scope takes what `full-access` takes: an accepted warning, and an admin if it amounts to that mode.
fn check_width(session: &Session, saving: &Saving, caller: &Caller) -> Result<()> {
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

impl State {
    pub fn save_rules(
        &mut self,
        session: &Session,
        request: &Request,
        saving: &Saving,
        caller: &Caller,
    ) -> Result<()> {
        let covers = self.with_rules(session, &request.turn, |rules| {
            scope::covers(&saving.scope, &request.effects, context(session), rules)
        })?;
        if !covers {
            return Err(Failure::refusal(
                "that scope would not have allowed this request, so it was not saved",
            )
            .hint("the request still waits; allow it once")
            .code(Code::Invalid));
        }
        check_width(session, saving, caller)?;
        for spec in &saving.scope {
            let rule = SavedRule {
                id: random_id(6)?,
                spec: spec.clone(),
                owner: session.owner.clone(),
                project: session.project.clone(),
                lifetime: saving.lifetime,
                session: session.id.clone(),
                turn: request.turn.clone(),
                created_at: Timestamp::now(),
            };
            self.store.add_rule(&rule)?;
            self.store.log(&Entry::new(
                rule.created_at,
                Event::Rule,
                Some(&session.id),
                format!("saved for {}", saving.lifetime),
                &self.name_of(caller),
                spec.shown(),
            ))?;
        }
        Ok(())
    }
}
