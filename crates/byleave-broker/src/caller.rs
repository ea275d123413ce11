//! Who makes a call, and what they may see and do.

use crate::state::{State, not_found};
use byleave_core::job::Job;
use byleave_core::request::Request;
use byleave_core::session::{Process, Session};
use byleave_core::user::{Role, User};
use byleave_core::{Code, Failure, Result};
use byleave_host::os::process;
use byleave_store::Viewer;

pub(crate) struct Caller {
    pub peer: u32,
    /// A server's user, with the role of the token. `None` is the broker's own user, who is an admin and sees all.
    pub user: Option<User>,
}

impl Caller {
    pub fn name(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.name.as_str())
    }

    /// A session is given to a user for answering, so their agents do not see it.
    pub fn viewer(&self) -> Option<Viewer<'_>> {
        self.user
            .as_ref()
            .map(|user| Viewer { name: &user.name, sees_given: user.role >= Role::Approver })
    }

    pub fn require(&self, role: Role, doing: &str) -> Result<()> {
        match &self.user {
            Some(user) if user.role < role => {
                Err(Failure::refusal(format!("a token with the role {} cannot {doing}", user.role))
                    .hint(format!("that takes the role {role}"))
                    .code(Code::Forbidden))
            }
            _ => Ok(()),
        }
    }
}

impl State {
    pub fn name_of(&self, caller: &Caller) -> String {
        caller.name().unwrap_or(&self.owner).to_owned()
    }

    /// On the socket, this refuses a call from below an agent or a job. That guards against accidents; the boundary
    /// is that sandboxes cannot see the socket.
    pub fn require_approver(&self, caller: &Caller, doing: &str) -> Result<()> {
        if caller.user.is_some() {
            return caller.require(Role::Approver, doing);
        }
        let is_asker = |process: Process| {
            self.launches.values().any(|(launch, _)| launch.process == process)
                || self
                    .jobs
                    .values()
                    .flat_map(|(job, _)| &job.lease)
                    .any(|lease| lease.holder == process)
        };
        if self.launches.len() + self.jobs.len() == 0 {
            return Ok(());
        }
        let mut lineage = process::lineage(caller.peer);
        if lineage.next().is_none() || lineage.any(|above| is_asker(above.process)) {
            return Err(Failure::refusal(format!("an agent or a job cannot {doing}"))
                .hint("a person has to do this, from a terminal of their own")
                .code(Code::Forbidden));
        }
        Ok(())
    }

    fn sees(&self, caller: &Caller, session: &str) -> Result<bool> {
        let Some(user) = caller.viewer() else { return Ok(true) };
        Ok(self.store.session(session)?.is_some_and(|session| session.owner == user.name)
            || user.sees_given
                && self.store.shares(session)?.iter().any(|given| given == user.name))
    }

    pub fn seen_session(&self, caller: &Caller, id: &str) -> Result<Session> {
        match self.store.session(id)? {
            Some(session) if self.sees(caller, id)? => Ok(session),
            _ => Err(not_found("session", id, "sessions")),
        }
    }

    pub fn seen_request(&self, caller: &Caller, id: &str) -> Result<Request> {
        match self.store.request(&id.to_ascii_lowercase())? {
            Some(request) if self.sees(caller, &request.session)? => Ok(request),
            _ => Err(not_found("request", id, "pending")),
        }
    }

    pub fn seen_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        match self.store.job(&id.to_ascii_lowercase())? {
            Some(job) if self.sees(caller, &job.session)? => Ok(job),
            _ => Err(not_found("job", id, "jobs")),
        }
    }

    pub fn own_session(&self, caller: &Caller, id: &str) -> Result<Session> {
        let session = self.seen_session(caller, id)?;
        if caller.name().is_some_and(|user| user != session.owner) {
            return Err(
                Failure::refusal("only the session's owner can do this").code(Code::Forbidden)
            );
        }
        Ok(session)
    }

    /// A session on some machine's own disk is closed to the HTTP API, which does not look at files.
    pub fn remote_session(&self, caller: &Caller, id: &str) -> Result<Session> {
        let session = self.own_session(caller, id)?;
        if !session.remote {
            return Err(Failure::refusal("this session was not opened through the API")
                .code(Code::Forbidden));
        }
        Ok(session)
    }
}
