//! Which call does what, and which of them a server's users can make.

use crate::caller::Caller;
use crate::gate::submit::RequestSource;
use crate::server::connection::Connection;
use crate::sessions::endings::Ending;
use crate::state::State;
use crate::state::watchers::Interest;
use byleave_core::checkpoint::TurnReport;
use byleave_core::history::{Entry, Event};
use byleave_core::page::{Query, items};
use byleave_core::request::RequestState;
use byleave_core::user::{Role, User};
use byleave_core::{Code, Context, Failure, Result, Timestamp};
use byleave_protocol::VERSION;
use byleave_protocol::call::{self, Call, Envelope, EventBatch, Origin, Outcome};
use byleave_store::{Selector, Store};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::os::unix::ffi::OsStringExt;

fn handle<C: Call + DeserializeOwned>(
    body: &RawValue,
    handler: impl FnOnce(C) -> Result<C::Reply>,
) -> Result<Vec<u8>> {
    let reply = handler(serde_json::from_str(body.get()).doing("read the call")?)?;
    serde_json::to_vec(&Ok::<_, Failure>(reply)).doing("encode the reply")
}

/// Returns from the calling function if the call is one of these.
macro_rules! route {
    ($envelope:ident: $($name:ident $fields:tt => $handler:expr,)*) => {
        match $envelope.call {
            $(call::$name::NAME => return handle($envelope.body, |call::$name $fields| $handler),)*
            _ => {}
        }
    };
}

type Received<'l> = Envelope<&'l str, &'l RawValue>;

impl Connection<'_> {
    pub fn dispatch(&mut self, line: &[u8]) -> Result<Vec<u8>> {
        let envelope: Received<'_> = serde_json::from_slice(line).doing("read the call")?;
        if envelope.version != VERSION
            && ![call::Status::NAME, call::Stop::NAME].contains(&envelope.call)
        {
            let cause = format!(
                "the running broker speaks protocol {VERSION}, and this byleave speaks {}",
                envelope.version
            );
            return Err(Failure::new(cause)
                .hint("run `byleave broker stop`; the next command starts the right one"));
        }
        let user = self
            .token
            .as_deref()
            .map(|token| self.broker.state().authenticate(token))
            .transpose()?;
        self.for_anyone(&envelope, &Caller { peer: self.peer, user })
    }

    /// Each of these checks what its caller may see and do.
    fn for_anyone(&mut self, envelope: &Received<'_>, caller: &Caller) -> Result<Vec<u8>> {
        let (broker, viewer) = (self.broker, caller.viewer());
        route! { envelope:
            Whoami {} => Ok(caller.user.clone().unwrap_or_else(|| User { name: broker.state().owner.clone(), role: Role::Admin, push: None })),
            OpenRemote { agent, name, workspace, home, mode, warned } => broker.state().open_remote(call::OpenRemote { agent, name, workspace, home, mode, warned }, caller),
            ShowSession { session } => {
                let mut state = broker.state();
                let session = state.seen_session(caller, &session)?;
                state.opened(session)
            },
            SetMode { session, mode, warned } => {
                let mut state = broker.state();
                let session = if viewer.is_some() { state.seen_session(caller, &session) } else { state.find_session(&session) }?;
                state.set_mode(&session.id, mode, warned, caller)
            },
            Share { session, user, is_given } => broker.state().share(caller, &session, &user, is_given),
            EndTurn { session, turn } => {
                broker.state().own_session(caller, &session)?;
                broker.state().end_turn(&session, &turn)?;
                broker.workspaces.end_turn(&session, &turn);
                Ok(())
            },
            EndSession { session } => {
                broker.state().own_session(caller, &session)?;
                broker.state().end_session(&session)?;
                broker.workspaces.end_all_turns(&session);
                Ok(())
            },
            AskRemote { asking, action } => {
                let mut state = broker.state();
                state.remote_session(caller, &asking.session)?;
                state.submit(asking, action, &RequestSource::Remote)
            },
            Await { request, seconds } => self.wait_for(Interest::Only(request.to_ascii_lowercase()), Some(seconds), |state, is_late| {
                let request = state.seen_request(caller, &request)?;
                state.remote_session(caller, &request.session)?;
                let has_ticket = request.state == RequestState::Allowed && request.job.is_none();
                let ticket = if has_ticket { state.store.ticket(&request.id)?.map(Into::into) } else { None };
                Ok((is_late || request.state != RequestState::Waiting).then_some((request, ticket)))
            }),
            ClaimRemote { ticket } => broker.state().claim_remote(&ticket, caller),
            Show { request } => broker.state().show(&request, caller),
            Decide { request, answer } => broker.state().answer(&request, &answer, caller),
            Probe { language } => crate::jobs::queue::probe(broker, language),
            Queue { asking, action, key, digest } => broker.state().queue(call::Queue { asking, action, key, digest }, caller),
            ShowJob { job } => broker.state().seen_job(caller, &job),
            Output { job, offset, seconds } => self.wait_for(Interest::Only(job.to_ascii_lowercase()), Some(seconds), |state, is_late| {
                let job = state.seen_job(caller, &job)?;
                let bytes = state.store.output(&job.id, offset)?;
                Ok((is_late || !bytes.is_empty() || !job.state.is_open()).then(|| (job, std::ffi::OsString::from_vec(bytes).into())))
            }),
            Cancel { job } => broker.state().cancel(&job, caller),
            ListSessions { query } => broker.state().store.page(viewer, &query),
            ListRequests { query } => broker.state().store.page(viewer, &query),
            ListJobs { query } => broker.state().store.page(viewer, &query),
            ListHistory { query } => broker.state().store.page(viewer, &query),
            ListRules { query } => broker.state().store.page(viewer, &query),
            Revoke { rule } => broker.state().revoke(&rule, caller),
            Events { after, seconds } => self.events(caller, after, seconds),
        }
        if caller.user.is_some() {
            return Err(Failure::refusal(format!(
                "a token cannot make the call `{}`",
                envelope.call
            ))
            .code(Code::Forbidden));
        }
        self.for_own_user(envelope, caller)
    }

    fn for_own_user(&mut self, envelope: &Received<'_>, caller: &Caller) -> Result<Vec<u8>> {
        let broker = self.broker;
        match envelope.call {
            call::Open::NAME => return handle(envelope.body, |open| self.open(open, caller)),
            call::Submit::NAME => return handle(envelope.body, |submit| self.submit(submit)),
            _ => {}
        }
        route! { envelope:
            Status {} => Ok(call::BrokerStatus { pid: std::process::id(), version: env!("CARGO_PKG_VERSION").into(), protocol: VERSION }),
            Stop {} => self.stop(caller),
            SignIn { token } => broker.state().authenticate(self.token.insert(token)),
            Serve {} => {
                let mut state = broker.state();
                state.workers.servers += usize::from(!std::mem::replace(&mut self.is_server, true));
                state.reaper.wake();
                Ok(())
            },
            Register { launch, options } => broker.state().register(launch.into(), options, caller),
            IsHosted { launch, process } => broker.state().is_hosted(&launch, process),
            BeginTurn { session, turn } => {
                let begun = broker.state().begin_turn(&session, turn.into());
                broker.workspaces.end_all_turns(&session);
                begun
            },
            Interrupt { session } => broker.state().interrupt(session.into()),
            Checkpoint { asking, summary, files } => {
                let (session, policy) = broker.state().session_and_policy(&asking.session)?;
                let warning = broker.workspaces.begin_call(&session, &policy.settings, call::Checkpoint { asking: asking.clone(), summary, files });
                // The turn's end may have come and gone, and what changes after it may be the user's.
                if broker.state().starts.is_left_behind(&session.id, &asking.call) {
                    broker.workspaces.end_call(&session.id, &asking.call);
                }
                Ok(warning)
            },
            Turns { workspace } => broker.workspaces.turns(&workspace),
            Changes { workspace, turn, with_diffs } => broker.workspaces.report(&workspace, turn.as_deref(), with_diffs),
            Undo { workspace, turn } => self.undo(&workspace, &turn, caller),
            Reach { session, workspace } => broker.state().reach(session.as_deref(), &workspace, caller),
            ScanWorkspace { session, root } => {
                let (session, policy) = broker.state().session_and_policy(&session)?;
                broker.workspaces.scan(&session, &policy.settings, root)
            },
            Wait { request } => self.wait(request.into()),
            GetGrant { ticket } => broker.state().peek(self.peeked.insert(ticket.into())),
            Claim { ticket, targets } => broker.state().claim(&ticket, &targets, caller),
            SessionOfTicket { ticket } => {
                let state = broker.state();
                state.session(&state.grant(&ticket)?.ask.asking.session)
            },
            DescribeJob { job, token, service, ports } => broker.state().describe_job(&job, token, service, ports),
            Take {} => broker.state().take(caller),
            Renew { job, token } => broker.state().renew(&job, token),
            Append { job, token, end, bytes } => broker.state().append(&job, token, end, &bytes),
            Finish { job, token, status } => {
                let job = broker.state().finish(&job, token, status)?;
                broker.end_call(&job.session, &job.call);
                Ok(())
            },
            AddRoots { session, roots } => broker.state().add_roots(&session, roots, caller),
            SetOwnRules { session, rules } => broker.state().set_own_rules(&session, rules),
            FollowUp { session, turn, ticket, call, key } => broker.state().follow_up(&session, &turn, ticket.as_deref(), call.as_deref(), &key),
            Started { ticket } => {
                let mut state = broker.state();
                let grant = state.store.unspent_grant(&ticket)?;
                grant.iter().for_each(|grant| state.starts.report(grant));
                Ok(())
            },
            Done { session, call, key } => {
                broker.state().done(&session, &call, &key)?;
                broker.end_call(&session, &call);
                Ok(())
            },
            ApprovedWrites { session, since } => {
                let state = broker.state();
                Ok(state.approved_writes.since(&state.session(&session)?.workspace, since))
            },
            AwaitsClaim { launch } => broker.state().awaits_claim(&launch),
            Watch { seen, requests_only } => self.wait_for(if requests_only { Interest::Requests } else { Interest::Inbox }, None, |state, _| {
                let edition = if requests_only { state.watchers.requests_edition } else { state.watchers.edition };
                (seen != Some(edition)).then(|| state.inbox(edition, requests_only)).transpose()
            }),
            Sessions {} => broker.state().store.recent_sessions(1000),
            Jobs {} => broker.state().store.recent_jobs(200),
            History { limit, session } => {
                let state = broker.state();
                let session = session.map(|session| state.find_session(&session)).transpose()?.map(|session| session.id);
                Ok(items(state.store.page(None, &Query { session: session.map(Into::into), ..Query::newest(limit) })?).into_iter().rev().collect())
            },
            Rules { workspace } => broker.state().stored_rules(&workspace),
            Trust { workspace, digest } => broker.state().trust(&workspace, digest.as_deref(), caller),
            Push { request } => broker.state().push(&request),
            RequireApprover { doing } => broker.state().require_approver(caller, &doing),
            Census {} => broker.state().store.census().map(|[waiting_requests, queued_jobs, running_jobs]| call::Counts { waiting_requests, queued_jobs, running_jobs }),
            Users {} => {
                let state = broker.state();
                Ok((state.store.users()?, state.store.tokens()?))
            },
            PutUser { name, is_new, role, push } => broker.state().put_user(caller, &name, is_new, role, push),
            RemoveUser { name } => broker.state().remove_user(caller, &name),
            AddToken { user, role } => broker.state().add_token(caller, &user, role),
            RevokeToken { id } => broker.state().revoke_token(caller, &id),
        }
        Err(Failure::new(format!("the broker does not know the call `{}`", envelope.call))
            .hint("run `byleave broker stop`; the next command starts a newer one"))
    }

    fn undo(&self, workspace: &std::path::Path, turn: &str, caller: &Caller) -> Result<TurnReport> {
        self.broker.state().require_approver(caller, "undo a turn")?;
        let report = self.broker.workspaces.undo(workspace, turn)?;
        let mut state = self.broker.state();
        let entry = Entry::new(
            Timestamp::now(),
            Event::Undo,
            None,
            "undone",
            &state.owner,
            format!("turn {turn} in {}", workspace.display()),
        );
        state.log(&entry).map(|()| report)
    }

    fn stop(&self, caller: &Caller) -> Result<()> {
        let mut state = self.broker.state();
        state.require_approver(caller, "stop the broker")?;
        // What cannot be written now, the next broker does.
        for request in state.store.waiting(Selector::Broker(&state.id)).unwrap_or_default() {
            let _ = state.end(Ending::Request(request.id.into(), RequestState::BrokerRestarted));
        }
        self.reply(serde_json::to_vec(&Ok::<(), Failure>(())).doing("encode the reply")?);
        self.broker.exit(state)
    }

    fn open(&mut self, open: call::Open, caller: &Caller) -> Result<call::Opened> {
        let opened = self.broker.state().open(&open, caller)?;
        if let Origin::Command { turn, .. } = open.origin {
            self.commands.push((opened.session.id.to_string(), turn.into(), open.name.is_none()));
        }
        Ok(opened)
    }

    fn submit(&mut self, call::Submit { asking, action, pinned }: call::Submit) -> Result<Outcome> {
        let outcome = self.broker.state().submit(
            asking,
            action,
            &RequestSource::Socket { stream: &self.stream, pinned },
        )?;
        if let Outcome::Waiting(request) = &outcome {
            self.asked.push(request.id.to_string());
        }
        Ok(outcome)
    }

    fn wait(&mut self, request: String) -> Result<Outcome> {
        if !self.asked.contains(&request) {
            return Err(Failure::new("only its asker can wait for a request"));
        }
        let outcome = self
            .wait_for(Interest::Only(request.clone()), None, |state, _| state.outcome(&request))?;
        self.asked.retain(|asked| *asked != request);
        Ok(outcome)
    }

    fn events(&self, caller: &Caller, after: Option<u64>, seconds: u32) -> Result<EventBatch> {
        const BATCH: u32 = 500;
        self.wait_for(Interest::Everything, Some(seconds), |state: &mut State, is_late| {
            // Read first: whatever is numbered up to it has been committed.
            let end = state.store.last_event()?;
            let Some(after) = after.filter(|after| Store::keeps_events_after(*after, end)) else {
                return Ok(Some(EventBatch { events: Vec::new(), last: end, has_gap: true }));
            };
            let events = state.store.page(
                caller.viewer(),
                &Query { oldest_first: true, after: Some(after), ..Query::newest(BATCH) },
            )?;
            let last = events.last().map_or(end.max(after), |(number, _)| *number);
            Ok((is_late || !events.is_empty()).then_some(EventBatch {
                events,
                last,
                has_gap: false,
            }))
        })
    }
}
