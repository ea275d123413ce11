//! The ports on the machine's own loopback that lead into a session.

use crate::lock;
use crate::sandboxes::Sandboxes;
use crate::wakers::JobWakers;
use byleave_core::job::Port;
use byleave_core::settings::TRAY_PORT;
use byleave_core::{Context, Failure, Result};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// For one port. Each takes two threads and six descriptors.
const MAX_CONNECTIONS: usize = 1024;

pub struct Ports {
    sandboxes: Arc<Sandboxes>,
    wakers: Arc<JobWakers>,
    open: Mutex<Vec<OpenPort>>,
}

/// How long a port is wanted. The longer wish counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opening {
    WhileForwarded,
    Kept,
}

/// Dropping it takes no more connections. Those that it has taken go on.
struct OpenPort {
    inside: u16,
    outside: u16,
    listener: Arc<TcpListener>,
    duration: Opening,
}

impl Drop for OpenPort {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
        Failure::new(format!("cannot listen on port {port}: {error}"))
            .hint("choose another with --to")
    })
}

fn accept(listener: &TcpListener, port: u16, sandboxes: &Arc<Sandboxes>) {
    let count = Arc::new(());
    loop {
        match listener.accept() {
            Ok((client, _)) if Arc::strong_count(&count) <= MAX_CONNECTIONS => {
                let (sandboxes, counted) = (Arc::clone(sandboxes), Arc::clone(&count));
                let _ = std::thread::Builder::new().spawn(move || {
                    if let Ok(server) = sandboxes.connect(port) {
                        byleave_proxy::join(&client, &server);
                    }
                    drop(counted);
                });
            }
            Ok(_) => {}
            // That is what a listener says once it has been shut down.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

impl Ports {
    pub fn new(sandboxes: Arc<Sandboxes>, wakers: Arc<JobWakers>) -> Self {
        Self { sandboxes, wakers, open: Mutex::default() }
    }

    /// Returns the number outside. With no `to`, that is the one that it has already, else its own, else any free one.
    pub fn open(&self, inside: u16, to: Option<u16>, duration: Opening) -> Result<u16> {
        let mut open = lock(&self.open);
        let is_it =
            |it: &&mut OpenPort| it.inside == inside && to.is_none_or(|to| to == it.outside);
        if let Some(port) = open.iter_mut().find(is_it) {
            port.duration = port.duration.max(duration);
            return Ok(port.outside);
        }
        let listener = Arc::new(match to {
            Some(to) => listen(to),
            // A page from there could read what the browser keeps for the tray.
            None if inside == TRAY_PORT => listen(0),
            None => listen(inside).or_else(|_| listen(0)),
        }?);
        let outside = listener.local_addr().doing("listen")?.port();
        let (accepting, sandboxes) = (Arc::clone(&listener), Arc::clone(&self.sandboxes));
        std::thread::Builder::new()
            .spawn(move || accept(&accepting, inside, &sandboxes))
            .doing("start a thread")?;
        open.push(OpenPort { inside, outside, listener, duration });
        self.wakers.wake_all();
        Ok(outside)
    }

    /// Closes those that lead to the ports inside for which `is_over` holds.
    pub fn close(&self, is_over: impl Fn(u16) -> bool) {
        lock(&self.open).retain(|port| !is_over(port.inside));
        self.wakers.wake_all();
    }

    /// Closes a port unless it is kept.
    pub fn stop_forwarding(&self, outside: u16) {
        lock(&self.open).retain(|port| port.outside != outside || port.duration == Opening::Kept);
        self.wakers.wake_all();
    }

    pub fn is_open_as(&self, outside: u16) -> bool {
        lock(&self.open).iter().any(|port| port.outside == outside)
    }

    /// Whether something in the sandbox takes connections on this port.
    pub fn is_listened_on(&self, inside: u16) -> bool {
        self.sandboxes.connect(inside).is_ok()
    }

    pub fn is_any_open(&self) -> bool {
        !lock(&self.open).is_empty()
    }

    pub fn describe(&self, number: u16) -> Port {
        let open = lock(&self.open);
        let opened = open.iter().find(|port| port.inside == number);
        Port { number, opened_as: opened.map(|port| port.outside) }
    }
}
