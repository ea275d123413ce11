//! Carries out the one task that a connection brings.

use crate::adapters::{Adapters, HookCall};
use crate::asker::{self, Finished, Prompts};
use crate::gate::{self, Gate, GateResult};
use crate::job::{self, JobRequest};
use crate::ports::Opening;
use crate::supervisor::{Lifetime, Supervisor};
use byleave_assess::assessor::ExtraAccess;
use byleave_core::action::{Action, Program};
use byleave_core::id::Ticket;
use byleave_core::request::Request;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller::Caller;
use byleave_host::channel::Channel;
use byleave_host::home::Home;
use byleave_host::os::attributes;
use byleave_host::wait;
use byleave_protocol::Client;
use byleave_protocol::call::CallContext;
use byleave_protocol::supervisor::{self, Assignment, Command, RunOptions, Task, Update};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Runs a command with this process as its supervisor. The process must still have one thread.
pub fn run_alone(
    home: &Home,
    task: &Task,
    adapters: &'static dyn Adapters,
    prompts: Option<&dyn Prompts>,
) -> Result<Finished> {
    let supervisor = Supervisor::start(Lifetime::OneJob, adapters)?;
    let (ours, theirs) = Channel::pair().doing("make a socket pair")?;
    supervisor.spawn(|supervisor| serve(supervisor, theirs, std::process::id()))?;
    supervisor::send_task(&ours, home, task, &asker::standard_streams()).doing("start the job")?;
    asker::follow(&ours, supervisor::receive(&ours)?, asker::terminal_of(task), prompts)
}

/// `pid` is the asker's process.
pub fn serve(supervisor: &Supervisor, channel: Channel, pid: u32) {
    let Ok((Assignment { home, variables, confined, task }, fds)) = channel.receive_with() else {
        return;
    };
    if matches!(task, Task::Claim { .. } | Task::Exec { .. }) {
        supervisor.sandboxes.expect_job();
    }
    // Few paths are relative, and an asker whose directory is closed to it cannot follow them either.
    let _ = attributes::share_directory_of(pid);
    let (asker, runs_a_job) = (Arc::new(channel), !matches!(task, Task::Hook { .. }));
    let pid = confined.as_ref().map_or(pid, |confined| confined.pid);
    let caller = Arc::new(Caller { pid, variables, confined });
    let carry_out = || caller.act_for(|| carry_out(supervisor, &asker, &home, task, fds));
    let failure = match catch_unwind(AssertUnwindSafe(carry_out)) {
        Ok(Ok(())) => return,
        Ok(Err(failure)) => failure,
        Err(_) => {
            if runs_a_job {
                supervisor.brokers.note_lost_call();
            }
            Failure::new("byleave crashed")
        }
    };
    let _ = asker.send(&Update::Failed(failure));
}

fn carry_out(
    supervisor: &Supervisor,
    asker: &Arc<Channel>,
    home: &Home,
    task: Task,
    fds: Vec<OwnedFd>,
) -> Result<()> {
    let mut waiter = |client: &Client, request: &Request| gate::wait_with(asker, client, request);
    let run = |client, ticket, options: RunOptions| {
        let streams = fds.try_into().map_err(|_| Failure::new("too many files are open"))?;
        job::run(
            supervisor,
            client,
            JobRequest { asker, home: home.clone(), options },
            ticket,
            streams,
        )
    };
    let update = match task {
        Task::Hook { arguments, input } => {
            let answer = supervisor.adapters.answer_hook(HookCall {
                arguments: &arguments,
                input: input.get().as_bytes(),
                home,
                brokers: &supervisor.brokers,
                waiter: &mut waiter,
            })?;
            Update::HookAnswer(answer)
        }
        Task::Claim { ticket, run: options } => {
            return run(supervisor.brokers.take_for_claim(home)?, ticket, options);
        }
        Task::Exec { command, run: options } => {
            let mut gate = Gate::join(supervisor.brokers.take(home)?, home, &command.session)?;
            let ticket = ask_for(&mut gate, command, &mut waiter)?;
            return run(gate.client, ticket, options);
        }
        Task::OpenPort { port, to } => {
            Update::PortOpened(supervisor.ports.open(port, to, Opening::Kept)?)
        }
        Task::ForwardPort { port, to } => return forward(supervisor, asker, port, to),
        Task::ClosePort { port } => {
            supervisor.ports.close(|inside| inside == port);
            Update::PortClosed
        }
    };
    asker.send(&update).doing("answer")
}

fn ask_for(gate: &mut Gate, command: Command, waiter: &mut gate::Waiter<'_>) -> Result<Ticket> {
    let Command { turn, argv, cwd, intent, host, read, write, secrets, wait, unattended, .. } =
        command;
    let input = serde_json::json!({ "command": argv }).to_string();
    let blank = Action { tool: "exec".into(), input, intent, cwd, ..Action::default() };
    let paths = |paths: Vec<OsText>| paths.iter().map(|path| path.to_path_buf()).collect();
    let extra_access =
        ExtraAccess { host, read: paths(read), write: paths(write), secrets: paths(secrets) };
    let asking = CallContext { wait, unattended, ..gate.asking(turn.to_string(), turn.into()) };
    let build: &mut gate::Build<'_> =
        &mut |assessor| assessor.run(Program::Argv(argv.clone()), &extra_access);
    match gate.pass(asking, &blank, build, waiter)? {
        GateResult::Granted { ticket } => Ok(ticket),
        GateResult::Refused(refusal) => Err(Failure::refusal(refusal.reason)),
        GateResult::Allowed => Err(Failure::new("the broker gave no ticket for the command")),
    }
}

/// Keeps a port open until its asker leaves, or the session ends.
fn forward(supervisor: &Supervisor, asker: &Channel, port: u16, to: Option<u16>) -> Result<()> {
    let waker = supervisor.wakers.add()?;
    let opened = supervisor.ports.open(port, to, Opening::WhileForwarded)?;
    let _ = asker.send(&Update::PortOpened(opened));
    let sources = [Some(asker.as_fd()), Some(waker.0.as_fd())];
    while !supervisor.wakers.has_session_ended()
        && supervisor.ports.describe(port).opened_as.is_some()
        && wait::for_input(sources, None).is_ok_and(|[has_left, _]| !has_left)
    {
        waker.reset();
    }
    supervisor.ports.stop_forwarding(opened);
    asker.send(&Update::PortClosed).doing("answer")
}
