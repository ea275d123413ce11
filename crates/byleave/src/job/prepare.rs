//! Builds a job's sandbox. It has to exist before the claim, so that no job exists if it cannot.

use super::loopback::Roll;
use super::output::Output;
use super::program::{self, PASSED_FD};
use byleave_core::action::{Action, Program, Run};
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_host::placeholder::Placeholder;
use byleave_sandbox::{Child, Confinement, Limits, Mount, Spec};
use byleave_supervisor::environment;
use byleave_supervisor::view::{self, Created, Plan};
use std::os::fd::OwnedFd;
use std::path::Path;

/// In the order in which they have to go.
pub struct Prepared {
    pub child: Child,
    pub created: Created,
    pub placeholders: Vec<Placeholder>,
    pub output: Output,
    /// Where the shell reports its last directory.
    pub directory: Option<OwnedFd>,
}

pub fn explain(error: byleave_sandbox::Error) -> Failure {
    let setting = |name: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(name))
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let remedy = match error {
        byleave_sandbox::Error::Setup(_) => "nothing ran; `byleave doctor` checks this machine",
        _ if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" => {
            "AppArmor restricts them here; `byleave doctor` prints a profile that lets byleave use them"
        }
        _ if setting("user/max_user_namespaces") == "0" => {
            "run `sudo sysctl user.max_user_namespaces=15000`"
        }
        _ if setting("kernel/unprivileged_userns_clone") == "0" => {
            "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
        }
        _ => {
            "in a container, start it with `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`"
        }
    };
    Failure::new(error).hint(remedy)
}

fn in_memory(source: &str) -> std::io::Result<OwnedFd> {
    let file =
        std::fs::File::from(rustix::fs::memfd_create("source", rustix::fs::MemfdFlags::CLOEXEC)?);
    std::os::unix::fs::FileExt::write_all_at(&file, source.as_bytes(), 0).map(|()| file.into())
}

pub fn memory_mib(run: &Run) -> u64 {
    let system = rustix::system::sysinfo();
    run.limits.memory_mib.unwrap_or((system.totalram * u64::from(system.mem_unit) / 10 * 9) >> 20)
}

/// `checkpoint` is called before anything in the workspace changes.
pub fn prepare(
    home: &Home,
    session: &Session,
    action: &Action,
    run: &Run,
    reports_directory: bool,
    checkpoint: &dyn Fn() -> Result<()>,
    scan: &dyn Fn(&Path) -> Result<WorkspaceScan>,
) -> Result<Prepared> {
    let mut roll = None;
    let (confinement, env) = match &run.profile {
        None => (Confinement::Host, std::env::vars_os().collect()),
        Some(profile) => {
            roll = (!session.ephemeral && action.language().is_none())
                .then(|| Roll::lock(home, &session.id))
                .transpose()?;
            (Confinement::Sandbox, environment::for_sandbox(profile, &session.home))
        }
    };
    let flags = rustix::pipe::PipeFlags::CLOEXEC | rustix::pipe::PipeFlags::NONBLOCK;
    let (directory, writer) = reports_directory
        .then(|| rustix::pipe::pipe_with(flags))
        .transpose()
        .doing("make a pipe")?
        .unzip();
    let passed = match &run.program {
        Program::Source { source, .. } => Some(in_memory(source).doing("hold the source")?),
        _ => writer,
    };
    let (output, streams) =
        Output::new(run.limits.output_mib.saturating_mul(1 << 20), run.profile.is_some())?;
    let limits = Limits {
        time: std::time::Duration::from_secs(run.limits.seconds),
        processes: run.limits.processes,
        memory_bytes: memory_mib(run).saturating_mul(1 << 20),
    };
    let setup = program::shell_setup(session, run);
    let argv = program::argv(run, setup.as_ref(), reports_directory);
    let spec = Spec {
        env,
        own_terminal: run.profile.is_some(),
        pass: passed.map(|passed| (passed, PASSED_FD)),
        streams,
        limits: Some(limits),
        network: roll.as_mut().and_then(|roll| roll.network.take()),
        ..Spec::new(argv, action.cwd.to_path_buf(), confinement)
    };
    // The keeper makes its namespaces on another core meanwhile.
    let child = Child::begin(spec).map_err(explain)?;
    checkpoint()?;
    let (created, Plan { mut view, placeholders }) = match &run.profile {
        Some(profile) => (
            Created::for_grants(action, profile)?,
            view::plan(action, profile, session, home, scan)?,
        ),
        None => Default::default(),
    };
    for file in setup.into_iter().flat_map(|setup| setup.files) {
        view.entry(file.clone()).or_insert(Mount::Bind { source: file, writable: false });
    }
    let child = child.finish(&view).map_err(explain)?;
    roll.zip(child.network.as_ref()).map_or(Ok(()), |(roll, network)| roll.sign(network))?;
    Ok(Prepared { child, created, placeholders, output, directory })
}
