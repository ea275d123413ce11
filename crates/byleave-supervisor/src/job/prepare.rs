//! Sets a job up in its sandbox. That has to be done before the claim, so that no job exists if it cannot be.

use super::broker::Broker;
use super::confine::{Confined, Confining};
use super::output::Output;
use super::program;
use super::scripts::ScriptWatch;
use crate::sandboxes::Member;
use crate::supervisor::{Lifetime, Supervisor};
use crate::tier::{self, Tier};
use byleave_assess::secret_values::SecretValues;
use byleave_core::action::{Profile, Program as Code, Run};
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller;
use byleave_host::channel::Channel;
use byleave_host::home::Home;
use byleave_host::os::waker::Waker;
use byleave_host::os::{machine, program::file_in_memory};
use byleave_host::terminal::TerminalUse;
use byleave_protocol::call::{Checkpoint, GrantDetails};
use byleave_protocol::supervisor::{RunOptions, Update};
use byleave_sandbox::{Confinement, Limits, Program, Spec, Streams};
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// Who wants a job run, and how.
pub struct JobRequest<'a> {
    pub asker: &'a Arc<Channel>,
    pub home: Home,
    pub options: RunOptions,
}

/// In the order in which they have to go.
pub struct Prepared {
    pub program: Program,
    pub member: Arc<Member>,
    /// `None` on the host.
    pub confined: Option<Confined>,
    pub output: Output,
    /// Where the shell reports its last directory.
    pub directory: Option<PipeReader>,
    pub scripts: Option<ScriptWatch>,
    pub shares_group: bool,
    pub waker: Arc<Waker>,
}

pub fn memory_mib(run: &Run) -> u64 {
    run.limits.memory_mib.unwrap_or_else(|| (machine::machines_memory() / 10 * 9) >> 20)
}

pub fn max_output(run: &Run) -> u64 {
    run.limits.output_mib.saturating_mul(1 << 20)
}

impl Prepared {
    /// `streams` are the asker's.
    pub fn new(
        supervisor: &Supervisor,
        request: &JobRequest<'_>,
        grant: &GrantDetails,
        streams: &[OwnedFd; 3],
        broker: &impl Broker,
        waker: Arc<Waker>,
    ) -> Result<Self> {
        let GrantDetails { asking, action, session, .. } = grant;
        let not_a_command = || Failure::refusal("this ticket is not for a command");
        let run = action.run.as_ref().ok_or_else(not_a_command)?;
        let tell = |note: String| request.asker.send(&Update::Note(note)).doing("reach the asker");
        let confining = run
            .profile
            .as_ref()
            .map(|profile| Confining::begin(supervisor, &request.home, grant, profile))
            .transpose()?;
        let tier = confining.as_ref().map(|confining| confining.tier);
        // Before anything in the workspace changes.
        if run.profile.as_ref().is_none_or(Profile::can_write) {
            if tier == Some(Tier::Plain) && action.language().is_none() {
                tier::warning_once().map(tell).transpose()?;
            }
            let files = (tier == Some(Tier::Guarded)).then(Vec::new);
            let call = Checkpoint { asking: asking.clone(), summary: action.summary(), files };
            broker.call(&call)?.map(tell).transpose()?;
        }

        let setup = program::shell_setup(supervisor.adapters, session, run);
        let argv = program::argv(run, setup.as_ref(), request.options.reports_directory);
        let spec = describe(supervisor, request, grant, run, argv);
        let shares_group = spec.shares_group;
        let (directory, extra) = extra_stream(run, &request.options).doing("make a pipe")?;
        let secrets =
            SecretValues::of(run.profile.as_ref().map_or(&[], |profile| &profile.given_secrets));
        let (output, standard) =
            Output::new(streams, &spec, max_output(run), secrets, &waker).doing("make a pipe")?;
        let streams = Streams { standard, extra };

        let (program, member, confined) = match confining {
            None => (supervisor.sandboxes.prepare_on_host(spec, streams)?, Arc::default(), None),
            Some(confining) => {
                let shell_files = setup.map(|setup| setup.files).unwrap_or_default();
                let (program, member, mut confined) =
                    confining.finish(spec, streams, shell_files, broker)?;
                confined.notes.drain(..).try_for_each(tell)?;
                (program, member, Some(confined))
            }
        };
        let scripts = ScriptWatch::begin(action)?;
        Ok(Self { program, member, confined, output, directory, scripts, shares_group, waker })
    }
}

fn describe(
    supervisor: &Supervisor,
    request: &JobRequest<'_>,
    grant: &GrantDetails,
    run: &Run,
    argv: Vec<OsText>,
) -> Spec {
    let RunOptions { terminal, attributes, .. } = &request.options;
    let mut spec = Spec::new(argv, grant.action.cwd.clone(), Confinement::Host, attributes.clone());
    spec.limits = Some(Limits {
        time: std::time::Duration::from_secs(run.limits.seconds),
        processes: run.limits.processes,
        memory_bytes: memory_mib(run).saturating_mul(1 << 20),
    });
    match &run.profile {
        Some(profile) => {
            spec.confinement = Confinement::Sandbox;
            // What it prints has to pass through here to have a secret's values struck from it.
            let can_have_terminal = |terminal: &TerminalUse| {
                terminal.streams.contains(&true) && profile.given_secrets.is_empty()
            };
            spec.terminal = terminal.filter(can_have_terminal);
        }
        None => {
            spec.env = caller::variables();
            // Only the asker's own descendant can share its terminal.
            spec.shares_group = supervisor.lifetime == Lifetime::OneJob;
            spec.terminal = terminal.filter(|_| !spec.shares_group);
        }
    }
    spec
}

/// Submitted code reads its source there, and a shell reports its last directory, for which the other end is returned.
fn extra_stream(
    run: &Run,
    options: &RunOptions,
) -> std::io::Result<(Option<PipeReader>, Option<OwnedFd>)> {
    if let Code::Source { source, .. } = &run.program {
        return Ok((None, Some(file_in_memory(source.as_bytes())?)));
    }
    if !options.reports_directory {
        return Ok((None, None));
    }
    let (reader, writer) = std::io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((Some(reader), Some(writer.into())))
}
