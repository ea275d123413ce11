//! Starts the workers that run submitted code.

use crate::caller::Caller;
use crate::lock::lock;
use crate::state::Broker;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::call::Probe;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// A process of its own, since a sandbox is forked from a process with one thread, and must outlive the broker.
fn worker(home: &Home) -> Command {
    let mut command = byleave_host::os::program::own_command();
    command.arg("worker").args(home.arguments().iter().map(|word| word.as_os_str()));
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("LANG", "C.UTF-8");
    command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    command
}

pub(crate) fn probe(caller: &Caller<'_>, Probe { language }: Probe) -> Result<()> {
    let (broker, interpreters) = (caller.broker, language.interpreters());
    if !interpreters.iter().any(|program| Path::new(program).exists()) {
        let cause = format!("there is no {} where jobs run", interpreters[0]);
        return Err(Failure::unenforceable(cause).hint("install it"));
    }
    if !broker.workers.has_sandbox.load(Ordering::Relaxed) {
        let probed = worker(&broker.home).arg("--probe").output().doing("start a worker")?;
        if !probed.status.success() {
            let said = String::from_utf8_lossy(&probed.stderr);
            return Err(Failure::unenforceable(said.trim().trim_start_matches("byleave: ")));
        }
        broker.workers.has_sandbox.store(true, Ordering::Relaxed);
    }
    Ok(())
}

/// Starts a worker for each job that is ready, as far as there is room.
pub(crate) fn spawn_workers(broker: &Arc<Broker>) -> Result<()> {
    let settings = broker.policies.own_settings();
    let ready =
        broker.read(|store| store.count_ready(broker.workers.pools(), settings.quota))? as usize;
    if ready == 0 {
        return Ok(());
    }
    let most = usize::from(settings.jobs.workers);
    // Held while a worker starts, so that its call and its exit find it listed.
    let mut crew = lock(&broker.workers.crew);
    while crew.starting.len() < ready && crew.running.len() < most {
        let mut child = worker(&broker.home).spawn().doing("start a worker")?;
        let (pid, broker) = (child.id(), Arc::clone(broker));
        let outlast = move || {
            // One that took nothing would be started again at once, and fail again.
            if !child.wait().is_ok_and(|status| status.success()) {
                std::thread::sleep(Duration::from_millis(200));
            }
            broker.workers.note_exit(pid);
            broker.chores.wake();
        };
        std::thread::Builder::new().spawn(outlast).doing("start a thread")?;
        crew.running.insert(pid);
        crew.starting.insert(pid);
    }
    Ok(())
}
