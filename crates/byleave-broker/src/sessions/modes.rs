//! Who may change a session's mode, and what that ends.

use crate::caller::Caller;
use crate::state::State;
use byleave_core::action::Confinement;
use byleave_core::decide::Verdict;
use byleave_core::history::{Entry, Event};
use byleave_core::job::Job;
use byleave_core::mode::Mode;
use byleave_core::request::RequestState;
use byleave_core::session::Session;
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_store::{Durability, Selector};

impl State {
    pub fn set_mode(
        &mut self,
        id: &str,
        mode: Mode,
        warned: bool,
        caller: &Caller,
    ) -> Result<Session> {
        self.change_session(id, Durability::Synced, |state, session| {
            let mut session = state.enforce_role(session)?;
            if session.ended && session.remote {
                return Err(Failure::refusal("the session has ended").code(Code::Settled));
            }
            if mode == session.mode {
                return Ok(session);
            }
            if mode == Mode::FullAccess {
                caller.require(Role::Admin, "choose full-access")?;
            }
            if !mode.is_within(session.mode) {
                state.require_approver(caller, "loosen a mode")?;
            }
            if mode == Mode::FullAccess && !warned {
                let how = if session.remote || caller.user.is_some() {
                    "send `\"accept_warning\": true`"
                } else {
                    "pass --yes"
                };
                return Err(Failure::refusal(Mode::FULL_ACCESS_WARNING)
                    .hint(format!("{how} to accept that"))
                    .code(Code::Invalid));
            }
            session.admin = caller.name().filter(|_| mode == Mode::FullAccess).map(str::to_owned);
            state.change_mode(session, mode, &state.name_of(caller))
        })
    }

    /// Takes `full-access` from a session whose admin is one no more. The session has to be locked.
    pub fn enforce_role(&mut self, session: Session) -> Result<Session> {
        let Some(admin) = session.admin.clone().filter(|_| session.mode == Mode::FullAccess) else {
            return Ok(session);
        };
        if self.store.user(&admin)?.is_some_and(|user| user.role == Role::Admin) {
            return Ok(session);
        }
        let usual = self.rulebook.policy(&session, &self.store)?.settings.mode;
        self.change_mode(
            Session { admin: None, ..session },
            usual,
            &format!("the demotion of {admin}"),
        )
    }

    /// The session has to be locked.
    pub fn change_mode(&mut self, mut session: Session, mode: Mode, by: &str) -> Result<Session> {
        let before = std::mem::replace(&mut session.mode, mode);
        self.save_session(&session)?;
        self.store.log(&Entry::new(
            Timestamp::now(),
            Event::Mode,
            Some(&session.id),
            mode,
            by,
            format!("from {before} to {mode}"),
        ))?;
        self.withdraw(Selector::Session(&session.id), RequestState::ModeChanged)?;
        self.follow_ups.forget(|asking| asking.session == session.id);
        for job in
            self.store.open_jobs(Some(&session.id))?.iter().filter(|_| !before.is_within(mode))
        {
            // If the policy cannot be read, nothing shows that the job is within the mode.
            let runs_unasked = self
                .rule_on(&session, &job.turn, &job.effects)
                .is_ok_and(|ruling| ruling.verdict == Verdict::Allow);
            if exceeds(job, mode, runs_unasked) {
                self.cancel_job(job, "a change of mode")?;
            }
        }
        Ok(session)
    }
}

/// What a person approved stays approved, but nothing may go on writing in a session that is made read-only.
fn exceeds(job: &Job, mode: Mode, runs_unasked: bool) -> bool {
    let writes = job.writes || job.confinement == Confinement::Host;
    (mode == Mode::ReadOnly && writes) || (job.request.is_none() && !runs_unasked)
}
