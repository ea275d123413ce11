//! One client: reads its calls, lets it wait, and ends what depended on it when it leaves.

use crate::server::listen::Broker;
use crate::sessions::endings::Ending;
use crate::state::State;
use crate::state::watchers::Interest;
use byleave_core::request::RequestState;
use byleave_core::{Failure, Result};
use byleave_protocol::socket;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) struct Connection<'b> {
    pub broker: &'b Broker,
    pub stream: Arc<UnixStream>,
    pub peer: u32,
    /// What it has signed in with. It is checked again for each call.
    pub token: Option<String>,
    /// The requests that it raised, and has not yet heard the end of.
    pub asked: Vec<String>,
    /// A command line's session and turn, and whether that session ends with it.
    pub commands: Vec<(String, String, bool)>,
    /// The ticket that it is about to claim.
    pub peeked: Option<String>,
    pub is_server: bool,
}

pub(crate) fn serve(broker: &Broker, stream: UnixStream) {
    let Ok(peer) = rustix::net::sockopt::socket_peercred(&stream) else { return };
    if peer.uid != rustix::process::geteuid() {
        return;
    }
    let stream = Arc::new(stream);
    broker.usage().arrive();
    let mut connection = Connection {
        broker,
        stream: Arc::clone(&stream),
        peer: peer.pid.as_raw_pid().unsigned_abs(),
        token: None,
        asked: Vec::new(),
        commands: Vec::new(),
        peeked: None,
        is_server: false,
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
        let requests =
            self.asked.drain(..).map(|id| Ending::Request(id, RequestState::Disconnected));
        let commands = self.commands.iter().cloned().map(|(session, turn, ephemeral)| {
            if ephemeral { Ending::Session(session) } else { Ending::Turn { session, turn } }
        });
        let endings: Vec<Ending> = requests.chain(commands).collect();
        if !endings.is_empty() || self.peeked.is_some() || self.is_server {
            let mut state = self.broker.state();
            if let Some(ticket) = &self.peeked {
                let why = "the command could not be started; its own output has the cause";
                state.fail_claim(ticket, why).unwrap_or_else(crate::report);
            }
            endings.into_iter().for_each(|ending| state.end(ending).unwrap_or_else(crate::report));
            state.workers.servers -= usize::from(self.is_server);
        }
        self.broker.usage().leave();
        for (session, turn, _) in &self.commands {
            self.broker.workspaces.end_call(&session.as_str().into(), &turn.as_str().into());
        }
    }
}

impl Connection<'_> {
    pub fn reply(&self, mut line: Vec<u8>) -> bool {
        line.push(b'\n');
        (&*self.stream).write_all(&line).is_ok()
    }

    /// Calls `look` now and after each event of interest, until it finds something. It is told when the time is up, and
    /// has to then. Fails if the client leaves, or speaks out of turn.
    pub fn wait_for<T>(
        &self,
        interest: Interest,
        seconds: Option<u32>,
        mut look: impl FnMut(&mut State, bool) -> Result<Option<T>>,
    ) -> Result<T> {
        let waker = self.broker.state().watchers.subscribe(interest)?;
        let deadline = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let Some(found) =
                look(&mut self.broker.state(), left.is_some_and(|left| left.is_zero()))?
            {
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
