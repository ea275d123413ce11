//! Takes one submitted job, runs it, and stores what it prints.
//!
//! The job has no directory on the host. Its source is a descriptor and its `/tmp` is a file system of its own, which
//! the kernel removes with its last process. So no two attempts share one, and nobody can clean another's.

use super::lease::Lease;
use super::{Manner, Ready};
use crate::output::note;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Append, GrantDetails, ScanWorkspace, Take};
use byleave_sandbox::KillTimer;
use std::ffi::OsStr;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Lets a chatty job's lines gather, so that each is not a transaction.
const GATHERING: Duration = Duration::from_millis(50);

/// False if there was no job.
pub fn work(home: &Home) -> Result<bool> {
    let Some(client) = Client::connect(home)? else { return Ok(false) };
    let Some(storers_client) = Client::connect(home)? else { return Ok(false) };
    let asked_at = KillTimer::now();
    let Some((peeked, held)) = client.call(&Take {})? else { return Ok(false) };
    let lease = Lease::new(home, held, asked_at)?;
    // From here on, what byleave says about the job is part of the job's output.
    let (reader, writer) = std::io::pipe().doing("make a pipe")?;
    redirect(writer)?;

    let scan_workspace = |root: &Path| {
        lease.call_slowly(
            &client,
            &ScanWorkspace { session: peeked.session.id.clone(), root: root.into() },
        )
    };
    let ready = require_workspace(&peeked).and_then(|()| {
        Ready::new(
            &peeked,
            home,
            Manner::default(),
            &|checkpoint| lease.call_slowly(&client, checkpoint),
            &scan_workspace,
        )
    });
    let storing = Arc::clone(&lease);
    let storer = std::thread::Builder::new()
        .spawn(move || store(reader, &storers_client, &storing))
        .doing("start a thread")?;
    let status = match ready.and_then(|ready| ready.execute(&client, &lease, &|_| {})) {
        Ok(ended) => ended.exit.status,
        Err(failure) => {
            note(failure);
            crate::FAILED.into()
        }
    };
    redirect(std::fs::File::create("/dev/null").doing("close the output")?)?;
    // With a hole in its output, or without its lease, the job is left to be lost.
    if storer.join().is_ok_and(|stored| stored.is_ok()) && !lease.is_lost() {
        lease.finish(&client, status)?;
    }
    Ok(true)
}

/// Without it the job would run in an empty directory, and its work would vanish.
fn require_workspace(peeked: &GrantDetails) -> Result<()> {
    let mut roots = peeked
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
        end += count as u64;
        let append = Append {
            job: lease.held.job.clone(),
            token: lease.held.token,
            end,
            bytes: OsStr::from_bytes(&buffer[..count]).into(),
        };
        lease.insist(client, &append)?;
        if count < buffer.len() / 4 {
            // Ends early when the job does.
            let mut closed =
                [rustix::event::PollFd::new(&reader, rustix::event::PollFlags::empty())];
            let _ = rustix::event::poll(&mut closed, GATHERING.try_into().ok().as_ref());
        }
    }
}
