//! Who makes a call, and what they may see and do.

use crate::state::Broker;
use crate::state::policies::LinkCheck;
use crate::state::watchers::Subscription;
use byleave_core::job::Job;
use byleave_core::request::Request;
use byleave_core::session::{Process, Session};
use byleave_core::user::{Role, Token, User};
use byleave_core::{Code, Failure, Result};
use byleave_host::os::process;
use byleave_store::Viewer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::cell::{Cell, OnceCell};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// An action that takes longer to assess has the policy's links checked again.
const MAX_ASSESSING: Duration = Duration::from_millis(100);

pub(crate) struct Caller<'b> {
    pub broker: &'b Arc<Broker>,
    pub stream: Arc<UnixStream>,
    pub peer: u32,
    /// A server's user, with the role of the token. `None` is the broker's own user, who is an admin and sees all.
    pub user: Option<User>,
    /// What it has signed in with, as of this call.
    pub token: Option<Token>,
    identity: OnceCell<(Process, Arc<OwnedFd>)>,
    /// When it asked for the settings with which it is assessing an action.
    assessing_since: Cell<Option<Instant>>,
}

impl<'b> Caller<'b> {
    pub fn new(broker: &'b Arc<Broker>, stream: Arc<UnixStream>, peer: u32) -> Self {
        Self {
            broker,
            stream,
            peer,
            user: None,
            token: None,
            identity: OnceCell::new(),
            assessing_since: Cell::new(None),
        }
    }

    pub fn name(&self) -> &str {
        self.user.as_ref().map_or(&self.broker.owner, |user| &user.name)
    }

    /// What the history calls the person. A server's user has only their name, which programs compare.
    pub fn person(&self) -> String {
        match (&self.user, self.token.as_ref().and_then(|token| token.device.as_ref())) {
            (Some(user), _) => user.name.clone(),
            (None, Some(device)) => format!("{} on {device}", self.broker.person),
            (None, None) => self.broker.person.clone(),
        }
    }

    /// The calling process, and a descriptor that tells when it exits.
    pub fn identify(&self) -> Result<(Process, Arc<OwnedFd>)> {
        if let Some(known) = self.identity.get() {
            return Ok(known.clone());
        }
        let found = process::identify(self.peer)?;
        Ok(self.identity.get_or_init(|| found).clone())
    }

    /// The calls about one action share one check of the policy's links, which is made when its session is opened.
    pub fn begin_assessing(&self) {
        self.assessing_since.set(Some(Instant::now()));
    }

    pub fn end_assessing(&self) {
        self.assessing_since.set(None);
    }

    pub fn link_check(&self) -> LinkCheck {
        match self.assessing_since.get() {
            Some(time) if time.elapsed() < MAX_ASSESSING => LinkCheck::Since(time),
            _ => LinkCheck::Now,
        }
    }

    /// A session is given to a user for answering, so their agents do not see it.
    pub fn viewer(&self) -> Option<Viewer<'_>> {
        let user = self.user.as_ref()?;
        Some(Viewer { name: &user.name, sees_given: user.role.includes(Role::Approver) })
    }

    /// Whether the caller may read everyone's history, and see everyone's machines.
    pub fn is_auditor(&self) -> bool {
        self.user.as_ref().is_none_or(|user| user.role.includes(Role::Auditor))
    }

    /// The groups for which the caller can stand as a second person, on a request of this owner.
    pub fn groups_beside(&self, owner: &str) -> &[String] {
        match &self.user {
            Some(user) if user.name != owner && user.role.includes(Role::Approver) => &user.groups,
            _ => &[],
        }
    }

    pub fn require(&self, role: Role, doing: &str) -> Result<()> {
        match &self.user {
            Some(user) if !user.role.includes(role) => {
                Err(Failure::refusal(format!("a token with the role {} cannot {doing}", user.role))
                    .hint(format!("that takes the role {role}"))
                    .code(Code::Forbidden))
            }
            _ => Ok(()),
        }
    }

    /// On the socket, this refuses a call from below an agent or a job. That guards against accidents; the boundary
    /// is that sandboxes cannot see the socket.
    pub fn require_approver(&self, doing: &str) -> Result<()> {
        if self.user.is_some() {
            return self.require(Role::Approver, doing);
        }
        let askers = self.broker.processes.askers();
        if askers.is_empty() {
            return Ok(());
        }
        let mut lineage = process::lineage(self.peer);
        if lineage.next().is_none() || lineage.any(|above| askers.contains(&above.process)) {
            return Err(Failure::refusal(format!("an agent or a job cannot {doing}"))
                .hint("a person has to do this, from a terminal of their own")
                .code(Code::Forbidden));
        }
        Ok(())
    }

    pub fn sees(&self, session: &str) -> Result<bool> {
        let Some(user) = self.viewer() else { return Ok(true) };
        self.broker.read(|store| {
            let is_owner =
                store.session(session)?.is_some_and(|session| session.owner == user.name);
            Ok(is_owner
                || user.sees_given && store.shares(session)?.iter().any(|given| given == user.name))
        })
    }

    pub fn seen_session(&self, id: &str) -> Result<Session> {
        match self.broker.read(|store| store.session(id))? {
            Some(session) if self.sees(id)? => Ok(session),
            _ => Err(Failure::not_found("session", id, "sessions")),
        }
    }

    fn sees_request(&self, request: &Request) -> Result<bool> {
        let is_from_own_machine =
            request.machine.as_ref().is_some_and(|it| it.person == self.name());
        let is_for_own_group = self.user.as_ref().is_some_and(|user| {
            user.role.includes(Role::Approver)
                && request.second_person.first().is_some_and(|group| user.groups.contains(group))
        });
        Ok(is_from_own_machine || is_for_own_group || self.sees(&request.session)?)
    }

    pub fn seen_request(&self, id: &str) -> Result<Request> {
        match self.broker.read(|store| store.request(&id.to_ascii_lowercase()))? {
            Some(request) if self.sees_request(&request)? => Ok(request),
            _ => Err(Failure::not_found("request", id, "pending")),
        }
    }

    pub fn seen_job(&self, id: &str) -> Result<Job> {
        match self.broker.read(|store| store.job(&id.to_ascii_lowercase()))? {
            Some(job) if self.sees(&job.session)? => Ok(job),
            _ => Err(Failure::not_found("job", id, "jobs")),
        }
    }

    pub fn own_session(&self, id: &str) -> Result<Session> {
        let session = self.seen_session(id)?;
        if self.user.as_ref().is_some_and(|user| user.name != session.owner) {
            return Err(
                Failure::refusal("only the session's owner can do this").code(Code::Forbidden)
            );
        }
        Ok(session)
    }

    /// A session on some machine's own disk is closed to the HTTP API, which does not look at files.
    pub fn remote_session(&self, id: &str) -> Result<Session> {
        let session = self.own_session(id)?;
        if !session.remote {
            return Err(Failure::refusal("this session was not opened through the API")
                .code(Code::Forbidden));
        }
        Ok(session)
    }

    /// Calls `look` now and after each event of the subscription, until it finds something. It is told when the time is
    /// up, and has to find something then. Fails if the client leaves, or speaks out of turn.
    pub fn wait_for<T>(
        &self,
        subscription: Subscription,
        seconds: Option<u32>,
        mut look: impl FnMut(bool) -> Result<Option<T>>,
    ) -> Result<T> {
        let waker = self.broker.watchers.subscribe(subscription)?;
        let deadline = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let Some(found) = look(left.is_some_and(|left| left.is_zero()))? {
                return Ok(found);
            }
            let mut fds =
                [PollFd::new(&waker.0, PollFlags::IN), PollFd::new(&self.stream, PollFlags::IN)];
            let _ = poll(&mut fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
            waker.reset();
            if !fds[1].revents().is_empty() {
                return Err(Failure::new("the wait was interrupted"));
            }
        }
    }
}
