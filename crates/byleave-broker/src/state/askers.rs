//! Who waits for the requests that were raised at this broker.

use super::notify;
use crate::lock::lock;
use byleave_core::id::RequestId;
use byleave_core::request::Request;
use byleave_core::settings::Notify;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// The connection on which a request's asker waits. Submitted code has none.
pub(crate) struct WaitingClient(pub Option<Arc<UnixStream>>);

pub(crate) fn has_closed(stream: &UnixStream) -> bool {
    let mut fds = [PollFd::new(stream, PollFlags::RDHUP)];
    rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default()))) != Ok(0)
}

#[derive(Default)]
pub(crate) struct Askers(Mutex<HashMap<RequestId, Arc<WaitingClient>>>);

impl Askers {
    /// Also tells the user, in whose `home` a notifying command runs.
    pub fn add(&self, request: &Request, asker: WaitingClient, notify: Notify, home: &Path) {
        let asker = Arc::new(asker);
        let waiting = Arc::downgrade(&asker);
        lock(&self.0).insert(request.id.clone(), asker);
        notify::announce(request, notify, home, move || waiting.strong_count() > 0);
    }

    pub fn remove(&self, request: &str) {
        lock(&self.0).remove(request);
    }

    pub fn connection(&self, request: &RequestId) -> Option<Arc<UnixStream>> {
        lock(&self.0).get(request)?.0.clone()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}
