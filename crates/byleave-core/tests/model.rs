//! Explores every order of answers, claims, cancels, expiry and crashes, with two workers.
//!
//! Each step calls the production transition function. A guard is removed by hiding from that function the one fact
//! that the guard looks at, so the production code has no switch for it.

use Guard::*;
use byleave_core::Timestamp;
use byleave_core::action::Action;
use byleave_core::grant::{CallContext, Grant, GrantState, PendingAction};
use byleave_core::job::{Job, JobEvent, JobState, Lease};
use byleave_core::mode::Mode;
use byleave_core::request::{Answer, Request, RequestState};
use byleave_core::seal::Terms;
use byleave_core::session::{Process, Session};
use stateright::{Checker, Model, Property};

const APPROVED: &str = "no run without a matching approval";
const ONCE: &str = "at most one run for each grant";
const FINAL: &str = "terminal states never change";
const CANCELLED: &str = "a cancelled job never succeeds";
const FENCED: &str = "no stale holder writes";
const DEADLINE: u8 = 2;
const END_OF_TIME: u8 = 5;
/// Of a lease on an earlier job, which a heartbeat that is stopping still has.
const OLD_TOKEN: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    Seal,
    StillWaiting,
    AnswerDeadline,
    Unspent,
    GrantDeadline,
    SameTerms,
    /// The store's: a write counts only if the row is as it was read.
    GuardedWrite,
    StillOpen,
    Cancelling,
    Token,
    LeaseDeadline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Worker {
    Idle,
    /// Its broker has read these, and is about to write.
    Claiming(GrantState, JobState),
    Holding(u64),
    Dead(Option<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    now: u8,
    mode: Mode,
    request: RequestState,
    /// With its deadline.
    grant: Option<(GrantState, u8)>,
    job: JobState,
    lease: Option<(u64, u8)>,
    workers: [Worker; 2],
    // What really happened, kept apart from what the functions decide.
    is_approved: bool,
    is_cancelled: bool,
    runs: u8,
    broken: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Tick,
    Allow { has_right_seal: bool },
    Reject,
    ChangeMode,
    CrashBroker,
    Read(usize),
    Claim(usize),
    CrashWorker(usize),
    Job(JobEvent),
}

struct Gate {
    /// Otherwise it is a ticket, each claim of which makes a job of its own, and which dies with its broker.
    is_submitted: bool,
    removed: Option<Guard>,
}

fn at(tick: u8) -> Timestamp {
    Timestamp::from_second(tick.into()).unwrap_or_default()
}

fn session(mode: Mode) -> Session {
    Session { mode, ..Session::default() }
}

fn terms() -> Terms {
    Terms::new(&session(Mode::Ask), Default::default(), Action::default())
}

fn lease(token: u64, until: u8) -> Lease {
    Lease {
        token,
        broker: String::new(),
        holder: Process { pid: 1, started: 0 },
        until: Some(at(until)),
        seconds: Some(2),
    }
}

impl Gate {
    /// `truth`, unless the guard that looks at it is removed.
    fn shown<T>(&self, guard: Guard, truth: T, lie: T) -> T {
        if self.removed == Some(guard) { lie } else { truth }
    }

    fn answer(&self, state: &mut State, answer: &Answer, is_yes: bool) -> Option<()> {
        let given =
            if let Answer::Allow { seal, .. } = answer { seal.clone() } else { String::new() };
        let request: Request = serde_json::from_value(serde_json::json!({
            "id": "", "session": "", "turn": "", "call": "", "agent": "", "title": "", "summary": "", "effects": [],
            "reasons": [], "scope": [], "project": "", "stop": false, "created_at": at(0), "expires_at": at(DEADLINE),
            "seal": self.shown(Seal, terms().seal(), given),
            "state": self.shown(StillWaiting, state.request, RequestState::Waiting),
        }))
        .ok()?;
        let is_first = state.request == RequestState::Waiting && state.now < DEADLINE;
        state.request =
            request.answered(answer, at(self.shown(AnswerDeadline, state.now, 0))).ok()?;
        state.is_approved = is_first && is_yes;
        if state.request == RequestState::Allowed {
            state.grant.get_or_insert((GrantState::Unspent, state.now + 2));
        }
        Some(())
    }

    fn claim(&self, state: &mut State, worker: usize) -> Option<()> {
        let (Worker::Claiming(read, job), (stored, deadline)) =
            (state.workers[worker], state.grant?)
        else {
            return None;
        };
        let ask = PendingAction {
            asking: CallContext::default(),
            terms: terms(),
            broker: None,
            job: None,
        };
        let grant = Grant {
            ticket: Default::default(),
            request: None,
            ask,
            state: self.shown(Unspent, read, GrantState::Unspent),
            expires_at: at(deadline),
        };
        let live = session(self.shown(SameTerms, state.mode, Mode::Ask));
        state.workers[worker] = Worker::Idle;
        let is_as_read = self.shown(GuardedWrite, stored == read && state.job == job, true);
        if grant.check(&live, &[], at(self.shown(GrantDeadline, state.now, 0))).is_err()
            || !is_as_read
        {
            return Some(());
        }
        let (token, queued) = (
            OLD_TOKEN + 1 + u64::from(state.runs),
            if self.is_submitted { job } else { JobState::Queued },
        );
        let Ok(taken) = self
            .job(queued, None)
            .after(&JobEvent::Take(lease(token, state.now + 2)), at(state.now))
        else {
            return Some(());
        };
        (state.job, state.lease, state.workers[worker]) =
            (taken.state, Some((token, state.now + 2)), Worker::Holding(token));
        (state.grant, state.runs) = (Some((GrantState::Spent, deadline)), state.runs + 1);
        if !state.is_approved || state.mode != Mode::Ask || state.now >= deadline {
            state.broken = Some(APPROVED);
        } else if state.runs > 1 {
            state.broken = Some(ONCE);
        }
        Some(())
    }

    fn job(&self, state: JobState, held: Option<(u64, u8)>) -> Job {
        let queued =
            Job::queued(Default::default(), &CallContext::default(), &Action::default(), at(0));
        Job { state, lease: held.map(|(token, until)| lease(token, until)), ..queued }
    }

    fn advance(&self, state: &mut State, event: &JobEvent) -> Option<()> {
        let (token, is_renewal) = match *event {
            JobEvent::Renew { token, .. } => (Some(token), true),
            JobEvent::Write { token } | JobEvent::Exit { token, .. } => (Some(token), false),
            _ => (None, false),
        };
        let shown = match state.job {
            JobState::Cancelling => self.shown(Cancelling, state.job, JobState::Running),
            ended if !ended.is_open() => self.shown(StillOpen, ended, JobState::Running),
            open => open,
        };
        let held = state
            .lease
            .map(|(held, until)| (self.shown(Token, held, token.unwrap_or(held)), until));
        let now = if is_renewal { self.shown(LeaseDeadline, state.now, 0) } else { state.now };
        let next = self.job(shown, held).after(event, at(now)).ok()?;
        let is_holder = state
            .lease
            .is_some_and(|(held, until)| Some(held) == token && (!is_renewal || state.now < until));
        state.is_cancelled |= *event == JobEvent::Cancel;
        if !state.job.is_open() && next.state != state.job {
            state.broken = Some(FINAL);
        } else if token.is_some() && !is_holder {
            state.broken = Some(FENCED);
        } else if state.is_cancelled && next.state == JobState::Succeeded {
            state.broken = Some(CANCELLED);
        }
        state.job = next.state;
        state.lease = next
            .lease
            .and_then(|lease| Some((lease.token, lease.until?.as_second().try_into().ok()?)));
        Some(())
    }
}

impl Model for Gate {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            now: 0,
            mode: Mode::Ask,
            request: RequestState::Waiting,
            grant: None,
            job: JobState::Queued,
            lease: None,
            workers: [Worker::Idle; 2],
            is_approved: false,
            is_cancelled: false,
            runs: 0,
            broken: None,
        }]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        if state.broken.is_some() {
            return;
        }
        steps.extend([true, false].map(|has_right_seal| Step::Allow { has_right_seal }));
        steps.extend([
            Step::Reject,
            Step::ChangeMode,
            Step::CrashBroker,
            Step::Job(JobEvent::Expire),
        ]);
        steps.extend((state.now < END_OF_TIME).then_some(Step::Tick));
        steps.extend((self.is_submitted || state.runs > 0).then_some(Step::Job(JobEvent::Cancel)));
        let mut tokens = vec![OLD_TOKEN];
        for (index, worker) in state.workers.into_iter().enumerate() {
            steps.push(Step::CrashWorker(index));
            match worker {
                Worker::Idle => steps.push(Step::Read(index)),
                Worker::Claiming(..) => steps.push(Step::Claim(index)),
                Worker::Holding(token) => tokens.push(token),
                Worker::Dead(token) => {
                    steps.extend(token.map(|token| Step::Job(JobEvent::HolderGone { token })))
                }
            }
        }
        for token in tokens {
            steps.extend(
                [JobEvent::Renew { token, until: at(state.now + 2) }, JobEvent::Write { token }]
                    .map(Step::Job),
            );
            steps.extend([0, 1].map(|status| Step::Job(JobEvent::Exit { token, status })));
        }
    }

    fn next_state(&self, last: &State, step: Step) -> Option<State> {
        let mut state = last.clone();
        match step {
            Step::Tick => state.now += 1,
            Step::Allow { has_right_seal } => {
                let seal = if has_right_seal { terms().seal() } else { "another".into() };
                self.answer(&mut state, &Answer::Allow { seal, save: None }, has_right_seal)?;
            }
            Step::Reject => {
                self.answer(&mut state, &Answer::Reject { message: None, stop: false }, false)?
            }
            // The broker also voids the grant. Leaving that out shows that the claim's own check is enough.
            Step::ChangeMode => state.mode = Mode::ReadOnly,
            Step::CrashBroker => {
                state.workers = state.workers.map(|worker| {
                    if matches!(worker, Worker::Claiming(..)) { Worker::Idle } else { worker }
                });
                match &mut state.grant {
                    _ if self.is_submitted => {}
                    Some((grant @ GrantState::Unspent, _)) => *grant = GrantState::Void,
                    None if state.request == RequestState::Waiting => {
                        state.request = RequestState::BrokerRestarted
                    }
                    _ => {}
                }
            }
            Step::Read(worker) => {
                state.workers[worker] = Worker::Claiming(state.grant?.0, state.job)
            }
            Step::Claim(worker) => self.claim(&mut state, worker)?,
            Step::CrashWorker(worker) => {
                state.workers[worker] = match state.workers[worker] {
                    Worker::Holding(token) | Worker::Dead(Some(token)) => Worker::Dead(Some(token)),
                    _ => Worker::Dead(None),
                };
            }
            Step::Job(event) => self.advance(&mut state, &event)?,
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(APPROVED, |_, state| state.broken != Some(APPROVED)),
            Property::<Self>::always(ONCE, |_, state| state.broken != Some(ONCE)),
            Property::<Self>::always(FINAL, |_, state| state.broken != Some(FINAL)),
            Property::<Self>::always(CANCELLED, |_, state| state.broken != Some(CANCELLED)),
            Property::<Self>::always(FENCED, |_, state| state.broken != Some(FENCED)),
            Property::<Self>::sometimes("succeeds", |_, state| state.job == JobState::Succeeded),
            Property::<Self>::sometimes("fails", |_, state| state.job == JobState::Failed),
            Property::<Self>::sometimes("is lost", |_, state| state.job == JobState::Lost),
            Property::<Self>::sometimes("is killed", |_, state| {
                state.job == JobState::Cancelled && state.runs == 1
            }),
        ]
    }
}

#[test]
fn with_every_guard_nothing_goes_wrong() {
    for is_submitted in [true, false] {
        let checker = Gate { is_submitted, removed: None }.checker().spawn_bfs().join();
        checker.assert_properties();
        println!("submitted: {is_submitted}, states: {}", checker.unique_state_count());
    }
}

#[test]
fn without_any_one_guard_its_bug_is_found() {
    for (guard, bug) in [
        (Seal, APPROVED),
        (StillWaiting, APPROVED),
        (AnswerDeadline, APPROVED),
        (GrantDeadline, APPROVED),
        (SameTerms, APPROVED),
        (Unspent, ONCE),
        (GuardedWrite, ONCE),
        (StillOpen, FINAL),
        (Cancelling, CANCELLED),
        (Token, FENCED),
        (LeaseDeadline, FENCED),
    ] {
        let until_found = stateright::HasDiscoveries::AnyOf([bug].into());
        let checker = Gate { is_submitted: false, removed: Some(guard) }
            .checker()
            .finish_when(until_found)
            .spawn_bfs()
            .join();
        assert!(checker.discovery(bug).is_some(), "without {guard:?}, `{bug}` still held");
    }
}
