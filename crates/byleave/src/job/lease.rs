//! Keeps a job's lease, and has the job killed before the lease can run out.

use byleave_core::job::JobState;
use byleave_core::{Code, Context, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Call, Finish, Held, Renew};
use byleave_sandbox::KillTimer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

const RETRY: Duration = Duration::from_millis(100);
/// Renewals in the length of one lease.
const BEATS: u32 = 5;

pub struct Lease {
    home: Home,
    pub held: Held,
    /// With the moment at which it fires. The sandbox dies with this process.
    fuse: Mutex<Option<(KillTimer, Duration)>>,
    is_lost: AtomicBool,
}

impl Lease {
    /// `asked_at` is from before the claim, on the fuse's clock, so that the fuse fires before the database's deadline.
    pub fn new(home: &Home, held: Held, asked_at: Duration) -> Result<Arc<Self>> {
        let lit = |length: Duration| {
            KillTimer::new()
                .and_then(|fuse| fuse.set(asked_at + length).map(|()| (fuse, asked_at + length)))
        };
        let fuse = held.lease.map(lit).transpose().doing("set the lease's timer")?;
        Ok(Arc::new(Self { home: home.clone(), held, fuse: fuse.into(), is_lost: false.into() }))
    }

    fn fuse(&self) -> MutexGuard<'_, Option<(KillTimer, Duration)>> {
        self.fuse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    /// Returns how long to wait before the next.
    fn beat(&self, length: Duration) -> Duration {
        let (asked_at, interval) = (KillTimer::now(), length / BEATS);
        let renew = Renew { job: self.held.job.clone(), token: self.held.token };
        let renewed = Client::start(&self.home).and_then(|client| client.call(&renew));
        let mut fuse = self.fuse();
        let Some((fuse, until)) = fuse.as_mut() else { return interval };
        match renewed {
            Ok(state) if fuse.set(asked_at + length).is_ok() => {
                *until = asked_at + length;
                if state == JobState::Running {
                    return interval;
                }
            }
            Err(failure)
                if failure.code != Code::Settled && KillTimer::now() + RETRY * 2 < *until =>
            {
                return RETRY;
            }
            _ => self.is_lost.store(true, Ordering::Relaxed),
        }
        let _ = rustix::process::kill_process(
            rustix::process::getpid(),
            byleave_sandbox::CANCEL_SIGNAL,
        );
        interval
    }

    /// Renews from another thread until this lease is dropped. Each renewal names this job and this token, so a late
    /// one cannot extend any other lease.
    pub fn keep(self: &Arc<Self>) {
        let (Some(length), lease) = (self.held.lease, Arc::downgrade(self)) else { return };
        let renew = move || {
            let mut pause = length / BEATS / 2;
            loop {
                std::thread::sleep(pause);
                let Some(lease) = Weak::upgrade(&lease) else { return };
                pause = lease.beat(length);
            }
        };
        // Without the thread, the fuse ends the job.
        let _ = std::thread::Builder::new().spawn(renew);
    }

    /// Makes a slow call while renewing, for a process that cannot start a thread yet.
    pub fn call_slowly<C: Call>(&self, client: &Client, call: &C) -> Result<C::Reply> {
        self.retry(client, |client| {
            client.send(call)?;
            if let Some(length) = self.held.lease {
                let interval = Timespec::try_from(length / BEATS).ok();
                while poll(&mut [PollFd::new(client, PollFlags::IN)], interval.as_ref()) == Ok(0) {
                    self.beat(length);
                }
            }
            client.receive::<C>()
        })
    }

    /// Call once the job's processes are gone.
    pub fn defuse(&self) {
        self.fuse().take();
    }

    /// Tries until the lease would have run out, since the broker or the database may be restarting.
    fn retry<T>(&self, client: &Client, attempt: impl Fn(&Client) -> Result<T>) -> Result<T> {
        let is_passing = |reply: &Result<T>| {
            reply.as_ref().is_err_and(|failure| failure.code == Code::Unavailable)
        };
        let (mut reply, deadline) =
            (attempt(client), Instant::now() + self.held.lease.unwrap_or_default());
        while is_passing(&reply) {
            let restarted =
                Client::start(&self.home).map_err(|failure| failure.code(Code::Unavailable));
            reply = restarted.and_then(|client| attempt(&client));
            if !is_passing(&reply) || Instant::now() >= deadline {
                break;
            }
            std::thread::sleep(RETRY);
        }
        reply
    }

    pub fn insist<C: Call>(&self, client: &Client, call: &C) -> Result<C::Reply> {
        self.retry(client, |client| client.call(call))
    }

    pub fn finish(&self, client: &Client, status: i32) -> Result<()> {
        self.insist(client, &Finish { job: self.held.job.clone(), token: self.held.token, status })
    }
}
