//! What a joined machine's broker knows of its server just now. No decision waits for anything here.

use crate::lock::lock;
use byleave_core::machine::Membership;
use byleave_core::{Code, Failure, Result, Timestamp};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// What has happened since the last report, the most urgent last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum News {
    #[default]
    None,
    Entries,
    Requests,
}

#[derive(Clone, Default)]
pub(crate) struct Contact {
    pub last_at: Option<Timestamp>,
    /// Why the last report failed, and why the last poll did.
    pub report_problem: Option<Failure>,
    pub poll_problem: Option<Failure>,
    pub policy_problem: Option<String>,
    /// The position up to which the server has the history, once it has said so.
    pub sent_until: Option<u64>,
}

impl Contact {
    pub fn problem(&self) -> Option<&Failure> {
        self.poll_problem.as_ref().or(self.report_problem.as_ref())
    }

    pub fn is_revoked(&self) -> bool {
        self.problem().is_some_and(|problem| problem.code == Code::Unauthorized)
    }
}

#[derive(Default)]
struct State {
    membership: Option<Arc<Membership>>,
    contact: Contact,
    news: News,
}

impl State {
    /// Each joining has a token of its own.
    fn is(&self, membership: &Membership) -> bool {
        self.membership.as_ref().is_some_and(|current| current.token == membership.token)
    }
}

#[derive(Default)]
pub(crate) struct Uplink {
    state: Mutex<State>,
    changed: Condvar,
    /// Held while the file of the membership is changed.
    file: Mutex<()>,
}

impl Uplink {
    pub fn membership(&self) -> Option<Arc<Membership>> {
        lock(&self.state).membership.clone()
    }

    pub fn lock_file(&self) -> MutexGuard<'_, ()> {
        lock(&self.file)
    }

    /// The threads of an earlier joining end when they see this.
    pub fn replace(&self, membership: Option<Arc<Membership>>) {
        *lock(&self.state) = State { membership, ..State::default() };
        self.changed.notify_all();
    }

    pub fn is_current(&self, membership: &Membership) -> bool {
        lock(&self.state).is(membership)
    }

    pub fn contact(&self) -> Contact {
        lock(&self.state).contact.clone()
    }

    /// Does nothing once the machine has left, or joined again.
    pub fn update(&self, membership: &Membership, change: impl FnOnce(&mut Contact)) {
        let mut state = lock(&self.state);
        if state.is(membership) {
            change(&mut state.contact);
            self.changed.notify_all();
        }
    }

    pub fn note(&self, news: News) {
        let mut state = lock(&self.state);
        if state.membership.is_some() && state.news < news {
            state.news = news;
            self.changed.notify_all();
        }
    }

    /// Returns once a request has changed, or once there are entries and the pause is over.
    pub fn wait_for_news(&self, membership: &Membership, pause: Duration) {
        let lacks = |news| move |state: &mut State| state.is(membership) && state.news < news;
        drop(self.changed.wait_timeout_while(lock(&self.state), pause, lacks(News::Requests)));
        if let Ok(mut state) = self.changed.wait_while(lock(&self.state), lacks(News::Entries))
            && state.is(membership)
        {
            state.news = News::None;
        }
    }

    /// Returns what is known once it satisfies `is_done`, or once the time is up.
    pub fn wait_until(
        &self,
        most: Duration,
        is_done: impl Fn(&Contact) -> bool,
    ) -> Result<Contact> {
        let waited =
            self.changed.wait_timeout_while(lock(&self.state), most, |it| !is_done(&it.contact));
        waited
            .map(|(state, _)| state.contact.clone())
            .map_err(|_| Failure::new("a thread has crashed"))
    }

    /// Why no answer can come from a server just now.
    pub fn obstacle(&self) -> Option<String> {
        let state = lock(&self.state);
        if state.membership.is_none() {
            return Some("this machine has joined no server; run `byleave join URL`".into());
        }
        state.contact.problem().map(|problem| format!("nobody else sees it yet: {}", problem.cause))
    }
}
