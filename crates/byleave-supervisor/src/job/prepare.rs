//! Sets a job up in its sandbox. That has to be done before the claim, so that no job exists if it cannot be.

use super::broker::Broker;
use super::new_protected_files;
use super::output::Output;
use super::program;
use super::scripts::ScriptWatch;
use crate::environment;
use crate::sandboxes::Member;
use crate::supervisor::{Lifetime, Supervisor};
use crate::tier::{self, Tier};
use crate::trial::explain;
use crate::view::{self, Created};
use byleave_core::action::{Profile, Program as Code, Run};
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_guard::Boundary;
use byleave_host::caller;
use byleave_host::channel::Channel;
use byleave_host::home::Home;
use byleave_host::os::waker::Waker;
use byleave_host::os::{machine, program::file_in_memory};
use byleave_protocol::call::{Checkpoint, GrantDetails, ScanWorkspace};
use byleave_protocol::supervisor::{RunOptions, Update};
use byleave_sandbox::{Confinement, Limits, Mount, Program, Spec, Streams, View};
use std::cell::RefCell;
use std::collections::HashSet;
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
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
    pub created: Created,
    /// For its write guard, if it gets one.
    pub boundary: Option<Boundary>,
    /// The protected files that there are, if it could create more unasked.
    pub protected: Option<HashSet<OsText>>,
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
        let sandboxes = &supervisor.sandboxes;
        // Its namespaces are made on another core meanwhile.
        let is_alone = supervisor.lifetime == Lifetime::OneJob && run.profile.is_some();
        let own_sandbox = is_alone.then(|| sandboxes.begin_alone()).transpose()?;
        let can_write = run.profile.as_ref().is_none_or(Profile::can_write);
        // A command that may change nothing needs no guard.
        let tier = if can_write && run.profile.is_some() { Tier::here() } else { Tier::Plain };
        let is_unguarded = can_write && run.profile.is_some() && tier == Tier::Plain;
        if is_unguarded
            && action.language().is_none()
            && let Some(warning) = tier::warning_once()
        {
            request.asker.send(&Update::Note(warning)).doing("reach the asker")?;
        }
        // Before anything in the workspace changes.
        if can_write {
            let files = (tier == Tier::Guarded).then(Vec::new);
            let call = Checkpoint { asking: asking.clone(), summary: action.summary(), files };
            if let Some(warning) = broker.call(&call)? {
                request.asker.send(&Update::Note(warning)).doing("reach the asker")?;
            }
        }

        let setup = program::shell_setup(supervisor.adapters, session, run);
        let argv = program::argv(run, setup.as_ref(), request.options.reports_directory);
        let mut spec = describe(supervisor, request, grant, run, argv);
        let shares_group = spec.shares_group;
        let (directory, extra) = extra_stream(run, &request.options).doing("make a pipe")?;
        let (output, standard) =
            Output::new(streams, &spec, max_output(run), &waker).doing("make a pipe")?;
        let streams = Streams { standard, extra };

        let (mut created, mut boundary) = (Created::default(), None);
        let protected = RefCell::new(HashSet::new());
        let (program, member) = match &run.profile {
            None => (sandboxes.prepare_on_host(spec, streams)?, Arc::default()),
            Some(profile) => {
                let scan = |root: &Path| -> Result<WorkspaceScan> {
                    let call = ScanWorkspace { session: session.id.clone(), root: root.into() };
                    let scan = broker.call(&call)?;
                    if is_unguarded {
                        protected.borrow_mut().extend(new_protected_files::taking_effect(&scan));
                    }
                    Ok(scan)
                };
                created = Created::for_grants(action, profile, tier)?;
                let plan = view::plan(action, profile, session, &request.home, tier, &scan)?;
                let needed = setup.map(|setup| setup.files).unwrap_or_default();
                let view = complete(plan.view, needed);
                (spec.is_guarded, boundary) = (plan.boundary.is_some(), plan.boundary);
                match own_sandbox {
                    Some(sandbox) => (
                        sandbox.prepare_alone(view, spec, streams).map_err(explain)?,
                        Arc::default(),
                    ),
                    None => sandboxes.prepare_in_session(profile, view, spec, streams)?,
                }
            }
        };
        let (protected, scripts) =
            (is_unguarded.then(|| protected.into_inner()), ScriptWatch::begin(action)?);
        Ok(Self {
            program,
            member,
            created,
            boundary,
            protected,
            output,
            directory,
            scripts,
            shares_group,
            waker,
        })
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
            spec.env = environment::for_sandbox(profile, &grant.session.home);
            spec.terminal = terminal.filter(|terminal| terminal.streams.contains(&true));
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

/// Adds more files to show, and leaves out what would only keep a session's commands from sharing a prepared root.
fn complete(mut view: View, needed: Vec<PathBuf>) -> View {
    for file in needed {
        view.entry(file.clone()).or_insert(Mount::Bind { source: file, writable: false });
    }
    let in_vain =
        view.iter().filter(|(path, mount)| byleave_sandbox::is_in_vain(&view, path, mount));
    for path in Vec::from_iter(in_vain.map(|(path, _)| path.clone())) {
        view.remove(&path);
    }
    view
}
