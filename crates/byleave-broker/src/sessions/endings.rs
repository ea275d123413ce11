//! What takes requests, grants and jobs with it when it ends.

use crate::state::State;
use byleave_core::request::{Lifetime, RequestState};
use byleave_core::session::Session;
use byleave_core::{Code, Result};
use byleave_host::home;
use byleave_host::id::random_id;
use byleave_store::{Durability, Selector};

#[derive(Clone)]
pub(crate) enum Ending {
    Request(String, RequestState),
    Turn { session: String, turn: String },
    Session(String),
    Grants { session: String, tickets: Vec<String> },
}

impl State {
    /// If this cannot be written now, it is before anything else is, so what has ended never leads to a run.
    pub fn end(&mut self, ending: Ending) -> Result<()> {
        self.owed.push_back(ending);
        self.pay().inspect_err(|_| {
            self.watchers.wake(|_| true);
            self.reaper.wake();
        })
    }

    pub fn pay(&mut self) -> Result<()> {
        while let Some(ending) = self.owed.front().cloned() {
            // A rule that came back after a loss of power would allow again.
            let durability = if self.rulebook.has_passing_rules() {
                Durability::Synced
            } else {
                Durability::Lazy
            };
            match self.transact(durability, |state| state.write_ending(&ending)) {
                Err(failure) if failure.code == Code::Unavailable => return Err(failure),
                Err(failure) => crate::report(failure),
                Ok(()) => {}
            }
            self.owed.pop_front();
        }
        Ok(())
    }

    pub fn end_turn(&mut self, session: &str, turn: &str) -> Result<()> {
        self.end(Ending::Turn { session: session.into(), turn: turn.into() })
    }

    pub fn end_session(&mut self, id: &str) -> Result<()> {
        self.end(Ending::Session(id.into()))
            .inspect_err(|_| self.signal_holders(|job| job.session == id))
    }

    fn write_ending(&mut self, ending: &Ending) -> Result<()> {
        match ending {
            Ending::Request(id, why) => {
                let Some(request) = self.store.request(id)? else { return Ok(()) };
                self.store.lock_session(&request.session)?;
                let waiting = self
                    .store
                    .request(id)?
                    .filter(|request| request.state == RequestState::Waiting);
                waiting.map_or(Ok(()), |request| self.end_request(request, *why))
            }
            Ending::Turn { session, turn } => {
                self.store.lock_session(session)?;
                self.close_turn(session, turn)
            }
            Ending::Session(id) => self.change_session(id, Durability::Lazy, Self::close_session),
            Ending::Grants { session, tickets } => {
                self.store.lock_session(session)?;
                self.void_tickets(tickets)
            }
        }
    }

    /// Ends those of a session's grants that are unspent. The session has to be locked.
    pub fn void_tickets(&mut self, tickets: &[String]) -> Result<()> {
        for ticket in tickets {
            if let Some(grant) = self.store.unspent_grant(ticket)? {
                self.void_grant(&grant, "it was stopped before it could start")?;
            }
        }
        Ok(())
    }

    /// Ends the waiting requests and unspent grants. Their session has to be locked.
    pub fn withdraw(&mut self, selector: Selector<'_>, why: RequestState) -> Result<()> {
        for request in self.store.waiting(selector)? {
            self.end_request(request, why)?;
        }
        for grant in self.store.unspent_grants(selector)? {
            if why == RequestState::TurnEnded && self.spare(&grant)? {
                continue;
            }
            let reason = format!("its approval {}", why.description());
            self.void_grant(&grant, &reason)?;
            self.abandon(grant.ask.job.as_deref(), &reason)?;
        }
        Ok(())
    }

    pub fn close_turn(&mut self, session: &str, turn: &str) -> Result<()> {
        self.withdraw(Selector::Turn { session, turn }, RequestState::TurnEnded)?;
        self.follow_ups
            .forget(|asking| asking.session == session && asking.turn == turn && !asking.of_job);
        self.drop_rules(|rule| rule.lifetime == Lifetime::Turn && rule.applies_to(session, turn))
    }

    fn close_session(&mut self, session: Session) -> Result<()> {
        let session = Session { ended: true, turn: None, stopped: Vec::new(), ..session };
        let id = session.id.as_str();
        self.withdraw(Selector::Session(id), RequestState::SessionEnded)?;
        self.follow_ups.forget(|asking| asking.session == id);
        self.starts.forget_session(id);
        self.rulebook.forget(id);
        for job in self.store.open_jobs(Some(id))? {
            self.cancel_job(&job, "the end of its session")?;
        }
        self.drop_rules(|rule| rule.lifetime != Lifetime::Always && rule.session == id)?;
        byleave_protocol::supervisor::retire(&self.home, &session);
        let scratch = home::scratch_root().join(id);
        if !session.ephemeral
            && scratch.exists()
            && home::make_private(&home::scratch_root()).is_ok()
        {
            // Renamed first, so that a resumed session does not lose its new files.
            let doomed = scratch.with_extension(random_id(6)?);
            let _ = std::fs::rename(scratch, &doomed).and_then(|()| {
                std::thread::Builder::new().spawn(|| std::fs::remove_dir_all(doomed))
            });
        }
        self.save_session(&session)
    }
}
