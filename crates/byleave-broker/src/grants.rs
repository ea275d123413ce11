//! Grants from issue to claim, and the follow-ups that an approval answers.

use crate::state::{State, identify, random_id};

use byleave_core::action::{Confinement, Target};
use byleave_core::decide::Verdict;
use byleave_core::effect::Effect;
use byleave_core::grant::{self, ClaimError, Grant, GrantState};
use byleave_core::history::{Entry, Event};
use byleave_core::job::{Job, JobState};
use byleave_core::request::RequestState;
use byleave_core::seal::Terms;
use byleave_core::{Failure, Result, Timestamp};
use byleave_protocol::call::{Asking, Claimed, Outcome, Peeked};
use byleave_store::Durability;
use std::collections::{HashMap, VecDeque};

/// How many finished tickets and unused follow-ups are remembered. Forgetting one can only refuse or ask.
const MAX_REMEMBERED: usize = 2048;

struct Held {
    grant: Grant,
    asking: Asking,
    is_followed_up: bool,
}

#[derive(Default)]
pub(crate) struct Grants {
    unspent: HashMap<String, Held>,
    /// Only to say why a ticket is refused.
    finished: VecDeque<(String, ClaimError)>,
    follow_ups: VecDeque<(Asking, Vec<Effect>)>,
    /// Under ACP, Claude Code puts one question both to its hook and, by the call's id, to the editor.
    follow_ups_by_call: VecDeque<(Asking, Vec<Effect>)>,
}

fn remember<T>(queue: &mut VecDeque<T>, item: T) {
    queue.drain(..(queue.len() + 1).saturating_sub(MAX_REMEMBERED));
    queue.push_back(item);
}

impl Grants {
    pub fn issue(
        &mut self,
        asking: Asking,
        terms: Terms,
        request: Option<String>,
    ) -> Result<String> {
        let (ticket, now) = (random_id(26)?, Timestamp::now());
        self.finish(ClaimError::Expired, |held| now >= held.grant.expires_at);
        if terms.action.run.is_some() {
            remember(&mut self.follow_ups_by_call, (asking.clone(), terms.action.effects.clone()));
        }
        let grant = Grant {
            ticket: ticket.clone(),
            call: asking.call.clone(),
            request,
            terms,
            state: GrantState::Unspent,
            expires_at: now + grant::LIFETIME,
        };
        self.unspent.insert(ticket.clone(), Held { grant, asking, is_followed_up: false });
        Ok(ticket)
    }

    fn finish(&mut self, why: ClaimError, is_over: impl Fn(&Held) -> bool) {
        for (ticket, _) in self.unspent.extract_if(|_, held| is_over(held)) {
            remember(&mut self.finished, (ticket, why.clone()));
        }
    }

    pub fn void(&mut self, is_over: impl Fn(&Asking) -> bool) {
        self.finish(ClaimError::Void, |held| is_over(&held.asking));
        self.follow_ups.retain(|(asking, _)| !is_over(asking));
        self.follow_ups_by_call.retain(|(asking, _)| !is_over(asking));
    }

    pub fn expect_follow_up(&mut self, asking: Asking, effects: Vec<Effect>) {
        // An answer to the agent's own question is the last word on that call.
        if asking.key.is_some()
            && !effects.iter().any(|effect| {
                matches!(effect, Effect::Question | Effect::Command(_) | Effect::Opaque { .. })
            })
        {
            remember(&mut self.follow_ups_by_call, (asking.clone(), effects.clone()));
            remember(&mut self.follow_ups, (asking, effects));
        }
    }

    fn held(&self, ticket: &str) -> Result<&Held> {
        self.unspent.get(ticket).ok_or_else(|| {
            let known = self.finished.iter().find(|(finished, _)| finished == ticket);
            not_run(known.map_or(
                "this ticket is unknown, or died with an earlier broker".to_owned(),
                |(_, why)| why.to_string(),
            ))
        })
    }
}

fn not_run(why: impl std::fmt::Display) -> Failure {
    Failure::refusal(why).hint("nothing ran; ask for the action again")
}

impl State {
    pub fn peek(&self, ticket: &str) -> Result<Peeked> {
        let home = &self.home;
        let Held { grant, asking, .. } = self.grants.held(ticket)?;
        Ok(Peeked {
            directories: (home.config.clone().into(), home.cache.clone().into()),
            asking: asking.clone(),
            action: grant.terms.action.clone(),
            session: self.session(&asking.session)?,
        })
    }

    pub fn claim(&mut self, ticket: &str, targets: &[Target], peer: u32) -> Result<Claimed> {
        let Held { grant, asking, .. } = self.grants.held(ticket)?;
        let (mut session, now) = (self.session(&asking.session)?, Timestamp::now());
        let checked = grant.check(&session, targets, now);
        let (asking, request, action) =
            (asking.clone(), grant.request.clone(), &grant.terms.action);
        let (summary, effects, confinement) = (
            action.summary(),
            action.effects.clone(),
            action.run.as_ref().and(action.confinement()),
        );
        let (writes, widened) = action.profile().map_or((true, false), |profile| {
            (profile.write.len() + profile.granted_write.len() > 0, profile.is_widened())
        });
        let ruling = self.rule_on(&session, &asking.turn, &effects)?;
        let mut entry = Entry::new(
            now,
            Event::Claim,
            Some(&session.id),
            "claimed",
            request.as_ref().map_or(&ruling.by, |_| &self.owner),
            &summary,
        );
        entry.request = request.clone();

        let refusal = match checked {
            Err(ClaimError::Exposed) | Ok(()) if ruling.verdict == Verdict::Deny => {
                Some(Failure::refusal(ruling.denial().reason))
            }
            Ok(()) if request.is_some() || ruling.verdict == Verdict::Allow => None,
            Err(ClaimError::Exposed) | Ok(()) => {
                self.grants.finish(ClaimError::Void, |held| held.grant.ticket == ticket);
                return Ok(Claimed::AskAgain);
            }
            Err(error) => Some(not_run(error)),
        };
        if let Some(refusal) = refusal {
            self.store.change(Durability::Lazy, |records| {
                records.log(&Entry {
                    outcome: "refused".into(),
                    by: refusal.cause.clone(),
                    ..entry
                })
            })?;
            return Err(refusal);
        }

        let before = session.provenance;
        session.provenance = before.after(&effects);
        let new_job = |confinement: Confinement| -> Result<_> {
            let (holder, pidfd) = identify(peer)?;
            let Asking { session, turn, call, .. } = asking.clone();
            let job = Job {
                id: random_id(10)?,
                session,
                turn,
                call,
                request,
                summary,
                effects: effects.clone(),
                confinement,
                writes,
                widened,
                holder,
                state: JobState::Running,
                status: None,
                started_at: now,
                ended_at: None,
            };
            Ok((job, pidfd))
        };
        let job = confinement.map(new_job).transpose()?;
        entry.job = job.as_ref().map(|(job, _)| job.id.clone());
        self.store.change(Durability::Lazy, |records| {
            if session.provenance != before {
                records.put_session(&session, now)?;
            }
            job.iter().try_for_each(|(job, _)| records.add_job(job))?;
            records.log(&entry)
        })?;
        self.grants.finish(ClaimError::Spent, |held| held.grant.ticket == ticket);
        match job {
            Some(job) => {
                self.jobs.insert(job.0.id.clone(), job);
                self.reaper.wake();
            }
            None => self.grants.expect_follow_up(asking, effects),
        }
        self.changed(false);
        Ok(Claimed::Spent(entry.job))
    }

    pub fn follow_up(
        &mut self,
        session: &str,
        turn: &str,
        ticket: Option<&str>,
        call: Option<&str>,
        key: &str,
    ) -> Result<Option<Outcome>> {
        let session = self.session(session)?;
        let effects = match ticket {
            Some(ticket) => self
                .grants
                .unspent
                .get_mut(ticket)
                .filter(|held| held.asking.session == session.id && !held.is_followed_up)
                .map(|held| {
                    held.is_followed_up = true;
                    held.grant.terms.action.effects.clone()
                }),
            None => {
                let fits = |asking: &Asking| {
                    asking.session == session.id
                        && call.map_or(
                            asking.turn == turn && asking.key.as_deref() == Some(key),
                            |call| asking.call == call,
                        )
                };
                let expected = if call.is_some() {
                    &mut self.grants.follow_ups_by_call
                } else {
                    &mut self.grants.follow_ups
                };
                expected
                    .iter()
                    .position(|(asking, _)| fits(asking))
                    .and_then(|index| expected.remove(index))
                    .map(|(_, effects)| effects)
            }
        };
        let Some(effects) = effects else { return Ok(None) };
        let ruling = self.rule_on(&session, turn, &effects)?;
        if ruling.verdict != Verdict::Deny {
            return Ok(Some(Outcome::Allowed));
        }
        let summary = effects.iter().map(Effect::part).collect::<Vec<_>>().join(", ");
        let entry = Entry::new(
            Timestamp::now(),
            Event::Decision,
            Some(&session.id),
            Verdict::Deny,
            &ruling.by,
            byleave_core::text::shorten(&summary, 2000),
        );
        self.store.change(Durability::Lazy, |records| records.log(&entry))?;
        Ok(Some(Outcome::Refused(ruling.denial())))
    }

    pub fn done(&mut self, session: &str, call: &str, key: &str) {
        for expected in [&mut self.grants.follow_ups, &mut self.grants.follow_ups_by_call] {
            expected.retain(|(asking, _)| asking.session != session || asking.call != call);
        }
        let is_question = |effects: &[Effect]| effects.contains(&Effect::Question);
        self.end_requests(RequestState::AnsweredInAgent, |waiting| {
            waiting.asking.session == session
                && waiting.asking.key.as_deref() == Some(key)
                && is_question(&waiting.full.request.effects)
        });
    }

    pub fn awaits_claim(&self, launch: &str) -> Result<bool> {
        let now = Timestamp::now();
        for held in self
            .grants
            .unspent
            .values()
            .filter(|held| held.grant.terms.action.run.is_some() && now < held.grant.expires_at)
        {
            if self.session(&held.asking.session)?.launch.as_deref() == Some(launch) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
