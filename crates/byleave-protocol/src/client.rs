//! A connection to the broker.

use crate::call::{Call, Envelope};
use crate::{VERSION, socket};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use std::cell::RefCell;
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Far above any reply but a wait for a person, so that a stuck broker is an error instead of a hang.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Client {
    stream: UnixStream,
    reader: RefCell<BufReader<UnixStream>>,
}

impl Client {
    /// Connects, and starts the broker if it is not running.
    pub fn start(home: &Home) -> Result<Self> {
        if let Some(client) = Self::connect(home)? {
            return Ok(client);
        }
        home::make_private(&home.state)?;
        let lock = std::fs::File::create(home.state.join("start.lock"))
            .and_then(|file| file.lock().map(|()| file));
        let _lock = lock.doing(format_args!("take a lock in {}", home.state.display()))?;
        if let Some(client) = Self::connect(home)? {
            return Ok(client);
        }
        // This name works even if the program has been replaced on disk. The broker closes standard error once it listens.
        let mut broker = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut broker, "byleave");
        broker
            .args(["broker", "serve"])
            .args(home.arguments().iter().map(|argument| argument.as_os_str()));
        let output = broker
            .env_clear()
            // Its threads work under one lock, so more heaps would only hold more memory.
            .env("MALLOC_ARENA_MAX", "2")
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .output()
            .doing("start the broker")?;
        Self::connect(home)?.ok_or_else(|| {
            serde_json::from_slice(&output.stderr).unwrap_or_else(|_| {
                Failure::new(format!(
                    "the broker did not start: {}",
                    String::from_utf8_lossy(&output.stderr)
                ))
            })
        })
    }

    /// `None` if no broker is running.
    pub fn connect(home: &Home) -> Result<Option<Self>> {
        let doing = || format!("reach the broker in {}", home.state.display());
        let stream = match socket::at(&home.state, |path| UnixStream::connect(path)) {
            Err(_) if byleave_host::os::confinement::is_inside() => {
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
        let reader = stream
            .set_read_timeout(Some(TIMEOUT))
            .and_then(|()| stream.try_clone())
            .or_else(|error| Err(error).doing(doing()))?;
        Ok(Some(Self { stream, reader: RefCell::new(BufReader::new(reader)) }))
    }

    pub fn into_stream(self) -> UnixStream {
        self.stream
    }

    pub fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.send(call)?;
        self.receive::<C>()
    }

    /// The first half of [`Self::call`], for a caller that polls for the reply.
    pub fn send<C: Call>(&self, call: &C) -> Result<()> {
        (&self.stream).write_all(&encode(call)?).map_err(lost)
    }

    pub fn receive<C: Call>(&self) -> Result<C::Reply> {
        decode::<C>(&socket::read_line(&mut *self.reader.borrow_mut()).map_err(lost)?)
    }
}

pub fn encode<C: Call>(call: &C) -> Result<Vec<u8>> {
    let envelope = Envelope { version: VERSION, call: C::NAME, body: call };
    let mut line = serde_json::to_vec(&envelope).doing("encode a call")?;
    line.push(b'\n');
    Ok(line)
}

pub fn decode<C: Call>(line: &[u8]) -> Result<C::Reply> {
    serde_json::from_slice::<Result<C::Reply>>(line).doing("read the broker's reply")?
}

pub fn lost(error: io::Error) -> Failure {
    let cause = if error.kind() == io::ErrorKind::WouldBlock {
        "it does not answer".to_owned()
    } else {
        error.to_string()
    };
    Failure::new(format!("lost the broker: {cause}"))
        .hint("try again; a broker that has stopped starts by itself")
        .code(byleave_core::Code::Unavailable)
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
