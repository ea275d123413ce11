//! The calls that wait for something to happen, so that an event wakes only those that it concerns.

use futures_util::future::select_all;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tokio::sync::watch;

/// Fewer than this are not worth clearing out.
const FEW: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Interest {
    /// Any event at all.
    Everything,
    /// What this user can see.
    User(String),
    /// One request, job or machine.
    Id(String),
    Policy,
}

#[derive(Default)]
struct Senders {
    by_interest: HashMap<Interest, watch::Sender<()>>,
    /// How many were in use when they were last cleared out.
    kept: usize,
}

#[derive(Default)]
pub(crate) struct Waiters(Mutex<Senders>);

/// It is made before looking, so that nothing is missed between the look and the wait.
pub(crate) struct Waiter(Vec<watch::Receiver<()>>);

impl Waiter {
    pub async fn woken(&mut self) {
        // A sender stays for as long as it has a receiver, so this does not fail.
        let _ = select_all(self.0.iter_mut().map(|receiver| Box::pin(receiver.changed()))).await;
    }
}

impl Waiters {
    fn senders(&self) -> MutexGuard<'_, Senders> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add<const N: usize>(&self, interests: [Interest; N]) -> Waiter {
        let mut senders = self.senders();
        if senders.by_interest.len() > FEW.max(2 * senders.kept) {
            senders.by_interest.retain(|_, sender| !sender.is_closed());
            senders.kept = senders.by_interest.len();
        }
        Waiter(interests.map(|it| senders.by_interest.entry(it).or_default().subscribe()).into())
    }

    pub fn wake(&self, interests: impl IntoIterator<Item = Interest>) {
        let senders = self.senders();
        for sender in interests.into_iter().filter_map(|it| senders.by_interest.get(&it)) {
            sender.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        for sender in self.senders().by_interest.values() {
            sender.send_replace(());
        }
    }
}
