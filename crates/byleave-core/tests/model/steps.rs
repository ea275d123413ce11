//! What can happen next. Each step applies a transition, and notes the truth beside it.

use crate::truth::{CANCELLED, Call, FENCED, FINAL, LIFETIME, Standing, Truth, Way};
use crate::world::{Gate, Guard, HERE, Kind, THERE, TOOL, View, World, at};
use byleave_core::action::{Action, Program, Run, Target};
use byleave_core::code::Language;
use byleave_core::effect::Effect;
use byleave_core::grant::{CallContext, Start};
use byleave_core::id::{RequestId, Ticket};
use byleave_core::job::{JobEvent, JobState, Lease};
use byleave_core::ledger::{
    AdvanceJob, AnswerRequest, BeginClaim, CancelJob, CatchUp, ChangeMode, Claim, Claimant,
    Claimed, Ending, FollowUp, Memory, Outcome, ReportStart, Source, Submit,
};
use byleave_core::mode::Mode;
use byleave_core::request::{Answer, Answerer, RequestState};
use byleave_core::session::Process;
use std::sync::Arc;

const END_OF_TIME: u8 = 3;
const CALL: &str = "call";
const TOKEN: u64 = 2;
/// Of a lease on an earlier job, which a heartbeat that is stopping still has.
const OLD_TOKEN: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Allow,
    AllowAnotherSeal,
    Reject,
    Stop,
}

/// What a claim meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meeting {
    NoChange,
    ChangedFile,
    DenyRule,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Tick,
    /// The same call each time, so the second supersedes the first.
    Submit,
    Answer {
        request: usize,
        reply: Reply,
        broker: usize,
    },
    Disconnect,
    BeginClaim,
    ReportStart,
    GiveUp,
    Claim {
        ticket: usize,
        meeting: Meeting,
    },
    FollowUp(Way),
    EndTurn,
    EndTurnElsewhere,
    Interrupt,
    /// Changes the mode, and changes it back, so that a claim cannot tell by the mode.
    FlipMode {
        broker: usize,
    },
    EndSession {
        broker: usize,
    },
    Resume,
    Restart,
    Cancel,
    Job(JobEvent),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct State {
    world: World,
    pub truth: Truth,
}

fn target(content: &str) -> Target {
    Target { named: "/file".into(), resolved: "/file".into(), content: Some(content.into()) }
}

fn show_start(view: &mut View, start: Start) {
    for grant in &mut view.memory.grants {
        Arc::make_mut(grant).start = start;
    }
}

impl State {
    pub fn new(kind: Kind) -> Self {
        Self { world: World::new(kind), truth: Truth::default() }
    }

    pub fn job_is(&self, state: JobState) -> bool {
        self.world.job.as_ref().is_some_and(|job| job.state == state)
    }

    pub fn steps(&self, kind: Kind) -> Vec<Step> {
        let (world, submissions) = (&self.world, self.truth.calls.len());
        let mut steps = vec![Step::EndTurn, Step::EndTurnElsewhere];
        steps.extend(
            (submissions < if kind == Kind::Submitted { 1 } else { 2 }).then_some(Step::Submit),
        );
        steps.extend((submissions > 0 && world.now < END_OF_TIME).then_some(Step::Tick));
        steps.extend(world.session.ended.then_some(Step::Resume));
        for broker in [HERE, THERE] {
            steps.extend([Step::FlipMode { broker }, Step::EndSession { broker }]);
            for request in 0..world.requests.len() {
                let replies = [Reply::Allow, Reply::AllowAnotherSeal, Reply::Reject, Reply::Stop];
                steps.extend(replies.map(|reply| Step::Answer { request, reply, broker }));
            }
        }
        for ticket in 0..world.tickets.len() {
            let meetings = [Meeting::NoChange, Meeting::ChangedFile, Meeting::DenyRule];
            steps.extend(meetings.map(|meeting| Step::Claim { ticket, meeting }));
        }
        if kind.is_local() {
            steps.extend([Step::Disconnect, Step::Restart]);
            steps.extend([Way::Ticket, Way::Call, Way::Key].map(Step::FollowUp));
        }
        if matches!(kind, Kind::Command | Kind::CommandInScope) {
            steps.extend([Step::BeginClaim, Step::ReportStart, Step::GiveUp, Step::Interrupt]);
        }
        if world.job.is_some() {
            steps.extend([Step::Cancel, Step::Job(JobEvent::Expire)]);
            for token in [OLD_TOKEN, TOKEN] {
                let renewal = JobEvent::Renew { token, until: at(world.now + LIFETIME) };
                let exits = [0, 1].map(|status| JobEvent::Exit { token, status });
                let others = [renewal, JobEvent::Write { token }, JobEvent::HolderGone { token }];
                steps.extend(others.into_iter().chain(exits).map(Step::Job));
            }
        }
        steps
    }

    /// `None` if the step changes nothing.
    pub fn take(&mut self, gate: &Gate, step: Step) -> Option<()> {
        let issued = self.world.tickets.len();
        match step {
            Step::Tick => self.world.now += 1,
            Step::Submit => self.submit(gate)?,
            Step::Answer { request, reply, broker } => self.answer(gate, request, reply, broker)?,
            Step::Claim { ticket, meeting } => self.claim(gate, ticket, meeting)?,
            Step::FollowUp(way) => self.follow_up(gate, way)?,
            Step::BeginClaim | Step::ReportStart | Step::GiveUp => self.start(gate, &step)?,
            Step::Resume => Arc::make_mut(&mut self.world.session).ended = false,
            Step::Cancel => {
                self.world.apply(gate, THERE, CancelJob { job: CALL.into(), by: "" }, |_| ())?;
                self.truth.is_cancelled = true;
                self.truth.end_all();
            }
            Step::Job(event) => self.advance(gate, event)?,
            ending => self.end(gate, &ending)?,
        }
        for index in &self.world.tickets[issued..] {
            let call = &mut self.truth.calls[*index];
            // The grant of submitted code lasts a day.
            if call.standing == Standing::Approved && gate.kind != Kind::Submitted {
                call.expires = Some(self.world.now + LIFETIME);
            }
        }
        Some(())
    }

    fn submit(&mut self, gate: &Gate) -> Option<()> {
        let (kind, session) = (gate.kind, &self.world.session);
        let (program, source) = match kind {
            Kind::Remote => (None, Source::Remote),
            Kind::Submitted => {
                let code = Program::Source { language: Language::Shell, source: String::new() };
                (Some(code), Source::Queue { pool: String::new() })
            }
            _ => {
                let line = (kind != Kind::Tool).then(|| Program::Line("true".into()));
                (line, Source::Local { broker: "here".into(), pinned: true })
            }
        };
        let action = Action {
            input: self.truth.calls.len().to_string(),
            effects: vec![Effect::Tool { tool: TOOL.into() }],
            run: program.map(|program| Run {
                program,
                profile: None,
                limits: Default::default(),
                shell: None,
            }),
            targets: vec![target("approved")],
            ..Action::default()
        };
        let asking = CallContext {
            call: CALL.into(),
            mode: session.mode,
            key: Some("key".into()),
            of_job: kind == Kind::Submitted,
            ..CallContext::default()
        };
        let is_open = !session.ended && session.stopped.is_empty();
        let standing = if self.world.has_scope {
            Standing::Approved
        } else {
            Standing::Waiting(self.world.now + LIFETIME)
        };
        let outcome = self.world.apply(gate, HERE, Submit { asking, action, source }, |view| {
            if gate.lacks(Guard::Superseding) {
                view.rows = Default::default();
            }
        })?;
        if matches!(outcome, Outcome::Refused(_)) {
            return None;
        }
        self.truth.end_all();
        self.truth.calls.push(Call::new(if is_open { standing } else { Standing::Over }));
        Some(())
    }

    /// The submission that raised a request.
    fn submission(&self, request: usize) -> Option<usize> {
        self.world.requests[request].action.as_ref()?.terms.action.input.parse().ok()
    }

    fn answer(&mut self, gate: &Gate, index: usize, reply: Reply, broker: usize) -> Option<()> {
        let request = RequestId::from(index.to_string());
        let answer = match reply {
            Reply::Allow => {
                Answer::Allow { seal: self.world.request(&request)?.seal.clone(), save: None }
            }
            Reply::AllowAnotherSeal => Answer::Allow { seal: "another".into(), save: None },
            Reply::Reject | Reply::Stop => {
                Answer::Reject { message: None, stop: reply == Reply::Stop }
            }
        };
        let falsify = |view: &mut View| {
            for stored in &mut view.rows.requests {
                if gate.lacks(Guard::Seal) && reply == Reply::AllowAnotherSeal {
                    stored.request.seal = "another".into();
                } else if gate.lacks(Guard::StillWaiting) {
                    stored.request.state = RequestState::Waiting;
                } else if gate.lacks(Guard::AnswerDeadline) {
                    stored.request.expires_at = at(u8::MAX);
                }
            }
        };
        let _ = self.world.apply(
            gate,
            broker,
            AnswerRequest { request, answer: &answer, by: Answerer::owner("") },
            falsify,
        )?;
        let submission = self.submission(index)?;
        let call = &mut self.truth.calls[submission];
        match (call.standing, reply) {
            (Standing::Waiting(deadline), _) if self.world.now >= deadline => call.end(),
            (Standing::Waiting(_), Reply::Allow) => call.standing = Standing::Approved,
            (Standing::Waiting(_), Reply::Reject) => call.end(),
            (Standing::Waiting(_), Reply::Stop) => self.truth.end_all(),
            _ => {}
        }
        Some(())
    }

    fn claim(&mut self, gate: &Gate, index: usize, meeting: Meeting) -> Option<()> {
        let now = self.world.now;
        let holder = Process { pid: 1, started: 0 };
        let lease = Lease {
            token: TOKEN,
            broker: String::new(),
            holder,
            until: Some(at(now + LIFETIME)),
            seconds: None,
        };
        let claimant = match gate.kind {
            Kind::Command | Kind::CommandInScope => Claimant::Holder("job".into(), lease),
            Kind::Tool => Claimant::Agent,
            Kind::Remote => Claimant::Remote,
            Kind::Submitted => Claimant::Worker(lease),
        };
        let has_changed = meeting == Meeting::ChangedFile && !gate.lacks(Guard::SameFiles);
        let targets = &[target(if has_changed { "changed" } else { "approved" })];
        let (ticket, before) = (Ticket::from(index.to_string()), self.world.memories[HERE].clone());
        let claimed =
            self.world.apply(gate, HERE, Claim { ticket, targets, claimant }, |view| {
                view.has_deny_rule = meeting == Meeting::DenyRule && !gate.lacks(Guard::DenyRule);
                if gate.lacks(Guard::GrantDeadline) {
                    view.now = at(0);
                }
            })?;
        if gate.lacks(Guard::SpentInMemory) {
            self.world.memories[HERE] = before;
        }
        let submission = self.world.tickets[index];
        match claimed {
            Claimed::Spent(..) => self.truth.run(submission, meeting == Meeting::NoChange, now),
            Claimed::Refused(_) | Claimed::AskAgain(_) => self.truth.calls[submission].give_up(),
            Claimed::NoGrant => {}
        }
        Some(())
    }

    /// The newest ticket, and the submission that it is for.
    fn newest_ticket(&self) -> Option<(Ticket, usize)> {
        let index = self.world.tickets.len().checked_sub(1)?;
        Some((index.to_string().into(), self.world.tickets[index]))
    }

    fn start(&mut self, gate: &Gate, step: &Step) -> Option<()> {
        let (ticket, submission) = self.newest_ticket()?;
        let call = &mut self.truth.calls[submission];
        let is_unused = call.standing == Standing::Approved && !call.has_run;
        match step {
            Step::BeginClaim => {
                call.has_started |= is_unused;
                self.world.apply(gate, HERE, BeginClaim(ticket), |_| ()).map(drop)
            }
            Step::ReportStart => {
                call.has_started |= is_unused && !call.has_failed;
                self.world.apply(gate, HERE, ReportStart(ticket), |_| ())
            }
            _ => {
                call.give_up();
                self.world.apply(gate, HERE, Ending::Claim(ticket, String::new()), |view| {
                    if gate.lacks(Guard::LateClaimant) {
                        show_start(view, Start::Started);
                    }
                })
            }
        }
    }

    fn follow_up(&mut self, gate: &Gate, way: Way) -> Option<()> {
        let ticket = if way == Way::Ticket { Some(self.newest_ticket()?.0) } else { None };
        let call = (way == Way::Call).then(|| CALL.into());
        let before = self.world.memories[HERE].clone();
        let follow_up = FollowUp { turn: Default::default(), ticket, call, key: "key".into() };
        if let Some(Outcome::Allowed) = self.world.apply(gate, HERE, follow_up, |_| ())? {
            self.truth.follow_up(way);
        }
        if gate.lacks(Guard::FollowUpUsed) {
            self.world.memories[HERE] = before;
        }
        Some(())
    }

    fn end(&mut self, gate: &Gate, step: &Step) -> Option<()> {
        let (world, truth) = (&mut self.world, &mut self.truth);
        match *step {
            Step::Disconnect => {
                let request = world.requests.last()?.request.id.clone();
                world.apply(
                    gate,
                    HERE,
                    Ending::Request(request, RequestState::Disconnected),
                    |_| (),
                )?;
                truth
                    .calls
                    .last_mut()
                    .filter(|call| matches!(call.standing, Standing::Waiting(_)))?
                    .end();
            }
            Step::EndTurn => {
                let follow_ups = world.memories[HERE].follow_ups.clone();
                world.apply(gate, HERE, Ending::Turn(Default::default()), |view| {
                    if gate.lacks(Guard::EndOfTurn) {
                        show_start(view, Start::Started);
                    }
                })?;
                if gate.lacks(Guard::FollowUpEnded) {
                    world.memories[HERE].follow_ups = follow_ups;
                }
                if gate.kind != Kind::Submitted {
                    truth.calls.iter_mut().for_each(Call::end_turn);
                }
            }
            Step::EndTurnElsewhere => {
                world.apply(gate, 1 - HERE, Ending::SharedTurn(Default::default()), |_| ())?;
                if gate.kind != Kind::Submitted {
                    truth.calls.iter_mut().for_each(Call::end_turn);
                }
            }
            Step::Interrupt => {
                world.apply(gate, HERE, Ending::Interrupt, |view| {
                    if gate.lacks(Guard::Interrupt) {
                        show_start(view, Start::NotStarted);
                    }
                })?;
                truth
                    .calls
                    .iter_mut()
                    .filter(|call| call.has_started && !call.has_run)
                    .for_each(Call::end);
            }
            Step::FlipMode { broker } => {
                for mode in [Mode::AskAlways, Mode::Ask] {
                    world.apply(gate, broker, ChangeMode { mode, admin: None, by: "" }, |_| ())?;
                }
                truth.end_all();
            }
            Step::EndSession { broker } => {
                world.apply(gate, broker, Ending::Session, |_| ())?;
                truth.is_cancelled |= world.job.as_ref().is_some_and(|job| job.state.is_open());
                truth.end_all();
            }
            _ => {
                if !gate.lacks(Guard::Restart) {
                    world.memories[HERE] = Memory::default();
                }
                // The new broker also ends the old one's requests. Leaving that out shows that forgetting is enough.
                world.apply(gate, HERE, CatchUp { settled: Vec::new() }, |_| ())?;
                truth.end_all();
            }
        }
        Some(())
    }

    fn advance(&mut self, gate: &Gate, event: JobEvent) -> Option<()> {
        let (before, now) = (self.world.job.clone()?, at(self.world.now));
        let token = match event {
            JobEvent::Renew { token, .. }
            | JobEvent::Write { token }
            | JobEvent::Exit { token, .. }
            | JobEvent::HolderGone { token } => Some(token),
            _ => None,
        };
        let (is_renewal, is_write) =
            (matches!(event, JobEvent::Renew { .. }), matches!(event, JobEvent::Write { .. }));
        let falsify = |view: &mut View| {
            for job in &mut view.rows.jobs {
                if gate.lacks(Guard::Cancelling) && job.state == JobState::Cancelling
                    || gate.lacks(Guard::StillOpen) && !job.state.is_open()
                {
                    job.state = JobState::Running;
                    job.lease.get_or_insert(Lease {
                        token: TOKEN,
                        broker: String::new(),
                        holder: Process { pid: 1, started: 0 },
                        until: None,
                        seconds: None,
                    });
                }
                if let Some(lease) = job.lease.as_mut().filter(|_| gate.lacks(Guard::Token)) {
                    lease.token = token.unwrap_or(lease.token);
                }
            }
            if is_renewal && gate.lacks(Guard::LeaseDeadline) {
                view.now = at(0);
            }
        };
        let after = self.world.apply(
            gate,
            HERE,
            AdvanceJob { job: CALL.into(), event, by: "" },
            falsify,
        )?;
        let is_holder = before.lease.as_ref().is_some_and(|lease| {
            Some(lease.token) == token
                && (!is_renewal || lease.until.is_some_and(|until| now < until))
        });
        let has_written = is_write || is_renewal || after != *before;
        self.truth.require(before.state.is_open() || after.state == before.state, FINAL);
        self.truth.require(token.is_none() || is_holder || !has_written, FENCED);
        self.truth
            .require(!self.truth.is_cancelled || after.state != JobState::Succeeded, CANCELLED);
        Some(())
    }
}
