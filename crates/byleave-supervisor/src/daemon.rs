//! A supervisor's own process: takes tasks until its session ends, or it is long idle.

use crate::adapters::Adapters;
use crate::supervisor::{Lifetime, Supervisor};
use crate::{lock, tasks};
use byleave_core::{Context, Result};
use byleave_host::channel::Channel;
use byleave_host::os::socket;
use byleave_host::os::waker::Waker;
use byleave_host::wait;
use byleave_protocol::supervisor::Update;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const IDLE: Duration = Duration::from_secs(30 * 60);
/// How often a supervisor that is in use makes sure that it can still be reached.
const CHECK: Duration = Duration::from_secs(2);

struct Activity {
    tasks: usize,
    last_used: Instant,
    /// Whether the main thread waits for the last task to end.
    is_awaited: bool,
}

struct Daemon {
    supervisor: Arc<Supervisor>,
    listener: UnixListener,
    socket: PathBuf,
    inode: Option<u64>,
    activity: Arc<Mutex<Activity>>,
    waker: Arc<Waker>,
}

/// Leaves a supervisor running, whose socket is standard input and has this path.
pub fn start(socket: &Path, adapters: &'static dyn Adapters) -> Result<()> {
    byleave_sandbox::daemonize(|| serve(socket, adapters).map_or(125, |()| 0))
        .doing("start the supervisor")
}

fn inode_of(socket: &Path) -> Option<u64> {
    socket.symlink_metadata().ok().map(|file| file.ino())
}

fn serve(socket: &Path, adapters: &'static dyn Adapters) -> Result<()> {
    let take_listener = || -> std::io::Result<UnixListener> {
        let listener = UnixListener::from(rustix::stdio::stdin().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
        // So that those who connect learn of this process, and not of the one that made the socket.
        rustix::net::listen(&listener, 1024)?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    let daemon = Daemon {
        listener: take_listener().doing("listen")?,
        supervisor: Supervisor::start(Lifetime::Session, adapters)?,
        inode: inode_of(socket),
        socket: socket.to_owned(),
        activity: Mutex::new(Activity { tasks: 0, last_used: Instant::now(), is_awaited: false })
            .into(),
        waker: Waker::new()?,
    };
    daemon.take_tasks()?;
    daemon.retire()
}

impl Daemon {
    /// The broker removes the socket when the session ends.
    fn is_reachable(&self) -> bool {
        self.inode.is_some() && inode_of(&self.socket) == self.inode
    }

    fn take_tasks(&self) -> Result<()> {
        let mut timeout = Duration::ZERO;
        loop {
            let broker = self.supervisor.brokers.lasting_broker().map(AsFd::as_fd);
            let sources = [Some(self.listener.as_fd()), Some(self.waker.0.as_fd()), broker];
            let [has_task, ..] = wait::for_input(sources, Some(timeout)).doing("wait")?;
            self.waker.reset();
            if !self.is_reachable() || !self.supervisor.sandboxes.can_start_jobs() {
                return Ok(());
            }
            if has_task {
                self.accept();
            }
            match self.next_look() {
                Some(next) => timeout = next,
                None => return Ok(()),
            }
        }
    }

    /// `None` if it is time to leave. An idle supervisor leaves with the broker, so that stopping that stops them all.
    fn next_look(&self) -> Option<Duration> {
        let has_broker = self.supervisor.brokers.lasting_broker().is_some();
        let mut activity = lock(&self.activity);
        activity.is_awaited = !has_broker;
        let idle_for = activity.last_used.elapsed();
        match activity.tasks {
            1.. => Some(CHECK),
            0 if idle_for >= IDLE => None,
            0 if self.supervisor.ports.is_any_open() => Some(CHECK),
            0 if !has_broker => None,
            0 if idle_for < CHECK => Some(CHECK),
            0 => {
                byleave_sandbox::release_memory();
                Some(IDLE - idle_for)
            }
        }
    }

    fn accept(&self) {
        let Ok((stream, _)) = self.listener.accept() else {
            // Out of descriptors, which the tasks that end will give back.
            return std::thread::sleep(Duration::from_millis(50));
        };
        let Some(pid) = socket::peer(&stream) else { return };
        let task = Task::begin(&self.activity, &self.waker);
        // Without a thread the connection closes, and nothing runs.
        let _ = self.supervisor.spawn(move |supervisor| {
            tasks::serve(supervisor, stream.into(), pid);
            drop(task);
        });
    }

    /// Lets the next supervisor take over, and waits for the tasks that this one has begun.
    fn retire(self) -> Result<()> {
        if self.is_reachable() {
            let _ = std::fs::remove_file(&self.socket);
        }
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Read);
        while let Ok((stream, _)) = self.listener.accept() {
            let _ = Channel::from(stream).send(&Update::Retired);
        }
        self.supervisor.ports.close(|_| true);
        self.supervisor.wakers.end_session();
        lock(&self.activity).is_awaited = true;
        while lock(&self.activity).tasks > 0 {
            wait::for_input([Some(self.waker.0.as_fd())], None).doing("wait")?;
            self.waker.reset();
        }
        Ok(())
    }
}

/// Counts as a task until it is dropped.
struct Task(Arc<Mutex<Activity>>, Arc<Waker>);

impl Task {
    fn begin(activity: &Arc<Mutex<Activity>>, waker: &Arc<Waker>) -> Self {
        lock(activity).tasks += 1;
        Self(Arc::clone(activity), Arc::clone(waker))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let mut activity = lock(&self.0);
        activity.tasks -= 1;
        activity.last_used = Instant::now();
        if activity.is_awaited {
            self.1.wake();
        }
    }
}
