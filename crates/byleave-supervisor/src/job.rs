//! Claims a ticket, and runs its command.

mod advice;
pub mod broker;
pub mod changes;
pub mod confine;
pub mod connections;
mod credential_values;
mod ending;
mod json_layout;
pub mod lease;
mod new_protected_files;
pub mod notices;
mod output;
pub mod prepare;
mod program;
pub mod questions;
pub mod running;
mod scripts;
mod stop_pipe;
mod stored_output;

use crate::gate;
use crate::supervisor::Supervisor;
use byleave_assess::pin;
use byleave_core::id::Ticket;
use byleave_core::request::Request;
use byleave_core::{Code, Context, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Claim, Claimed, GetGrant};
use byleave_protocol::supervisor::Update;
use byleave_sandbox::KillTimer;
use lease::Lease;
pub use prepare::JobRequest;
use prepare::Prepared;
use running::{Finishing, RunningJob};
use std::os::fd::{AsFd, OwnedFd};

const LOWER_LIMITS: &str = "\
    this command has the lower limits or priority under which its session began, as by `ulimit` or \
    `nice`; a new session would not, and nor would this one after `byleave broker stop`";

/// Returns when the job has ended, which for a service is long after its asker has been answered.
pub fn run(
    supervisor: &Supervisor,
    client: Client,
    mut request: JobRequest<'_>,
    mut ticket: Ticket,
    streams: [OwnedFd; 3],
) -> Result<()> {
    if !request.options.attributes.can_be_passed_on() {
        request.asker.send(&Update::Note(LOWER_LIMITS.into())).doing("reach the asker")?;
    }
    loop {
        let grant = client.call(&GetGrant { ticket: ticket.clone() })?;
        let (config, cache) = &grant.directories;
        (request.home.config, request.home.cache) = (config.to_path_buf(), cache.to_path_buf());
        let claim = Claim { ticket, targets: grant.action.targets.clone() };
        check_targets(&client, &claim)?;
        let prepared = Prepared::new(
            supervisor,
            &request,
            &grant,
            &streams,
            &client,
            supervisor.wakers.add()?,
        )?;
        if grant.action.profile().is_none() {
            // The checkpoint can take seconds, and only now are the scripts watched.
            check_targets(&client, &claim)?;
        }
        if byleave_host::wait::has_input(request.asker.as_fd()) {
            return Err(Failure::new("the asker went away"));
        }
        let asked_at = KillTimer::now();
        let claimed = client.call(&claim).inspect_err(|failure| {
            if failure.code == Code::Unavailable {
                supervisor.brokers.note_lost_call();
            }
        })?;
        let Claimed::Spent(Some(held)) = claimed else {
            drop(prepared);
            let mut waiter =
                |client: &Client, it: &Request| gate::wait_with(request.asker, client, it);
            ticket = gate::ask_again(&client, grant.asking, grant.action, &mut waiter)?;
            continue;
        };
        // Whoever reads them must not have to wait for a service.
        drop(streams);
        let lease = Lease::keep(&request.home, held, asked_at, &prepared.waker)
            .inspect_err(|_| supervisor.brokers.note_lost_call())?;
        RunningJob::new(supervisor, &request, &grant, prepared, &lease, &client)
            .run(Finishing::Here);
        supervisor.brokers.give_back(client);
        return Ok(());
    }
}

/// Refuses unless the files are still as they were sealed.
fn check_targets(client: &Client, sealed: &Claim) -> Result<()> {
    let targets = pin::refresh(&sealed.targets)?;
    if targets != sealed.targets {
        // The broker names the difference, and logs it.
        client.call(&Claim { ticket: sealed.ticket.clone(), targets })?;
        return Err(Failure::refusal("a file changed after the action was approved"));
    }
    Ok(())
}
