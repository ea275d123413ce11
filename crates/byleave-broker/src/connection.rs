//! One client: reads its calls, replies, and ends what depended on it when it leaves.

use crate::inbox::Slot;
use crate::server::Broker;
use crate::state::Waker;
use byleave_core::checkpoint::Report;
use byleave_core::history::{Entry, Event};
use byleave_core::request::RequestState;
use byleave_core::{Doing, Failure, Result, Timestamp};
use byleave_protocol::call::{self, Call, Envelope, Inbox, Origin, Outcome};
use byleave_protocol::{VERSION, socket};
use byleave_store::Durability;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

struct Connection<'b> {
    broker: &'b Broker,
    stream: Arc<UnixStream>,
    peer: u32,
    /// The requests that it raised, each with the place where its outcome will be put.
    asked: Vec<(String, Slot)>,
    /// A command line's session and turn, and whether that session ends with it.
    commands: Vec<(String, String, bool)>,
}

pub(crate) fn serve(broker: &Broker, stream: UnixStream) {
    let Ok(peer) = rustix::net::sockopt::socket_peercred(&stream) else { return };
    if peer.uid != rustix::process::geteuid() {
        return;
    }
    let stream = Arc::new(stream);
    broker.state().connections += 1;
    let mut connection = Connection {
        broker,
        stream: Arc::clone(&stream),
        peer: peer.pid.as_raw_pid().unsigned_abs(),
        asked: Vec::new(),
        commands: Vec::new(),
    };
    let mut reader = BufReader::new(&*stream);
    while let Ok(line) = socket::read_line(&mut reader) {
        let reply = connection
            .dispatch(&line)
            .or_else(|failure| serde_json::to_vec(&Err::<(), _>(failure)));
        if !reply.is_ok_and(|reply| connection.reply(reply)) {
            break;
        }
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        let mut state = self.broker.state();
        state.end_requests(RequestState::Disconnected, |waiting| {
            self.asked.iter().any(|(id, _)| *id == waiting.full.request.id)
        });
        for (session, turn, fleeting) in &self.commands {
            let ended =
                if *fleeting { state.end_session(session) } else { state.end_turn(session, turn) };
            ended.unwrap_or_else(|failure| eprintln!("{failure}"));
        }
        state.connections -= 1;
        state.last_used = std::time::Instant::now();
        drop(state);
        if !self.commands.is_empty() {
            self.broker
                .checkpoints()
                .end(|window| self.commands.iter().any(|(_, turn, _)| window.call == *turn));
        }
    }
}

fn handle<C: Call + DeserializeOwned>(
    body: &RawValue,
    handler: impl FnOnce(C) -> Result<C::Reply>,
) -> Result<Vec<u8>> {
    let reply = handler(serde_json::from_str(body.get()).doing("read the call")?)?;
    serde_json::to_vec(&Ok::<_, Failure>(reply)).doing("encode the reply")
}

impl Connection<'_> {
    fn reply(&self, mut line: Vec<u8>) -> bool {
        line.push(b'\n');
        (&*self.stream).write_all(&line).is_ok()
    }

    fn dispatch(&mut self, line: &[u8]) -> Result<Vec<u8>> {
        let envelope: Envelope<&str, &RawValue> =
            serde_json::from_slice(line).doing("read the call")?;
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
        let (broker, peer) = (self.broker, self.peer);
        macro_rules! route {
            ($($name:ident $fields:tt => $handler:expr,)*) => {
                match envelope.call {
                    $(call::$name::NAME => handle(envelope.body, |call::$name $fields| $handler),)*
                    other => Err(Failure::new(format!("the broker does not know the call `{other}`"))),
                }
            };
        }
        match envelope.call {
            call::Open::NAME => return handle(envelope.body, |open| self.open(open)),
            call::Submit::NAME => return handle(envelope.body, |submit| self.submit(submit)),
            _ => {}
        }
        route! {
            Status {} => Ok(call::BrokerStatus { pid: std::process::id(), version: env!("CARGO_PKG_VERSION").into(), protocol: VERSION }),
            Stop {} => self.stop(),
            Register { options } => broker.state().register(options, peer),
            IsHosted { launch } => Ok(broker.state().is_hosted(&launch, peer)),
            BeginTurn { session, turn } => {
                broker.checkpoints().end(|window| window.turn.session == session);
                broker.state().begin_turn(&session, turn)
            },
            EndTurn { session, turn } => {
                broker.state().end_turn(&session, &turn)?;
                broker.checkpoints().end(|window| window.turn.session == session && window.turn.name == turn);
                Ok(())
            },
            EndSession { session } => {
                broker.state().end_session(&session)?;
                broker.checkpoints().end(|window| window.turn.session == session);
                Ok(())
            },
            Checkpoint { asking, summary } => {
                let (session, policy) = broker.state().session_and_policy(&asking.session)?;
                // What a subagent changes is part of the work that the prompt started.
                let turn = if session.agent == "exec" { &asking.turn } else { session.turn.as_ref().unwrap_or(&asking.turn) };
                Ok(broker.checkpoints().begin(&session, &policy.settings, turn, &asking.call, &summary))
            },
            Turns { workspace } => broker.checkpoints().turns(&workspace),
            Changes { workspace, turn, with_diffs } => broker.checkpoints().report(&workspace, turn.as_deref(), with_diffs),
            Undo { workspace, turn } => self.undo(&workspace, &turn),
            Reach { session, workspace } => broker.state().reach(session.as_deref(), &workspace, peer),
            Explore { session, root } => {
                let (session, policy) = broker.state().session_and_policy(&session)?;
                broker.surveys().survey(root, session.home, policy.settings.guarded.clone())
            },
            Wait { request } => self.wait(&request),
            Peek { ticket } => broker.state().peek(&ticket),
            Claim { ticket, targets } => broker.state().claim(&ticket, &targets, peer),
            Finish { job, status } => {
                let job = broker.state().finish(&job, status, peer)?;
                broker.checkpoints().end(|window| window.turn.session == job.session && window.call == job.call);
                Ok(())
            },
            AddRoots { session, roots } => broker.state().add_roots(&session, roots, peer),
            FollowUp { session, turn, ticket, call, key } => broker.state().follow_up(&session, &turn, ticket.as_deref(), call.as_deref(), &key),
            Done { session, call, key } => {
                broker.state().done(&session, &call, &key);
                // A background command is reported as done when it starts.
                if !broker.state().jobs.values().any(|(job, _)| job.session == session && job.call == call) {
                    broker.checkpoints().end(|window| window.turn.session == session && window.call == call);
                }
                Ok(())
            },
            AwaitsClaim { launch } => broker.state().awaits_claim(&launch),
            Watch { seen, requests_only } => self.watch(seen, requests_only),
            Show { request } => broker.state().show(&request),
            Decide { request, answer } => broker.state().answer(&request, &answer, peer),
            Sessions {} => broker.state().store.read().sessions(1000),
            SetMode { session, mode, warned } => {
                let mut state = broker.state();
                let session = state.find_session(&session)?;
                state.set_mode(session, mode, warned, peer)
            },
            Jobs {} => broker.state().store.read().jobs(200),
            Cancel { job } => broker.state().cancel(&job),
            History { limit, session } => {
                let state = broker.state();
                let session = session.map(|session| state.find_session(&session)).transpose()?;
                state.store.read().history(limit, session.as_ref().map(|session| session.id.as_str()))
            },
            Rules { workspace } => broker.state().stored_rules(&workspace),
            Revoke { rule } => broker.state().revoke(&rule, peer),
            Trust { workspace, digest } => broker.state().trust(&workspace, digest.as_deref(), peer),
        }
    }

    fn undo(&self, workspace: &std::path::Path, turn: &str) -> Result<Report> {
        self.broker.state().require_approver(self.peer, "undo a turn")?;
        let report = self.broker.checkpoints().undo(workspace, turn)?;
        let mut state = self.broker.state();
        let entry = Entry::new(
            Timestamp::now(),
            Event::Undo,
            None,
            "undone",
            &state.owner,
            format!("turn {turn} in {}", workspace.display()),
        );
        state.store.change(Durability::Lazy, |records| records.log(&entry)).map(|()| report)
    }

    fn stop(&self) -> Result<()> {
        let mut state = self.broker.state();
        state.require_approver(self.peer, "stop the broker")?;
        state.end_requests(RequestState::BrokerRestarted, |_| true);
        self.reply(serde_json::to_vec(&Ok::<(), Failure>(())).doing("encode the reply")?);
        self.broker.exit(state)
    }

    fn open(&mut self, open: call::Open) -> Result<call::Opened> {
        let opened = self.broker.state().open(&open, self.peer)?;
        if let Origin::Command { turn, .. } = open.origin {
            self.commands.push((opened.session.id.clone(), turn, open.name.is_none()));
        }
        Ok(opened)
    }

    fn submit(&mut self, submit: call::Submit) -> Result<Outcome> {
        let slot = Slot::default();
        let outcome = self.broker.state().submit(submit, &self.stream, &slot)?;
        if let Outcome::Waiting(request) = &outcome {
            self.asked.push((request.id.clone(), slot));
        }
        Ok(outcome)
    }

    /// Sleeps until the waker is woken or the time is up. Fails if the client leaves, or speaks out of turn.
    fn sleep(&self, waker: &Waker, until: Option<Timestamp>) -> Result<()> {
        let left = until.map(|until| {
            std::time::Duration::try_from(until.duration_since(Timestamp::now()))
                .unwrap_or_default()
        });
        let mut fds =
            [PollFd::new(&waker.0, PollFlags::IN), PollFd::new(&self.stream, PollFlags::IN)];
        let _ = poll(&mut fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
        waker.reset();
        if fds[1].revents().is_empty() {
            Ok(())
        } else {
            Err(Failure::new("the wait was interrupted"))
        }
    }

    fn wait(&mut self, request: &str) -> Result<Outcome> {
        let (_, slot) = self
            .asked
            .iter()
            .find(|(id, _)| id == request)
            .ok_or_else(|| Failure::new("only its asker can wait for a request"))?;
        let waker = self.broker.state().subscribe(true)?;
        loop {
            let mut state = self.broker.state();
            state.end_dead_requests();
            if let Some(outcome) = slot.get() {
                return Ok(outcome.clone());
            }
            let deadline = state
                .waiting
                .iter()
                .find(|waiting| waiting.full.request.id == request)
                .map(|waiting| waiting.full.request.expires_at);
            drop(state);
            self.sleep(&waker, deadline)?;
        }
    }

    fn watch(&self, seen: Option<u64>, requests_only: bool) -> Result<Inbox> {
        let waker = self.broker.state().subscribe(requests_only)?;
        loop {
            let mut state = self.broker.state();
            state.end_dead_requests();
            let edition = if requests_only { state.requests_edition } else { state.edition };
            if seen != Some(edition) {
                return state.inbox(edition, requests_only);
            }
            drop(state);
            self.sleep(&waker, None)?;
        }
    }
}
