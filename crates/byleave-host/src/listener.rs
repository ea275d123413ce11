//! Serves a socket with threads that take turns at it. The one that accepts a connection also serves it, since starting or
//! waking another would cost a hook more than its decision does.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// So many threads wait for the next connection. Any others end.
const MAX_IDLE: usize = 4;

#[derive(Clone, Copy)]
pub struct Threads {
    /// Each open connection takes one.
    pub most: usize,
    pub stack_size: usize,
}

/// Each thread holds it once.
struct Listening<F> {
    listener: UnixListener,
    threads: Threads,
    serve: F,
    idle: AtomicUsize,
}

/// Returns as soon as the first thread has started. The threads last as long as the process.
pub fn start(
    listener: UnixListener,
    threads: Threads,
    serve: impl Fn(UnixStream) + Send + Sync + 'static,
) -> io::Result<()> {
    Arc::new(Listening { listener, threads, serve, idle: 0.into() }).add_thread()
}

impl<F: Fn(UnixStream) + Send + Sync + 'static> Listening<F> {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        if Arc::strong_count(self) > self.threads.most {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (listening, thread) = (Arc::clone(self), std::thread::Builder::new());
        thread.stack_size(self.threads.stack_size).spawn(move || listening.take_turns()).map(drop)
    }

    fn take_turns(self: Arc<Self>) {
        let one_more = |idle| (idle < MAX_IDLE).then_some(idle + 1);
        while self.idle.fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_more).is_ok() {
            let accepted = self.listener.accept();
            let is_last = self.idle.fetch_sub(1, Ordering::SeqCst) == 1;
            let relieved = accepted.and_then(|(stream, _)| {
                if is_last {
                    self.add_thread()?;
                }
                Ok(stream)
            });
            match relieved {
                // A panic ends this connection, and not a thread that others count on.
                Ok(stream) => _ = catch_unwind(AssertUnwindSafe(|| (self.serve)(stream))),
                // Out of descriptors or threads. That client is refused, and others will leave.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }
}
