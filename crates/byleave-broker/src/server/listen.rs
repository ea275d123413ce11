//! Starts the broker, and accepts connections.

use super::connection::Connection;
use super::{peers, reaper, recovery, routes};
use crate::caller::Caller;
use crate::state::Broker;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_host::listener::{self, Threads};
use byleave_protocol::socket;
use std::fs::{File, TryLockError};
use std::io::{BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

const THREADS: Threads = Threads { most: usize::MAX, stack_size: 2 << 20 };

/// Returns only if the broker cannot start. Once it listens, standard error goes to its log.
pub fn serve(home: Home) -> Result<()> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    byleave_host::file::allow_most_descriptors();
    home::make_private(&home.state)?;
    let _only_broker = lock_out_others(&home)?;
    let broker = Arc::new(Broker::open(home.clone())?);
    let last_event = broker.watchers.editions().inbox;
    recovery::recover(&broker)?;
    peers::join(&broker, last_event)?;
    let _ = std::fs::remove_file(home.state.join(socket::NAME));
    let listener = socket::at(&home.state, |path| UnixListener::bind(path))
        .doing("listen on the broker's socket")?;
    crate::uplink::membership::resume(&broker)?;
    reaper::start(Arc::clone(&broker))?;
    crate::history::index::start(Arc::clone(&broker))?;
    let log = File::create(broker.home.state.join("broker.log")).doing("open the broker's log")?;
    rustix::stdio::dup2_stderr(log).doing("open the broker's log")?;
    listener::start(listener, THREADS, move |stream| converse(&broker, stream))
        .doing("start a thread")?;
    loop {
        std::thread::park();
    }
}

/// Answers a client's calls until it leaves.
fn converse(broker: &Arc<Broker>, stream: UnixStream) {
    let Some(pid) = byleave_host::os::socket::peer(&stream) else { return };
    let stream = Arc::new(stream);
    broker.usage.arrive();
    let mut connection = Connection::new(Caller::new(broker, Arc::clone(&stream), pid));
    let (mut reader, mut calls) = (BufReader::new(&*stream), 0);
    while let Ok(line) = socket::read_line(&mut reader) {
        if broker.is_stopping() {
            break;
        }
        calls += 1;
        let reply = routes::dispatch(&mut connection, &line)
            .or_else(|failure| serde_json::to_vec(&Err::<(), _>(failure)));
        if !reply.is_ok_and(|reply| connection.reply(reply).is_ok()) {
            break;
        }
    }
    drop(connection);
    broker.usage.leave(calls);
}

/// A broker that was just told to stop gets a moment to do so.
fn lock_out_others(home: &Home) -> Result<File> {
    let file =
        File::options().create(true).append(true).open(home.state.join(byleave_protocol::LOCK));
    let mut file = file.doing("open the broker's lock")?;
    for _ in 0..500 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            locked => {
                locked.doing("take the broker's lock")?;
                // Only a client that waits for this broker to start reads it, so a full disk is no reason to fail.
                let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                return Ok(file);
            }
        }
    }
    Err(Failure::new(format!("a broker holds {} but does not listen", home.state.display()))
        .hint("end the `byleave broker serve` process"))
}
