//! A granted command, from claim to exit, and the lease by which one process holds it.

use crate::action::{Action, Confinement};
use crate::effect::Effect;
use crate::grant::CallContext;
use crate::id::{CallId, JobId, RequestId, SessionId, TurnId};
use crate::label::whose;
use crate::session::{Process, Session};
use crate::text::OsText;
use crate::{Code, Failure, Timestamp};
use serde::{Deserialize, Serialize};

crate::named_enum! {
    JobState {
        /// Submitted code that waits for its approval, or for a worker.
        Queued = "queued",
        Running = "running",
        Cancelling = "cancelling",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Lost = "lost",
    }
}

impl JobState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Cancelling)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The fencing token. No two leases in a database have the same.
    pub token: u64,
    /// The broker on whose machine the holder runs.
    pub broker: String,
    pub holder: Process,
    /// On the database's clock. `None` where the only broker watches the holder itself.
    pub until: Option<Timestamp>,
    /// How far a renewal reaches. The holder's timer keeps this length, so no later setting may change it.
    pub seconds: Option<u64>,
}

/// A TCP port on which a job listens in its sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    /// The port on the machine's own loopback that leads to it, once the user has opened it.
    pub opened_as: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobEvent {
    Take(Lease),
    Renew {
        token: u64,
        until: Timestamp,
    },
    /// The holder adds to the output.
    Write {
        token: u64,
    },
    /// The holder tells what has become of the running job.
    Describe {
        token: u64,
        service: bool,
        ports: Vec<Port>,
    },
    Exit {
        token: u64,
        status: i32,
    },
    HolderGone {
        token: u64,
    },
    Cancel,
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("the job is {0} already")]
    State(JobState),
    #[error("the job's lease is not the caller's, or has run out")]
    Stale,
    #[error("the job's lease has not run out")]
    Held,
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        Self::refusal(error).code(Code::Settled)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub session: SessionId,
    /// This and the next two are empty in what the first release stored.
    #[serde(default)]
    pub session_title: String,
    #[serde(default)]
    pub agent: String,
    #[serde(default)]
    pub project: OsText,
    #[serde(default)]
    pub subagent: Option<String>,
    pub turn: TurnId,
    pub call: CallId,
    /// The request that a person allowed, or is asked to. `None` if the policy did.
    pub request: Option<RequestId>,
    pub summary: String,
    pub effects: Vec<Effect>,
    pub confinement: Confinement,
    /// Whether it can change anything but scratch space.
    pub writes: bool,
    /// Whether an approval added paths to its profile.
    pub widened: bool,
    /// Whether it is submitted code, whose output is stored.
    pub submitted: bool,
    /// Whether its command has exited and left processes running, whose output is stored.
    #[serde(default)]
    pub service: bool,
    /// Only while it runs.
    #[serde(default)]
    pub ports: Vec<Port>,
    /// Only while it runs.
    pub lease: Option<Lease>,
    pub state: JobState,
    pub status: Option<i32>,
    /// Why it was cancelled or lost.
    pub reason: Option<String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

impl Job {
    pub fn queued(
        id: JobId,
        session: &Session,
        asking: &CallContext,
        action: &Action,
        now: Timestamp,
    ) -> Self {
        Self {
            id,
            session: asking.session.clone(),
            session_title: session.title(),
            agent: session.agent.clone(),
            project: session.project.clone(),
            subagent: asking.subagent.clone(),
            turn: asking.turn.clone(),
            call: asking.call.clone(),
            request: None,
            summary: action.summary(),
            effects: action.effects.clone(),
            confinement: action.confinement().unwrap_or(Confinement::Host),
            writes: action.profile().is_none_or(|profile| profile.can_write()),
            widened: action.profile().is_some_and(|profile| profile.is_widened()),
            submitted: action.language().is_some(),
            service: false,
            ports: Vec::new(),
            lease: None,
            state: JobState::Queued,
            status: None,
            reason: None,
            created_at: now,
            started_at: None,
            ended_at: None,
        }
    }

    /// Its project, agent, session and subagent. Not escaped.
    pub fn whose(&self) -> String {
        whose(&self.project, &self.agent, &self.session_title, self.subagent.as_deref())
    }

    pub fn token(&self) -> Option<u64> {
        self.lease.as_ref().map(|lease| lease.token)
    }

    /// The one transition function. Nothing leads back to `Queued`, so a job is taken at most once.
    pub fn after(&self, event: &JobEvent, now: Timestamp) -> Result<Self, JobError> {
        use JobEvent::{Cancel, Describe, Exit, Expire, HolderGone, Renew, Take, Write};
        use JobState::{Cancelled, Cancelling, Failed, Lost, Queued, Running, Succeeded};
        let until = self.lease.as_ref().and_then(|lease| lease.until);
        let has_run_out = until.is_some_and(|until| now >= until);
        let mut next = self.clone();
        next.state = match (self.state, event) {
            (state, _) if !state.is_open() => return Err(JobError::State(state)),
            (
                _,
                Renew { token, .. }
                | Write { token }
                | Describe { token, .. }
                | Exit { token, .. }
                | HolderGone { token },
            ) if self.token() != Some(*token) => {
                return Err(JobError::Stale);
            }
            (_, Renew { .. }) if has_run_out => return Err(JobError::Stale),
            (_, Expire) if !has_run_out => return Err(JobError::Held),
            (Queued, Take(lease)) => {
                (next.lease, next.started_at) = (Some(lease.clone()), Some(now));
                Running
            }
            (state, Take(_)) => return Err(JobError::State(state)),
            (state, Renew { until, .. }) => {
                if let Some(lease) = &mut next.lease {
                    lease.until = Some(*until);
                }
                state
            }
            (state, Write { .. }) => state,
            (state, Describe { service, ports, .. }) => {
                next.service |= service;
                next.ports.clone_from(ports);
                state
            }
            (Queued, Cancel) => Cancelled,
            (_, Cancel) => Cancelling,
            (Cancelling, Exit { .. } | HolderGone { .. } | Expire) => Cancelled,
            (_, Exit { status: 0, .. }) => Succeeded,
            (_, Exit { .. }) => Failed,
            (_, HolderGone { .. } | Expire) => Lost,
        };
        if let Exit { status, .. } = event {
            next.status = Some(*status);
        }
        if !next.state.is_open() {
            (next.lease, next.ended_at) = (None, Some(now));
            next.ports.clear();
        }
        Ok(next)
    }
}
