//! Notices what no call reports: a job's holder or a launch that has exited, a long idle time, a removed socket.

use crate::server::Broker;
use byleave_core::job::JobEvent;
use byleave_core::{Doing, Result};
use byleave_protocol::socket;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

const IDLE: Duration = Duration::from_secs(30 * 60);

pub(crate) fn start(broker: Arc<Broker>) -> Result<()> {
    // A broker that cannot be reached would only keep its successor from starting.
    let removals =
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().filter(|inotify| {
            inotify::add_watch(
                inotify,
                &broker.home.state,
                WatchFlags::DELETE | WatchFlags::MOVE_SELF,
            )
            .is_ok()
        });
    let reap = move || loop {
        if let Err(failure) = round(&broker, removals.as_ref()) {
            eprintln!("{failure}");
            std::thread::sleep(Duration::from_secs(1));
        }
    };
    std::thread::Builder::new().spawn(reap).map(drop).doing("start a thread")
}

fn round(broker: &Broker, removals: Option<&OwnedFd>) -> Result<()> {
    let state = broker.state();
    let is_busy = state.connections + state.launches.len() + state.jobs.len() > 0;
    let timeout = if is_busy { IDLE } else { IDLE.saturating_sub(state.last_used.elapsed()) };
    if timeout.is_zero() || !broker.home.state.join(socket::NAME).exists() {
        broker.exit(state);
    }
    let jobs = state.jobs.iter().map(|(id, (_, pidfd))| (true, id.clone(), Arc::clone(pidfd)));
    let watched: Vec<_> = jobs
        .chain(state.launches.iter().map(|(id, (_, pidfd))| (false, id.clone(), Arc::clone(pidfd))))
        .collect();
    let waker = Arc::clone(&state.reaper);
    waker.reset();
    drop(state);

    let sources = watched
        .iter()
        .map(|(.., pidfd)| pidfd.as_fd())
        .chain([waker.0.as_fd()])
        .chain(removals.map(AsFd::as_fd));
    let mut fds: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
    removals.iter().for_each(|removals| _ = rustix::io::read(removals, &mut [0; 4096]));
    for ((is_job, id, _), _) in watched.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty())
    {
        let mut state = broker.state();
        match state.jobs.get(id) {
            Some((job, _)) if *is_job => {
                let job = job.clone();
                let job = state.advance(job, JobEvent::HolderGone, "byleave")?;
                let session = state.session(&job.session)?;
                drop(state);
                [session.workspace, session.started_in]
                    .iter()
                    .for_each(|directory| byleave_assess::view::Placeholder::sweep(directory));
                broker
                    .checkpoints()
                    .end(|window| window.turn.session == job.session && window.call == job.call);
            }
            _ if *is_job => {}
            _ => {
                let sessions = state.store.read().open_sessions()?;
                state.end_launch(id)?;
                drop(state);
                broker.checkpoints().end(|window| {
                    sessions.iter().any(|session| {
                        session.id == window.turn.session && session.launch.as_ref() == Some(id)
                    })
                });
            }
        }
    }
    Ok(())
}
