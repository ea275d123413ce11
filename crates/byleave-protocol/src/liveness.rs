//! Tells a broker that is slow from one that is stopped or stuck.

use crate::{VERSION, socket};
use byleave_core::{Code, Failure};
use byleave_host::os::process;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long a client waits before it looks at the broker. The limits below count these.
pub(crate) const TICK: Duration = Duration::from_secs(1);
/// A broker that is stopped for less, as by a debugger, is waited for.
const MAX_STOPPED: u32 = 4;
/// Giving up would cost a waiting request its place in the inbox, so its asker waits longer.
const MAX_STOPPED_FOR_EVENT: u32 = 10;
const PING_EVERY: u32 = 3;
const MAX_PING: u32 = 5;
/// Far above any call that waits for no event, so that a call that is stuck is an error instead of a hang.
const MAX_CALL: u32 = 120;

/// What a client waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// The broker is at work, so it can be asked whether it is well.
    Work,
    /// A person or an event. The broker may be idle, and is not woken.
    Event,
}

/// Counts the ticks for which a process has been stopped.
#[derive(Default)]
pub(crate) struct StopWatch(u32);

impl StopWatch {
    pub fn tick(&mut self, broker: u32, awaited: Awaited) -> Result<(), Failure> {
        self.0 = if process::is_stopped(broker) { self.0 + 1 } else { 0 };
        let most = if awaited == Awaited::Work { MAX_STOPPED } else { MAX_STOPPED_FOR_EVENT };
        if self.0 < most {
            return Ok(());
        }
        Err(Failure::new(format!("the broker (process {broker}) is stopped"))
            .hint(format!(
                "resume it with `kill -CONT {broker}`, or end it with `kill -KILL {broker}`"
            ))
            .code(Code::Unavailable))
    }
}

/// The file that a broker locks for as long as it runs. It holds the broker's process id.
pub const LOCK: &str = "broker.lock";

/// The broker that has the lock, or had it last.
pub(crate) fn lock_holder(state: &Path) -> Option<u32> {
    std::fs::read_to_string(state.join(LOCK)).ok()?.parse().ok()
}

pub(crate) fn not_answering() -> Failure {
    Failure::new("the broker does not answer")
        .hint("end the `byleave broker serve` process; the next command starts a new one")
        .code(Code::Unavailable)
}

/// Each read or write on the stream gives up after a tick. Fails as `WouldBlock` if the broker accepts nobody.
pub(crate) fn connect(state: &Path) -> io::Result<UnixStream> {
    let stream = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    sockopt::set_socket_timeout(&stream, Timeout::Send, Some(TICK))?;
    sockopt::set_socket_timeout(&stream, Timeout::Recv, Some(TICK))?;
    socket::at(state, |path| {
        let address = SocketAddrUnix::new(path)?;
        within(MAX_PING, || {
            Ok(rustix::io::retry_on_intr(|| rustix::net::connect(&stream, &address))?)
        })
    })?;
    Ok(stream.into())
}

fn has_timed_out<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn within<T>(ticks: u32, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..ticks {
        let result = attempt();
        if !has_timed_out(&result) {
            return result;
        }
    }
    attempt()
}

/// A stream to the broker that waits for as long as the broker is well. Its errors can hold a [`Failure`].
pub(crate) struct WatchedStream {
    stream: UnixStream,
    state: PathBuf,
    awaited: Awaited,
    silent_ticks: u32,
    stopped: StopWatch,
}

impl WatchedStream {
    pub fn new(stream: UnixStream, state: &Path) -> Self {
        Self {
            stream,
            state: state.into(),
            awaited: Awaited::Work,
            silent_ticks: 0,
            stopped: StopWatch::default(),
        }
    }

    pub fn begin(&mut self, awaited: Awaited) {
        (self.awaited, self.silent_ticks, self.stopped) = (awaited, 0, StopWatch::default());
    }

    /// Looks at a broker that has been silent for another tick.
    pub fn tick(&mut self) -> Result<(), Failure> {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
        // A reply that came later would be taken for that of the next call.
        self.check().inspect_err(|_| _ = self.stream.shutdown(std::net::Shutdown::Both))
    }

    fn check(&mut self) -> Result<(), Failure> {
        if let Some(broker) = byleave_host::os::socket::peer(&self.stream) {
            self.stopped.tick(broker, self.awaited)?;
        }
        if self.awaited == Awaited::Event || self.stopped.0 > 0 {
            return Ok(());
        }
        let is_time_to_ping = self.silent_ticks.is_multiple_of(PING_EVERY);
        if self.silent_ticks >= MAX_CALL || is_time_to_ping && has_timed_out(&self.ping()) {
            return Err(not_answering());
        }
        Ok(())
    }

    /// Asks for the broker's status, which waits for no lock, on a connection of its own.
    fn ping(&self) -> io::Result<usize> {
        let mut stream = connect(&self.state)?;
        let call = serde_json::json!({ "version": VERSION, "call": "Status", "body": {} });
        stream.write_all(format!("{call}\n").as_bytes())?;
        within(MAX_PING, || stream.read(&mut [0]))
    }

    fn patiently<T>(
        &mut self,
        mut attempt: impl FnMut(&mut UnixStream) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            let result = attempt(&mut self.stream);
            if !has_timed_out(&result) {
                return result;
            }
            self.tick().map_err(io::Error::other)?;
        }
    }
}

impl Read for WatchedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|stream| stream.read(buffer))
    }
}

impl Write for WatchedStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
