//! Keeps a job's lease, and has the job killed before the lease can run out.

use crate::lock;
use byleave_core::job::JobState;
use byleave_core::{Code, Context, Result};
use byleave_host::home::Home;
use byleave_host::os::signals;
use byleave_host::os::waker::Waker;
use byleave_host::relay;
use byleave_protocol::Client;
use byleave_protocol::call::{Append, Call, Finish, Held, Renew};
use byleave_sandbox::KillTimer;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

const RETRY: Duration = Duration::from_millis(100);
/// Renewals in the length of one lease.
const RENEWALS: u32 = 5;

pub struct Lease {
    home: Home,
    pub held: Held,
    /// With the moment at which it fires. It kills this process, and every sandbox dies with that.
    timer: Mutex<Option<(KillTimer, Duration)>>,
    /// The job's, for when it has to end.
    waker: Arc<Waker>,
    is_cancelled: AtomicBool,
    is_lost: AtomicBool,
}

impl Lease {
    /// Renews from another thread until the lease is dropped. Each renewal names this job and this token, so a late one
    /// cannot extend any other lease.
    ///
    /// `asked_at` is from before the claim, on the timer's clock, so that the timer fires before the database's
    /// deadline.
    pub fn keep(
        home: &Home,
        held: Held,
        asked_at: Duration,
        waker: &Arc<Waker>,
    ) -> Result<Arc<Self>> {
        let length = held.lease;
        let lease = Arc::new(Self {
            home: home.clone(),
            held,
            timer: Mutex::default(),
            waker: Arc::clone(waker),
            is_cancelled: false.into(),
            is_lost: false.into(),
        });
        let Some(length) = length else { return Ok(lease) };
        let timer = KillTimer::new().and_then(|timer| timer.set(asked_at + length).map(|()| timer));
        *lock(&lease.timer) = Some((timer.doing("set the lease's timer")?, asked_at + length));
        let kept = Arc::downgrade(&lease);
        let renew = move || {
            signals::leave_to_other_threads(relay::FORWARDED);
            let mut pause = length / RENEWALS / 2;
            loop {
                std::thread::sleep(pause);
                let Some(lease) = Weak::upgrade(&kept) else { return };
                pause = lease.renew(length);
            }
        };
        std::thread::Builder::new().spawn(renew).doing("start a thread")?;
        Ok(lease)
    }

    /// Whether a renewal has found that the job must not go on.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::SeqCst)
    }

    /// Returns how long to wait before the next.
    fn renew(&self, length: Duration) -> Duration {
        let (asked_at, interval) = (KillTimer::now(), length / RENEWALS);
        let renew = Renew { job: self.held.job.clone(), token: self.held.token };
        let renewed = self.reconnect().and_then(|client| client.call(&renew));
        let mut timer = lock(&self.timer);
        let Some((timer, until)) = timer.as_mut() else { return interval };
        match renewed {
            Ok(state) if timer.set(asked_at + length).is_ok() => {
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
            _ => self.is_lost.store(true, Ordering::SeqCst),
        }
        self.is_cancelled.store(true, Ordering::SeqCst);
        self.waker.wake();
        interval
    }

    /// Call once the job's processes are gone.
    pub fn stop_timer(&self) {
        lock(&self.timer).take();
    }

    /// A home that has been removed is not made again for the sake of its last job.
    fn reconnect(&self) -> Result<Client> {
        self.home.state.metadata().doing("find byleave's home")?;
        Client::start(&self.home).map_err(|failure| failure.code(Code::Unavailable))
    }

    /// Tries until the lease would have run out, since the broker or the database may be restarting.
    pub fn retry<C: Call>(&self, client: &Client, call: &C) -> Result<C::Reply> {
        let may_pass = |reply: &Result<C::Reply>| {
            reply.as_ref().is_err_and(|failure| failure.code == Code::Unavailable)
        };
        let mut reply = client.call(call);
        let deadline = Instant::now() + self.held.lease.unwrap_or_default();
        while may_pass(&reply) {
            reply = self.reconnect().and_then(|client| client.call(call));
            if !may_pass(&reply) || Instant::now() >= deadline {
                break;
            }
            std::thread::sleep(RETRY);
        }
        reply
    }

    /// Adds to the job's stored output, which has this length so far. Returns the new length.
    pub fn append(&self, client: &Client, stored: u64, bytes: &[u8]) -> Result<u64> {
        let (Held { job, token, .. }, end) = (self.held.clone(), stored + bytes.len() as u64);
        let bytes = OsStr::from_bytes(bytes).into();
        self.retry(client, &Append { job, token, end, bytes }).map(|()| end)
    }

    pub fn finish(&self, client: &Client, status: u8) -> Result<()> {
        let Held { job, token, .. } = self.held.clone();
        self.retry(client, &Finish { job, token, status: status.into() })
    }
}
