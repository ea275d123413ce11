//! Takes one submitted job, runs it, and stores what it prints.
//!
//! The job has no directory on the host. Its source is a descriptor and its `/tmp` is a file system of its own, which
//! the kernel removes with its last process. So no two attempts share one, and nobody can clean another's.

use crate::adapters::Adapters;
use crate::asker;
use crate::job::JobRequest;
use crate::job::broker::Retrying;
use crate::job::lease::Lease;
use crate::job::prepare::Prepared;
use crate::job::running::{Finishing, RunningJob};
use crate::supervisor::{Lifetime, Supervisor};
use byleave_core::{Context, Failure, Result};
use byleave_host::channel::Channel;
use byleave_host::home::Home;
use byleave_host::os::waker::Waker;
use byleave_host::terminal::note;
use byleave_protocol::Client;
use byleave_protocol::call::{GrantDetails, Take};
use byleave_protocol::supervisor::{self, RunOptions, Update};
use byleave_sandbox::{KillTimer, Streams};
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

/// The status of a job that could not be started.
const FAILED: u8 = 125;
/// Lets a chatty job's lines gather, so that each is not a transaction.
const GATHERING: Duration = Duration::from_millis(50);

/// False if there was no job.
pub fn work(home: &Home, adapters: &'static dyn Adapters) -> Result<bool> {
    let options = RunOptions { terminal: None, ..asker::run_options()? };
    let supervisor = Supervisor::start(Lifetime::OneJob, adapters)?;
    let Some(client) = Client::connect(home)? else { return Ok(false) };
    let Some(storers_client) = Client::connect(home)? else { return Ok(false) };
    let (waker, asked_at) = (supervisor.wakers.add()?, KillTimer::now());
    let Some((grant, held)) = client.call(&Take {})? else { return Ok(false) };
    let lease = Lease::keep(home, held, asked_at, &waker)?;
    // From here on, what byleave says about the job is part of the job's output.
    let (reader, writer) = std::io::pipe().doing("make a pipe")?;
    redirect(writer)?;
    let storing = Arc::clone(&lease);
    let storer = supervisor
        .spawn(move |_| store(reader, &storers_client, &storing).map(|()| storers_client))?;

    let job = TakenJob { home: home.clone(), grant, lease: Arc::clone(&lease), client, waker };
    let status = run(&supervisor, job, options).unwrap_or_else(|failure| {
        note(failure);
        FAILED
    });
    redirect(std::fs::File::create("/dev/null").doing("close the output")?)?;
    // With a hole in its output, or without its lease, the job is left to be lost.
    if let Ok(Ok(client)) = storer.join()
        && !lease.is_lost()
    {
        lease.finish(&client, status)?;
    }
    Ok(true)
}

struct TakenJob {
    home: Home,
    grant: GrantDetails,
    lease: Arc<Lease>,
    client: Client,
    waker: Arc<Waker>,
}

impl TakenJob {
    fn run(self, supervisor: &Supervisor, asker: &Arc<Channel>, options: RunOptions) -> Result<()> {
        let Self { home, grant, lease, client, waker } = self;
        require_workspace(&grant)?;
        let request = JobRequest { asker, home, options };
        let streams = Streams::of_this_process().doing("pass the output on")?.standard;
        let broker = Retrying { lease: &lease, client: &client };
        let prepared = Prepared::new(supervisor, &request, &grant, &streams, &broker, waker)?;
        drop(streams);
        RunningJob::new(supervisor, &request, &grant, prepared, &lease, &client)
            .run(Finishing::Asker);
        Ok(())
    }
}

/// This thread is the job's asker. Returns the status.
fn run(supervisor: &Arc<Supervisor>, job: TakenJob, options: RunOptions) -> Result<u8> {
    let (ours, theirs) = Channel::pair().doing("make a socket pair")?;
    supervisor.spawn(move |supervisor| {
        let asker = Arc::new(theirs);
        if let Err(failure) = job.run(supervisor, &asker, options) {
            let _ = asker.send(&Update::Failed(failure));
        }
    })?;
    Ok(asker::follow(&ours, supervisor::receive(&ours)?, None, None)?.exit.status)
}

/// Without it the job would run in an empty directory, and its work would vanish.
fn require_workspace(grant: &GrantDetails) -> Result<()> {
    let mut roots = grant
        .action
        .profile()
        .into_iter()
        .flat_map(|profile| profile.read.iter().chain(&profile.write));
    roots.find(|root| !root.is_dir()).map_or(Ok(()), |root| {
        Err(Failure::new(format!("the workspace {root} is not on the machine that took this job"))
            .hint("nothing ran; several servers need their workspaces on shared storage"))
    })
}

fn redirect(to: impl AsFd) -> Result<()> {
    rustix::stdio::dup2_stdout(&to)
        .and_then(|()| rustix::stdio::dup2_stderr(&to))
        .doing("redirect the output")
}

fn store(mut reader: PipeReader, client: &Client, lease: &Lease) -> Result<()> {
    let (mut buffer, mut end) = (vec![0; 1 << 16], 0);
    loop {
        let count = reader.read(&mut buffer).doing("read the output")?;
        if count == 0 {
            return Ok(());
        }
        end = lease.append(client, end, &buffer[..count])?;
        if count < buffer.len() / 4 {
            // Ends early when the job does.
            let mut closed =
                [rustix::event::PollFd::new(&reader, rustix::event::PollFlags::empty())];
            let _ = rustix::event::poll(&mut closed, GATHERING.try_into().ok().as_ref());
        }
    }
}
