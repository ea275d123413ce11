//! A connection to the broker.

use crate::call::{self, Bearer, Call, Envelope};
use crate::liveness::{self, Awaited, StopWatch, TICK, WatchedStream};
use crate::{VERSION, socket};
use byleave_core::{Code, Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_host::os::{self, program};
use byleave_host::wait;
use rustix::event::{PollFd, PollFlags, Timespec};
use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

/// A broker can need a while to check its database, or to reach its server.
const MAX_START: Duration = Duration::from_secs(60);
const MAX_EXIT: Duration = Duration::from_secs(60);
/// The calls that wait for a person or an event, or that read a whole history.
const WAITING_CALLS: [&str; 5] = [
    call::Wait::NAME,
    call::Watch::NAME,
    call::Output::NAME,
    call::Follow::NAME,
    call::VerifyHistory::NAME,
];

/// Its calls fail within seconds if the broker is stopped or answers nobody, and after two minutes if one is stuck.
pub struct Client {
    stream: UnixStream,
    watched: RefCell<BufReader<WatchedStream>>,
}

impl Client {
    /// Connects, and starts the broker if it is not running.
    pub fn start(home: &Home) -> Result<Self> {
        if let Some(client) = Self::connect(home)? {
            return Ok(client);
        }
        home::make_private(&home.state)?;
        let _only_starter = lock_start(home)?;
        if let Some(client) = Self::connect(home)? {
            return Ok(client);
        }
        let said = start_broker(home)?;
        Self::connect(home)?.ok_or_else(|| {
            serde_json::from_slice(&said).unwrap_or_else(|_| {
                Failure::new(format!(
                    "the broker did not start: {}",
                    String::from_utf8_lossy(&said)
                ))
            })
        })
    }

    /// `None` if no broker is running.
    pub fn connect(home: &Home) -> Result<Option<Self>> {
        let doing = || format!("reach the broker in {}", home.state.display());
        let stream = match liveness::connect(&home.state) {
            Err(_) if os::confinement::is_inside() => {
                return Err(inside_sandbox());
            }
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return Ok(None);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(liveness::not_answering());
            }
            // A seccomp filter gives this error, and file permissions another.
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::PERM.raw_os_error()) => {
                return Err(Failure::new(format!(
                    "cannot {}: the agent's own sandbox blocks it",
                    doing()
                ))
                .hint(
                    "nothing ran; the user has to run `byleave doctor`, or turn that sandbox off",
                ));
            }
            Err(error) => return Err(error).doing(doing()),
            Ok(stream) => stream,
        };
        // Another user's broker would choose what runs with our rights.
        if !home
            .state
            .metadata()
            .is_ok_and(|state| state.uid() == rustix::process::geteuid().as_raw())
        {
            return Err(Failure::new(format!("{} belongs to another user", home.state.display()))
                .hint("set BYLEAVE_HOME to a directory of your own"));
        }
        let watched = WatchedStream::new(stream.try_clone().doing(doing())?, &home.state);
        Ok(Some(Self { stream, watched: RefCell::new(BufReader::new(watched)) }))
    }

    /// For a caller that makes the stream non-blocking, and watches the broker itself.
    pub fn into_stream(self) -> UnixStream {
        self.stream
    }

    pub fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.send(call)?;
        self.receive::<C>()
    }

    /// Returns when the broker's process is gone. It closes its connections one by one, so until then a supervisor
    /// could still send a call on a connection that is about to close.
    pub fn stop_broker(self) -> Result<()> {
        // A broker in another PID namespace cannot be watched.
        let broker = os::socket::peer(&self).and_then(|pid| os::process::identify(pid).ok());
        self.call(&call::Stop {})?;
        let exit = broker.as_ref().map_or(self.as_fd(), |(_, exit)| exit.as_fd());
        match wait::for_input([Some(exit)], Some(MAX_EXIT)).doing("wait for the broker")? {
            [true] => Ok(()),
            [false] => Err(liveness::not_answering()),
        }
    }

    /// The first half of [`Self::call`], for a caller that polls for the reply.
    pub fn send<C: Call>(&self, call: &C) -> Result<()> {
        let mut watched = self.watched.borrow_mut();
        watched.get_mut().begin(Awaited::Work);
        // In pieces, so that the broker reads a large call while the rest of it is encoded.
        write_call(BufWriter::new(watched.get_mut()), call, None).map_err(lost)?;
        watched.get_mut().begin(if WAITING_CALLS.contains(&C::NAME) {
            Awaited::Event
        } else {
            Awaited::Work
        });
        Ok(())
    }

    /// Between [`Self::send`] and [`Self::receive`], waits until one of these is ready. One should be this client.
    pub fn poll(&self, fds: &mut [PollFd<'_>]) -> Result<()> {
        while !is_ready_within_tick(fds)? {
            self.watched.borrow_mut().get_mut().tick()?;
        }
        Ok(())
    }

    pub fn receive<C: Call>(&self) -> Result<C::Reply> {
        decode::<C>(&socket::read_line(&mut *self.watched.borrow_mut()).map_err(lost)?)
    }
}

fn is_ready_within_tick(fds: &mut [PollFd<'_>]) -> Result<bool> {
    let tick = Timespec::try_from(TICK).ok();
    let ready = rustix::io::retry_on_intr(|| rustix::event::poll(fds, tick.as_ref()));
    Ok(ready.doing("wait for the broker")? > 0)
}

fn lock_start(home: &Home) -> Result<File> {
    let doing = format!("take a lock in {}", home.state.display());
    let (file, began) =
        (File::create(home.state.join("start.lock")).doing(&doing)?, Instant::now());
    while began.elapsed() < MAX_START {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            locked => return locked.map(|()| file).doing(&doing),
        }
    }
    Err(Failure::new("another byleave command is stuck in starting the broker")
        .hint("resume or end that command, and try again")
        .code(Code::Unavailable))
}

/// Returns what the broker wrote to standard error, which it closes once it listens.
fn start_broker(home: &Home) -> Result<Vec<u8>> {
    let mut command = program::own_command();
    command.args(["broker", "serve"]).args(home.arguments().iter().map(|word| word.as_os_str()));
    // Its threads mostly wait, so more heaps would only hold more memory.
    command.env_clear().env("MALLOC_ARENA_MAX", "2").current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().doing("start the broker")?;
    // That process only detaches the broker, and exits.
    let stderr = child.stderr.take();
    child.wait().doing("start the broker")?;
    let (mut said, mut stopped, began) = (Vec::new(), StopWatch::default(), Instant::now());
    let Some(mut stderr) = stderr else { return Ok(said) };
    while !is_ready_within_tick(&mut [PollFd::new(&stderr, PollFlags::IN)])? {
        if let Some(broker) = liveness::lock_holder(&home.state) {
            stopped.tick(broker, Awaited::Work)?;
        }
        if began.elapsed() >= MAX_START {
            return Err(liveness::not_answering());
        }
    }
    stderr.read_to_end(&mut said).doing("start the broker")?;
    Ok(said)
}

fn write_call<C: Call>(mut writer: impl Write, call: &C, token: Option<Bearer>) -> io::Result<()> {
    let envelope = Envelope { version: VERSION, call: C::NAME, body: call, token };
    serde_json::to_writer(&mut writer, &envelope)?;
    writer.write_all(b"\n")?;
    writer.flush()
}

pub fn encode<C: Call>(call: &C, token: Option<Bearer>) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    write_call(&mut line, call, token).doing("encode a call")?;
    Ok(line)
}

pub fn decode<C: Call>(line: &[u8]) -> Result<C::Reply> {
    serde_json::from_slice::<Result<C::Reply>>(line).doing("read the broker's reply")?
}

pub fn lost(error: io::Error) -> Failure {
    if let Some(failure) = error.get_ref().and_then(|inner| inner.downcast_ref::<Failure>()) {
        return failure.clone();
    }
    Failure::new(format!("lost the broker: {error}"))
        .hint("try again; a broker that has stopped starts by itself")
        .code(Code::Unavailable)
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

pub(crate) fn inside_sandbox() -> Failure {
    Failure::new("byleave cannot be used from inside its own sandbox").hint(
        "to ask for more, send `byleave exec --host -- …` or `byleave exec --write PATH -- …` \
         as the whole command",
    )
}
