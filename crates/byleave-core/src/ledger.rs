//! The whole life of a session's requests, grants and jobs, as pure transitions.
//!
//! A [`Ledger`] is a working copy of one session. The broker locks the session, fills a ledger, and applies
//! [`Transition`]s to it. It then writes the ledger's [`Record`]s in one transaction, and only if that succeeds does it
//! keep the new [`Memory`] and reply. A ledger whose transition has failed is dropped.
//!
//! | Transition | Does |
//! |---|---|
//! | [`Submit`] | Decides an action. It is refused, raises a request, or gets a grant |
//! | [`AnswerRequest`], [`Reconsider`] | Settle a request, and issue its grant if it is allowed |
//! | [`Claim`] | Spends a grant. Nothing else starts a job |
//! | [`BeginClaim`], [`ReportStart`] | Let a grant outlive its turn |
//! | [`FollowUp`], [`Done`] | Answer an agent's second question from the approval, once |
//! | [`Ending`], [`BeginTurn`], [`ChangeMode`] | End requests and grants |
//! | [`CatchUp`] | Applies to memory what another broker has done |
//! | [`AdvanceJob`], [`CancelJob`] | Take a job to its end |

mod answer;
mod claim;
mod endings;
mod follow_up;
mod jobs;
mod record;
mod ruling;
mod state;
mod submit;

pub use answer::{AnswerRequest, Reconsider};
pub use claim::{BeginClaim, Claim, Claimant, Claimed, ReportStart, not_run};
pub use endings::{BeginTurn, CatchUp, ChangeMode, Ending};
pub use follow_up::{Done, FollowUp};
pub use jobs::{AdvanceJob, CancelJob};
pub use record::{Approval, Asked, KnownBy, Memory, Record, Rows, Selector, StoredRequest};
pub use ruling::{Outcome, Refusal, Ruling};
pub use state::{Inputs, Ledger, Transition};
pub use submit::{Source, Submit, UNATTENDED};
