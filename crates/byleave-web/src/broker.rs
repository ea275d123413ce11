//! The server's connections to its broker. A call has one only while the broker works on it, so a stream or a wait
//! costs the broker nothing.

use byleave_core::{Code, Context, Result};
use byleave_host::home::Home;
use byleave_protocol::call::{Bearer, Call};
use byleave_protocol::{Client, decode, encode, lost};
use std::io::ErrorKind;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

/// Each has a thread in the broker. Further calls wait their turn.
pub(crate) const MAX_CONNECTIONS: usize = 64;
const MAX_IDLE: usize = 16;
/// Above the longest that a search or a trial takes.
const TIMEOUT: Duration = Duration::from_secs(90);

type Connection = BufReader<UnixStream>;

pub(crate) struct Broker {
    home: Home,
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

/// A broker says nothing unasked, so anything to read means that it has gone.
fn is_open(connection: &Connection) -> bool {
    let peeked = rustix::net::recv(connection.get_ref(), &mut [0], rustix::net::RecvFlags::PEEK);
    peeked == Err(rustix::io::Errno::AGAIN)
}

impl Broker {
    pub fn new(home: Home) -> Self {
        Self { home, turns: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() }
    }

    /// Without a token, the call has the rights of the broker's own user.
    pub async fn call<C: Call>(&self, call: &C, token: Option<Bearer>) -> Result<C::Reply> {
        let (sent, mut line) = (encode(call, token)?, Vec::new());
        let _turn = self.turns.acquire().await.doing("reach the broker")?;
        // If the caller leaves meanwhile, the connection is dropped with the reply unread, and is not used again.
        let mut connection = self.connection().await?;
        let exchange = async {
            connection.write_all(&sent).await?;
            connection.read_until(b'\n', &mut line).await
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(ErrorKind::WouldBlock.into()))
            .map_err(lost)?;
        if !line.ends_with(b"\n") {
            return Err(lost(ErrorKind::UnexpectedEof.into()));
        }
        self.give_back(connection);
        decode::<C>(&line)
    }

    fn give_back(&self, connection: Connection) {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
    }

    async fn connection(&self) -> Result<Connection> {
        let take = || self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        if let Some(connection) = std::iter::from_fn(take).find(is_open) {
            return Ok(connection);
        }
        let home = self.home.clone();
        let client = tokio::task::spawn_blocking(move || Client::start(&home))
            .await
            .doing("reach the broker")?;
        let stream = client.map_err(|failure| failure.code(Code::Unavailable))?.into_stream();
        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
        stream.map(BufReader::new).map_err(lost)
    }
}
