//! What takes requests, grants and jobs with it when it ends.

use super::record::{Record, Selector};
use super::state::{Ledger, Transition};
use crate::action::Confinement;
use crate::checkpoint::Turn;
use crate::history::{Entry, Event};
use crate::id::{JobId, RequestId, Ticket, TurnId};
use crate::job::{Job, JobEvent};
use crate::mode::Mode;
use crate::request::{ClaimReport, ClaimState, Request, RequestState};
use crate::rule::Verdict;
use crate::text::{one_line, shorten_end};
use crate::{Result, redact};

/// In characters.
const MAX_PROMPT: usize = 2000;
const MAX_TITLE: usize = 80;

/// Something has ended. Applying an ending twice does no harm, so one that could not be stored is tried again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A request, if it still waits, ends in this state, which is never `Allowed`.
    Request(RequestId, RequestState),
    /// A durable grant cannot be used, for this reason.
    Grant(Ticket, String),
    /// A local grant's claimant has failed or left, for this reason.
    Claim(Ticket, String),
    /// The broker that held this allowed request's grant is gone.
    Broker(RequestId),
    /// The user has stopped the agent, so the commands that have yet to claim do not run.
    Interrupt,
    Turn(TurnId),
    /// As `Turn`, where another broker may hold its grants. That one then voids all that it has for the session.
    SharedTurn(TurnId),
    Session,
}

impl Transition for Ending {
    type Outcome = ();

    fn reads(&self) -> Selector {
        match self {
            Self::Request(id, _) => Selector::Request(id.clone()),
            Self::Grant(ticket, _) => Selector::Grant(ticket.clone()),
            Self::Claim(..) | Self::Broker(_) | Self::Interrupt => Selector::Nothing,
            Self::Turn(turn) | Self::SharedTurn(turn) => Selector::Turn(turn.clone()),
            Self::Session => Selector::Session,
        }
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<()> {
        match self {
            Self::Request(id, state) => {
                match ledger.stored_request(&id).map(|stored| stored.request.clone()) {
                    Ok(request)
                        if request.state == RequestState::Waiting
                            && state != RequestState::Allowed =>
                    {
                        ledger.settle(&Request { state, ..request }, "byleave")
                    }
                    _ => Ok(()),
                }
            }
            Self::Grant(ticket, why) => ledger.void_where(|grant| grant.ticket == ticket, &why),
            Self::Claim(ticket, why) => ledger.give_up(&ticket, &why),
            Self::Broker(request) => {
                report_unused(ledger, request, RequestState::BrokerRestarted);
                // That broker may only have been silent.
                ledger.raise_epoch();
                Ok(())
            }
            Self::Interrupt => ledger.stop_started(),
            Self::Turn(turn) => ledger.end_turn(&turn),
            Self::SharedTurn(turn) => {
                // A remote session's grants are all stored.
                if !ledger.session.remote {
                    ledger.raise_epoch();
                }
                ledger.end_turn(&turn)
            }
            Self::Session => end_session(ledger),
        }
    }
}

fn report_unused(ledger: &mut Ledger<'_>, request: RequestId, why: RequestState) {
    ledger
        .records
        .push(Record::ClaimReported(request, ClaimReport::Unused(why.reason_for_grant())));
}

fn withdraw_all(ledger: &mut Ledger<'_>, why: RequestState) -> Result<()> {
    ledger.raise_epoch();
    ledger.memory.follow_ups.clear();
    ledger.withdraw(&Selector::Session, why)
}

fn cancel_jobs(
    ledger: &mut Ledger<'_>,
    is_over: impl Fn(&Ledger<'_>, &Job) -> bool,
    why: &str,
) -> Result<()> {
    let over = ledger.jobs.iter().filter(|job| job.state.is_open() && is_over(ledger, job));
    for id in over.map(|job| job.id.clone()).collect::<Vec<JobId>>() {
        ledger.advance(&id, &JobEvent::Cancel, why)?;
    }
    Ok(())
}

fn end_session(ledger: &mut Ledger<'_>) -> Result<()> {
    ledger.change_session(|session| {
        session.ended = true;
        session.turn = None;
        session.is_in_turn = false;
        session.stopped.clear();
    });
    withdraw_all(ledger, RequestState::SessionEnded)?;
    ledger.records.push(Record::SessionEnded);
    cancel_jobs(ledger, |_, _| true, "the end of its session")
}

/// Begins a turn of the main conversation, whose last turn has to be ended first.
pub struct BeginTurn {
    pub turn: TurnId,
    /// What the user has told the agent, if that is known.
    pub prompt: Option<String>,
    pub by: String,
}

impl Transition for BeginTurn {
    type Outcome = ();

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<()> {
        // People paste tokens into prompts, and a title is shown everywhere.
        let prompt = redact::text(&shorten_end(&self.prompt.unwrap_or_default(), MAX_PROMPT));
        let title = Some(shorten_end(&one_line(&prompt), MAX_TITLE)).filter(|it| !it.is_empty());
        ledger.change_session(|session| {
            session.turn = Some(self.turn.clone());
            session.is_in_turn = true;
            session.first_prompt = session.first_prompt.take().or(title);
            session.stopped.clear();
        });
        let entry = ledger.entry(Event::Turn, "began", &self.by, prompt.trim());
        ledger.log(Entry { turn: Some(Turn::id_of(&ledger.session, &self.turn)), ..entry });
        ledger.raise_epoch();
        Ok(())
    }
}

pub struct ChangeMode<'a> {
    pub mode: Mode,
    /// The server's admin on whose role the mode depends.
    pub admin: Option<String>,
    pub by: &'a str,
}

impl Transition for ChangeMode<'_> {
    type Outcome = ();

    fn reads(&self) -> Selector {
        Selector::Session
    }

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<()> {
        let (before, mode) = (ledger.session.mode, self.mode);
        ledger.change_session(|session| (session.mode, session.admin) = (mode, self.admin));
        ledger.log(ledger.entry(Event::Mode, mode, self.by, format!("from {before} to {mode}")));
        withdraw_all(ledger, RequestState::ModeChanged)?;
        if before.is_within(mode) {
            return Ok(());
        }
        cancel_jobs(ledger, exceeds_mode, "a change of mode")
    }
}

/// What a person approved stays approved, but nothing may go on writing in a session that is made read-only.
fn exceeds_mode(ledger: &Ledger<'_>, job: &Job) -> bool {
    let writes = job.writes || job.confinement == Confinement::Host;
    // If the policy cannot be read, nothing shows that the job is within the mode.
    let ruling = ledger.rule_on(&job.turn, &job.effects);
    let runs_unasked = ruling.is_ok_and(|ruling| ruling.verdict == Verdict::Allow);
    (ledger.session.mode == Mode::ReadOnly && writes) || (job.request.is_none() && !runs_unasked)
}

/// Brings memory into line with what other brokers have stored. It comes first in every ledger.
pub struct CatchUp {
    /// Those of memory's requests that no longer wait.
    pub settled: Vec<Request>,
}

impl Transition for CatchUp {
    type Outcome = ();

    fn apply(self, ledger: &mut Ledger<'_>) -> Result<()> {
        let is_outdated = ledger.memory.epoch != ledger.session.epoch;
        ledger.memory.epoch = ledger.session.epoch;
        for request in self.settled {
            let Some(action) = ledger.take_asked(&request.id) else { continue };
            if request.state == RequestState::Allowed && request.claim == Some(ClaimState::Pending)
            {
                ledger.issue(action, Some(&request))?;
            }
        }
        // This also ends the grants just issued, since their answers may have come before the epoch rose.
        if is_outdated {
            ledger.memory.follow_ups.clear();
            for grant in ledger.grants_where(|grant| grant.ask.is_local()) {
                let why = if ledger.session.ended {
                    RequestState::SessionEnded
                } else if ledger.session.mode != grant.ask.terms.mode {
                    RequestState::ModeChanged
                } else {
                    RequestState::TurnEnded
                };
                ledger.void(&grant, &why.reason_for_grant())?;
            }
        }
        Ok(())
    }
}
