//! A supervisor's or a launch's lasting connections to the broker.

use crate::lock;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_host::os::{process, socket};
use byleave_host::wait;
use byleave_protocol::Client;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

/// Each holds a thread of the broker's.
const MAX_IDLE: usize = 2;

pub fn connect_for_claim(home: &Home) -> Result<Client> {
    Client::connect(home)?.ok_or_else(|| {
        Failure::refusal("this approval ended with the broker that gave it")
            .hint("nothing ran; ask for the action again")
    })
}

#[derive(Default)]
pub struct BrokerConnections {
    idle: Mutex<Vec<Client>>,
    /// Readable once the first broker that was reached has exited.
    first_broker: OnceLock<Arc<OwnedFd>>,
    has_lost_track: AtomicBool,
}

impl BrokerConnections {
    /// Starts the broker if it is not running.
    pub fn take(&self, home: &Home) -> Result<Client> {
        self.take_or(|| Client::start(home))
    }

    /// For a claim, which knows too little of the home to start a broker, and whose ticket has died with the last one.
    pub fn take_for_claim(&self, home: &Home) -> Result<Client> {
        self.take_or(|| connect_for_claim(home))
    }

    fn take_or(&self, connect: impl FnOnce() -> Result<Client>) -> Result<Client> {
        // A broker never speaks first, so one that seems to has closed the connection.
        while let Some(client) = lock(&self.idle).pop() {
            if !wait::has_input(client.as_fd()) {
                return Ok(client);
            }
        }
        let client = connect()?;
        if self.first_broker.get().is_none()
            && let Some(Ok((_, exit))) = socket::peer(&client).map(process::identify)
        {
            self.first_broker.get_or_init(|| exit);
        }
        Ok(client)
    }

    /// Only for a connection whose work has ended well. Closing any other tells the broker that its asker has gone.
    pub fn give_back(&self, client: Client) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(client);
        }
    }

    /// Notes that the broker may count a job as running that is not. It mends that when the holder exits.
    pub(crate) fn note_lost_call(&self) {
        self.has_lost_track.store(true, Ordering::Relaxed);
    }

    /// What is readable when the broker exits. `None` if there is no reason to stay for it.
    pub(crate) fn lasting_broker(&self) -> Option<&OwnedFd> {
        let broker = self.first_broker.get()?;
        let is_over =
            self.has_lost_track.load(Ordering::Relaxed) || wait::has_input(broker.as_fd());
        (!is_over).then_some(broker)
    }
}
