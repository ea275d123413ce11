//! Explores every order of submissions, answers, claims, follow-ups, endings and crashes, with two brokers.
//!
//! Each step applies one of the ledger's transitions, as a broker does (`world.rs`). What really happened is kept apart
//! from what the ledger decides (`truth.rs`), and the two are compared whenever something runs. A guard is removed by
//! hiding from the ledger the one fact that the guard looks at, so the production code has no switch for it.
#![expect(clippy::unwrap_used, reason = "a model that cannot be set up fails its test")]

mod steps;
mod truth;
mod world;

use byleave_core::job::JobState;
use stateright::{Checker, HasDiscoveries, Model, Property};
use steps::{State, Step};
use truth::{APPROVED, CANCELLED, FENCED, FINAL, FOLLOWS_APPROVAL, FOLLOWS_ONCE, ONCE};
use world::{Gate, Guard, Kind};

impl Model for Gate {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self.kind)]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        if state.truth.broken.is_none() {
            steps.extend(state.steps(self.kind));
        }
    }

    fn next_state(&self, last: &State, step: Step) -> Option<State> {
        let mut state = last.clone();
        state.take(self, step).map(|()| state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let (always, sometimes) = (Property::<Self>::always, Property::<Self>::sometimes);
        let mut properties = vec![
            always(APPROVED, |_, state| state.truth.broken != Some(APPROVED)),
            always(ONCE, |_, state| state.truth.broken != Some(ONCE)),
            always(FOLLOWS_APPROVAL, |_, state| state.truth.broken != Some(FOLLOWS_APPROVAL)),
            always(FOLLOWS_ONCE, |_, state| state.truth.broken != Some(FOLLOWS_ONCE)),
            always(FINAL, |_, state| state.truth.broken != Some(FINAL)),
            always(CANCELLED, |_, state| state.truth.broken != Some(CANCELLED)),
            always(FENCED, |_, state| state.truth.broken != Some(FENCED)),
            sometimes("runs", |_, state| state.truth.calls.iter().any(|call| call.has_run)),
        ];
        if matches!(self.kind, Kind::Command | Kind::CommandInScope) {
            properties.push(sometimes("runs after its turn", |_, state| state.truth.has_run_late));
        }
        if self.kind.is_local() {
            properties.push(sometimes("answers a follow-up", |_, state| {
                state.truth.calls.iter().any(|call| !call.follow_ups.is_empty())
            }));
        }
        if self.kind == Kind::Submitted {
            properties.extend([
                sometimes("succeeds", |_, state| state.job_is(JobState::Succeeded)),
                sometimes("fails", |_, state| state.job_is(JobState::Failed)),
                sometimes("is lost", |_, state| state.job_is(JobState::Lost)),
                sometimes("is killed", |_, state| {
                    state.job_is(JobState::Cancelled)
                        && state.truth.calls.iter().any(|call| call.has_run)
                }),
            ]);
        }
        properties
    }
}

#[test]
fn with_every_guard_nothing_goes_wrong() {
    for kind in [Kind::Command, Kind::CommandInScope, Kind::Tool, Kind::Remote, Kind::Submitted] {
        let checker = Gate::new(kind, None).checker().spawn_bfs().join();
        checker.assert_properties();
        println!("{kind:?}: {} states", checker.unique_state_count());
    }
}

#[test]
fn without_any_one_guard_its_bug_is_found() {
    for (guard, kind, bug) in [
        (Guard::Seal, Kind::Command, APPROVED),
        (Guard::StillWaiting, Kind::Remote, APPROVED),
        (Guard::AnswerDeadline, Kind::Command, APPROVED),
        (Guard::GrantDeadline, Kind::Command, APPROVED),
        (Guard::SameFiles, Kind::Command, APPROVED),
        (Guard::DenyRule, Kind::Command, APPROVED),
        (Guard::Superseding, Kind::Remote, APPROVED),
        (Guard::EndOfTurn, Kind::CommandInScope, APPROVED),
        (Guard::Interrupt, Kind::CommandInScope, APPROVED),
        (Guard::LateClaimant, Kind::Command, APPROVED),
        (Guard::Epoch, Kind::CommandInScope, APPROVED),
        (Guard::Restart, Kind::CommandInScope, APPROVED),
        (Guard::SpentInMemory, Kind::Command, ONCE),
        (Guard::SpentInStore, Kind::Remote, ONCE),
        (Guard::FollowUpUsed, Kind::Tool, FOLLOWS_ONCE),
        (Guard::FollowUpEnded, Kind::Tool, FOLLOWS_APPROVAL),
        (Guard::StillOpen, Kind::Submitted, FINAL),
        (Guard::Cancelling, Kind::Submitted, CANCELLED),
        (Guard::Token, Kind::Submitted, FENCED),
        (Guard::LeaseDeadline, Kind::Submitted, FENCED),
    ] {
        let until_found = HasDiscoveries::AnyOf([bug].into());
        let checker =
            Gate::new(kind, Some(guard)).checker().finish_when(until_found).spawn_bfs().join();
        assert!(checker.discovery(bug).is_some(), "without {guard:?}, `{bug}` still held");
    }
}
