//! Starts the broker, accepts connections, and stops it.

use super::{connection, reaper};
use crate::lock::lock;
use crate::state::State;
use crate::state::usage::Usage;
use crate::workspaces::Workspaces;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_protocol::socket;
use rustix::process::{Resource, Rlimit};
use std::fs::{File, TryLockError};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(crate) struct Broker {
    pub home: Home,
    state: Mutex<State>,
    pub workspaces: Workspaces,
    /// Apart from the state, so that coming and going does not queue behind decisions.
    usage: Mutex<Usage>,
}

impl Broker {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Stops recording a call's changes, unless a command of that name goes on: one in the background is reported as
    /// done when it starts, and calls that have no id can share a name.
    pub fn end_call(&self, session: &str, call: &str) {
        let state = self.state();
        let goes_on = state.starts.is_starting(session, call)
            || state.jobs.values().any(|(job, _)| job.session == session && job.call == call);
        drop(state);
        if !goes_on {
            self.workspaces.end_call(&session.into(), &call.into());
        }
    }

    pub fn usage(&self) -> MutexGuard<'_, Usage> {
        lock(&self.usage)
    }

    /// Takes the state so that no change is cut off, and none follows.
    pub fn exit(&self, _state: MutexGuard<'_, State>) -> ! {
        let _ = std::fs::remove_file(self.home.state.join(socket::NAME));
        std::process::exit(0)
    }
}

/// Returns only if the broker cannot start. Once it listens, standard error goes to its log.
pub fn serve(home: Home) -> Result<()> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    home::make_private(&home.state)?;
    let _only_broker = lock_out_others(&home)?;
    let (state, workspaces) = (State::recover(&home)?, Workspaces::new(&home)?);
    let _ = std::fs::remove_file(home.state.join(socket::NAME));
    let listener = socket::at(&home.state, |path| UnixListener::bind(path))
        .doing("listen on the broker's socket")?;
    let broker = Arc::new(Broker {
        home,
        state: Mutex::new(state),
        workspaces,
        usage: Mutex::new(Usage::new()),
    });
    reaper::start(Arc::clone(&broker))?;
    let shared = broker.state().shared.clone();
    if let Some(database) = shared {
        let broker = Arc::clone(&broker);
        let listen = move || database.listen(|| broker.state().catch_up());
        std::thread::Builder::new().spawn(listen).doing("start a thread")?;
    }
    let log = File::create(broker.home.state.join("broker.log")).doing("open the broker's log")?;
    rustix::stdio::dup2_stderr(log).doing("open the broker's log")?;
    accept(&Arc::new(Listening { broker, listener, idle: AtomicUsize::new(0) }), true);
    Ok(())
}

/// Starting a thread for each connection would cost a hook more than its decision does, so a few wait for the next.
const MAX_IDLE: usize = 4;

struct Listening {
    broker: Arc<Broker>,
    listener: UnixListener,
    idle: AtomicUsize,
}

fn accept(listening: &Arc<Listening>, stays: bool) {
    while stays || listening.idle.load(Ordering::SeqCst) < MAX_IDLE {
        listening.idle.fetch_add(1, Ordering::SeqCst);
        let accepted = listening.listener.accept();
        let is_last = listening.idle.fetch_sub(1, Ordering::SeqCst) == 1;
        let relieved = accepted.and_then(|(stream, _)| {
            if is_last {
                let listening = Arc::clone(listening);
                std::thread::Builder::new().spawn(move || accept(&listening, false))?;
            }
            Ok(stream)
        });
        match relieved {
            // A panic ends this client's call, and not a thread that others count on.
            Ok(stream) => {
                _ = std::panic::catch_unwind(|| connection::serve(&listening.broker, stream))
            }
            // Out of descriptors or threads. That client is refused, and others will leave.
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// A broker that was just told to stop gets a moment to do so.
fn lock_out_others(home: &Home) -> Result<File> {
    let file = File::create(home.state.join("broker.lock")).doing("open the broker's lock")?;
    for _ in 0..500 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            locked => return locked.map(|()| file).doing("take the broker's lock"),
        }
    }
    Err(Failure::new(format!("a broker holds {} but does not listen", home.state.display()))
        .hint("end the `byleave broker serve` process"))
}
