//! What a launch does for the hooks and commands of its confined agent. It answers a hook itself, and finds a command's
//! supervisor.

use crate::agent::Agent;
use crate::hook_command::Hook;
use crate::{agents, hook_event};
use byleave_core::{Context, Failure, Result};
use byleave_host::channel::Channel;
use byleave_protocol::call::SessionOfTicket;
use byleave_protocol::supervisor::{Address, Received, Task, Update};
use byleave_supervisor::agent::AgentSandbox;
use byleave_supervisor::brokers::BrokerConnections;
use byleave_supervisor::gate::{self, Waiter};
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// The events with whose answer an agent shows a message.
const SHOWING_EVENTS: &[&str] = &["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"];

pub struct Tasks {
    pub agent: Option<&'static dyn Agent>,
    /// The launch's.
    pub hook: Hook,
    pub sandbox: Arc<AgentSandbox>,
    pub brokers: BrokerConnections,
}

fn not_its_own(what: &str) -> Failure {
    Failure::refusal(format!("{what} is not of the launch in whose sandbox this runs"))
}

impl Tasks {
    pub fn check_command(&self, command: &str) -> Result<()> {
        let (agent, directory) = self
            .agent
            .zip(self.hook.launch_directory())
            .ok_or_else(|| not_its_own("this shell"))?;
        agent.check_command(command, &directory)
    }

    /// Returns what the hook has to print. `arguments` are those after `byleave hook`.
    pub fn answer_hook(
        &self,
        arguments: &[OsString],
        input: &[u8],
        waiter: &mut Waiter<'_>,
    ) -> Result<Option<String>> {
        let agent = agents::of_hook(arguments)?;
        let hook = Hook::in_home(agent.name(), self.hook.home.clone(), arguments);
        let is_its_name_file = hook
            .name_file
            .as_ref()
            .is_none_or(|file| file.parent() == self.hook.launch_directory().as_deref());
        // A lasting hook names no launch.
        if !is_its_name_file || (hook.launch.is_some() && hook.launch != self.hook.launch) {
            return Err(not_its_own("this hook"));
        }
        let payload = hook_event::read(agent, input)?;
        let is_shown =
            hook.launch.is_some() && SHOWING_EVENTS.contains(&payload.hook_event_name.as_str());
        let notes = if is_shown { self.sandbox.take_notes() } else { Vec::new() };
        let answer = hook_event::answer(agent, &hook, &payload, notes, &self.brokers, waiter)?;
        if let Some(news) = answer.news {
            self.sandbox.follow(news)?;
        }
        Ok(answer.text)
    }

    /// Hands a command to its session's supervisor. Also returns that one's first update.
    pub fn assign(
        &self,
        mut task: Task,
        streams: &[BorrowedFd<'_>],
    ) -> Result<(Channel, Received)> {
        let home = &self.hook.home;
        let session = match &mut task {
            Task::Claim { ticket, .. } => {
                let client = self.brokers.take_for_claim(home)?;
                let session = client.call(&SessionOfTicket { ticket: ticket.clone() })?;
                self.brokers.give_back(client);
                if session.launch.as_deref() != self.hook.launch.as_deref() {
                    return Err(not_its_own("this ticket"));
                }
                session
            }
            Task::Exec { command, .. } => {
                let session = self.sandbox.gate()?.opened.session;
                command.session = session.id.clone();
                command.wait = command.wait.or(session.options.wait);
                command.unattended |= session.options.unattended;
                session
            }
            _ => return Err(Failure::refusal("an agent cannot open or close a port")),
        };
        Address::of(home, &session).assign(home, &task, streams)
    }

    /// For a task that the whole program has sent.
    pub fn serve(&self, task: Task, fds: &[OwnedFd], asker: &Channel) -> Result<()> {
        if let Task::Hook { arguments, input } = task {
            let arguments =
                Vec::from_iter(arguments.iter().map(|word| word.as_os_str().to_owned()));
            let answer =
                self.answer_hook(&arguments, input.get().as_bytes(), &mut |client, request| {
                    gate::wait_with(asker, client, request)
                })?;
            return asker.send(&Update::HookAnswer(answer)).doing("answer");
        }
        let (channel, (update, given)) =
            self.assign(task, &Vec::from_iter(fds.iter().map(AsFd::as_fd)))?;
        asker.send_with(&Update::HandedOver, &[channel.as_fd()]).doing("answer")?;
        asker.send_with(&update, &Vec::from_iter(given.iter().map(AsFd::as_fd))).doing("answer")
    }
}
