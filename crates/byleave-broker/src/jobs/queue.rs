//! Submitted code: its way into the queue, and the workers that take it out.

use crate::caller::Caller;
use crate::gate::claims::Spending;
use crate::gate::inbox::WaitingClient;
use crate::gate::submit::RequestSource;
use crate::server::listen::Broker;
use crate::state::State;
use byleave_core::code::Language;
use byleave_core::grant::CallContext;
use byleave_core::history::Entry;
use byleave_core::job::Job;
use byleave_core::{Code, Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::call::{GrantDetails, Held, Outcome, Queue};
use byleave_store::Durability;
use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

/// The pool of every broker that has a server in front of it. No broker's own pool is named so.
const SERVERS: &str = "servers";
const MAX_KEY: usize = 256;

pub(crate) struct Workers {
    /// The pool of the jobs that were submitted on this machine, whose workspaces are here.
    pool: String,
    pub servers: usize,
    /// By process id: those that run, and those of them that have not called yet.
    running: HashSet<u32>,
    starting: HashSet<u32>,
    pub has_sandbox: bool,
}

impl Workers {
    pub fn new(pool: String) -> Self {
        Self {
            pool,
            servers: 0,
            running: HashSet::new(),
            starting: HashSet::new(),
            has_sandbox: false,
        }
    }

    fn pools(&self) -> [&str; 2] {
        [&self.pool, if self.servers > 0 { SERVERS } else { &self.pool }]
    }
}

/// A process of its own, since a sandbox is forked from a process with one thread, and must outlive the broker.
fn worker(home: &Home) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("byleave")
        .arg("worker")
        .args(home.arguments().iter().map(|word| word.as_os_str()));
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("LANG", "C.UTF-8");
    command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    command
}

pub(crate) fn probe(broker: &Broker, language: Language) -> Result<()> {
    if !language.interpreters().iter().any(|program| std::path::Path::new(program).exists()) {
        return Err(Failure::unenforceable(format!(
            "there is no {} where jobs run",
            language.interpreters()[0]
        ))
        .hint("install it"));
    }
    if !broker.state().workers.has_sandbox {
        let probed = worker(&broker.home).arg("--probe").output().doing("start a worker")?;
        if !probed.status.success() {
            return Err(Failure::unenforceable(
                String::from_utf8_lossy(&probed.stderr).trim().trim_start_matches("byleave: "),
            ));
        }
        broker.state().workers.has_sandbox = true;
    }
    Ok(())
}

impl State {
    pub fn queue(
        &mut self,
        Queue { asking, action, key, digest }: Queue,
        caller: &Caller,
    ) -> Result<(Job, bool)> {
        if key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_KEY) {
            return Err(Failure::refusal(format!("an idempotency key has 1 to {MAX_KEY} bytes"))
                .code(Code::Invalid));
        }
        let known = if caller.user.is_some() {
            self.remote_session(caller, &asking.session)
        } else {
            self.session(&asking.session)
        }?;
        let pool =
            if caller.user.is_some() { SERVERS.to_owned() } else { self.workers.pool.clone() };
        let asking = CallContext { of_job: true, ..asking };
        let (job, is_new, request) = self.change(Durability::Synced, |state| {
            if let Some(key) = &key {
                state.store.lock_name(&format!("key {} {key}", known.owner))?;
                match state.store.submission(&known.owner, key)? {
                    Some((job, before)) if before == digest => return Ok(Ok((state.job(&job)?, false, None))),
                    Some((job, _)) => {
                        let cause = format!("this idempotency key was used for job {job}, with other code or capabilities");
                        return Err(Failure::refusal(cause).hint("use a new key").code(Code::KeyConflict));
                    }
                    None => {}
                }
            }
            state.change_session(&known.id, Durability::Synced, |state, session| {
                let session = state.enforce_role(session)?;
                let mut job = Job::queued(asking.call.as_str().into(), &asking, &action, state.store.now()?);
                let request = match state.pass(session, asking, action, &RequestSource::Queue)? {
                    Outcome::Refused(refusal) => return Ok(Err(Failure::refusal(refusal.reason))),
                    Outcome::Waiting(request) => Some(request),
                    _ => None,
                };
                job.request = request.as_ref().map(|request| request.id.clone());
                state.store.add_job(&job, &known.owner, Some(&pool))?;
                key.iter().try_for_each(|key| state.store.add_submission(&known.owner, key, &job.id, &digest))?;
                Ok(Ok((job, true, request)))
            })
        })??;
        request.iter().for_each(|request| self.announce(request, &known, WaitingClient(None)));
        Ok((job, is_new))
    }

    /// Spends the grant and takes the lease in one synced transaction.
    pub fn take(&mut self, caller: &Caller) -> Result<Option<(GrantDetails, Held)>> {
        self.workers.starting.remove(&caller.peer);
        self.change(Durability::Synced, |state| {
            let Some(ticket) = state.store.lock_ready(state.workers.pools())? else {
                return Ok(None);
            };
            let Some(known) = state.store.unspent_grant(&ticket)? else { return Ok(None) };
            let mut session = state.session(&known.ask.asking.session)?;
            let enforced = state.enforce_role(session.clone()).map(|enforced| session = enforced);
            let Some(grant) = state.store.unspent_grant(&ticket)? else { return Ok(None) };
            let id = grant.ask.job.as_deref();
            let why = match enforced.and_then(|()| state.spend(&mut session, &grant, &[])) {
                Ok(Spending::Spent(entry)) => {
                    let queued = state.job(id.unwrap_or_default())?;
                    let (job, held) = state.lease(&queued, caller)?;
                    state.store.advance_job(&queued, &job)?;
                    state.store.log(&Entry { job: Some(job.id), ..*entry })?;
                    return Ok(Some((state.peeked(grant.ask, session), held)));
                }
                Ok(Spending::AskAgain) => {
                    "the rules or the session's provenance changed after it was approved".to_owned()
                }
                Err(failure) if failure.code == Code::Unavailable => return Err(failure),
                // Such as a broken policy. Left in the queue, it would hold up every job behind it.
                Ok(Spending::Refused(failure)) | Err(failure) => {
                    state.void_grant(&grant, &failure.cause)?;
                    failure.cause
                }
            };
            state.abandon(id, &why).map(|()| None)
        })
    }

    /// Starts a worker for each job that is ready, as far as there is room.
    pub fn hire(&mut self, broker: &Arc<Broker>) -> Result<()> {
        let ready = self.store.count_ready(self.workers.pools())? as usize;
        if ready == 0 {
            return Ok(());
        }
        let most = usize::from(self.rulebook.own_settings().jobs.workers);
        while self.workers.starting.len() < ready && self.workers.running.len() < most {
            let (mut child, broker) =
                (worker(&self.home).spawn().doing("start a worker")?, Arc::clone(broker));
            let pid = child.id();
            let outlast = move || {
                // One that took nothing would be started again at once, and fail again.
                if !child.wait().is_ok_and(|status| status.success()) {
                    std::thread::sleep(Duration::from_millis(200));
                }
                let mut state = broker.state();
                state.workers.running.remove(&pid);
                state.workers.starting.remove(&pid);
                state.reaper.wake();
            };
            std::thread::Builder::new().spawn(outlast).doing("start a thread")?;
            self.workers.running.insert(pid);
            self.workers.starting.insert(pid);
        }
        Ok(())
    }
}
