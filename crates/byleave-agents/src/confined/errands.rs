//! Serves the socket in an agent's sandbox. Whatever is in there may connect and say anything, so each errand is kept
//! to the launch's own sessions, and none answers a request.

use super::desktop::Desktop;
use super::servers::Servers;
use crate::agent::Agent;
use crate::hook_command::Hook;
use crate::payload;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::channel::Channel;
use byleave_host::os::{signals, socket};
use byleave_host::{relay, wait};
use byleave_protocol::agent_socket::{Errand, Wish};
use byleave_protocol::call::SessionOfTicket;
use byleave_protocol::supervisor::{self, Address, Task, Update};
use byleave_supervisor::agent::AgentSandbox;
use byleave_supervisor::brokers;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

/// Each takes a thread.
const MAX_OPEN: usize = 512;
/// The events with whose answer an agent shows a message.
const SHOWING_EVENTS: &[&str] = &["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"];

pub struct Errands {
    pub agent: Option<&'static dyn Agent>,
    /// The launch's.
    pub hook: Hook,
    pub sandbox: Arc<AgentSandbox>,
    pub desktop: Arc<Desktop>,
    pub servers: Arc<Servers>,
}

fn not_its_own(what: &str) -> Failure {
    Failure::refusal(format!("{what} is not of the launch in whose sandbox this runs"))
}

impl Errands {
    pub fn serve(self: &Arc<Self>, listener: UnixListener) -> Result<()> {
        let errands = Arc::clone(self);
        let accept = move || {
            for stream in listener.incoming() {
                let Ok(stream) = stream else {
                    // Out of descriptors, which the errands that end will give back.
                    std::thread::sleep(std::time::Duration::from_millis(50));
                    continue;
                };
                // A connection that is closed unanswered runs nothing.
                if Arc::strong_count(&errands) <= MAX_OPEN {
                    let errands = Arc::clone(&errands);
                    let _ = std::thread::Builder::new().spawn(move || errands.take(stream));
                }
            }
        };
        // A thread starts with the signals held back that its parent holds back.
        let _held = signals::Signals::catch(relay::FORWARDED).doing("hold signals back")?;
        std::thread::Builder::new().spawn(accept).map(drop).doing("start a thread")
    }

    fn take(&self, stream: UnixStream) {
        let (Some(pid), asker) = (socket::peer(&stream), Channel::from(stream)) else { return };
        let Ok((Errand { variables, wish }, fds)) = asker.receive_with::<Errand<Wish<Task>>>()
        else {
            return;
        };
        let notes = if self.is_shown(&wish) { self.sandbox.take_notes() } else { Vec::new() };
        self.sandbox.caller(pid, variables, notes).act_for(|| {
            let answer = match wish {
                Wish::Task(task) => {
                    return self
                        .pass_on(task, &fds, &asker)
                        .unwrap_or_else(|failure| _ = asker.send(&Update::Failed(failure)));
                }
                Wish::CheckCommand(command) => self.check_command(&command).map(|()| Vec::new()),
                Wish::OpenInBrowser(address) => {
                    self.desktop.open_in_browser(&address).map(|()| Vec::new())
                }
                Wish::ClipboardImage(kind) => self.desktop.clipboard_image(kind.as_deref()),
                Wish::Edit(text) => self.desktop.edit(&text),
                Wish::RunServer(number) => self
                    .servers
                    .run(number, fds, &asker, &self.sandbox.programs())
                    .map(|status| vec![status]),
            };
            let _ = asker.send(&answer);
        })
    }

    fn is_shown(&self, wish: &Wish<Task>) -> bool {
        let (Wish::Task(Task::Hook { arguments, input }), Some(agent)) = (wish, self.agent) else {
            return false;
        };
        let event = payload::event_of(input.as_os_str().as_encoded_bytes());
        arguments.contains(&"--launch".into())
            && event.is_some_and(|event| SHOWING_EVENTS.contains(&agent.common_event(&event)))
    }

    fn check_command(&self, command: &str) -> Result<()> {
        let (agent, directory) = self
            .agent
            .zip(self.hook.launch_directory())
            .ok_or_else(|| not_its_own("this shell"))?;
        agent.check_command(command, &directory)
    }

    fn supervisor_of_hook(&self, arguments: &[OsText], input: &OsText) -> Result<Address> {
        let arguments =
            Vec::from_iter(arguments.iter().map(|word| OsString::from(word.as_os_str())));
        let agent =
            crate::agents::parse(&arguments.first().cloned().unwrap_or_default().to_string_lossy())
                .doing("tell the agent")?;
        let hook = Hook::from_arguments(agent.name(), &arguments)?;
        let is_its_name_file = hook
            .name_file
            .as_ref()
            .is_none_or(|file| file.parent() == self.hook.launch_directory().as_deref());
        // A lasting hook names no launch.
        if !is_its_name_file || (hook.launch.is_some() && hook.launch != self.hook.launch) {
            return Err(not_its_own("this hook"));
        }
        let name =
            hook.session_name(&payload::session_of(input.as_os_str().as_encoded_bytes())?)?;
        Ok(Address::new(&self.hook.home, hook.agent, &name))
    }

    fn pass_on(&self, mut task: Task, fds: &[OwnedFd], asker: &Channel) -> Result<()> {
        let home = &self.hook.home;
        let address = match &mut task {
            Task::Hook { arguments, input } => self.supervisor_of_hook(arguments, input)?,
            Task::Claim { ticket, .. } => {
                let session = brokers::connect_for_claim(home)?
                    .call(&SessionOfTicket { ticket: ticket.clone() })?;
                if session.launch.as_deref() != self.hook.launch.as_deref() {
                    return Err(not_its_own("this ticket"));
                }
                Address::of(home, &session)
            }
            Task::Exec { command, .. } => {
                let session = self.sandbox.gate()?.opened.session;
                command.session = session.id.clone();
                command.wait = command.wait.or(session.options.wait);
                command.unattended |= session.options.unattended;
                Address::of(home, &session)
            }
            Task::OpenPort { .. } | Task::ForwardPort { .. } | Task::ClosePort { .. } => {
                return Err(Failure::refusal("an agent cannot open or close a port"));
            }
        };
        let (channel, (mut update, given)) =
            address.assign(home, &task, &Vec::from_iter(fds.iter().map(AsFd::as_fd)))?;
        if !matches!(task, Task::Hook { .. }) {
            asker.send_with(&Update::HandedOver, &[channel.as_fd()]).doing("answer")?;
            return asker
                .send_with(&update, &Vec::from_iter(given.iter().map(AsFd::as_fd)))
                .doing("answer");
        }
        loop {
            match update {
                Update::News(news) => self.sandbox.follow(*news)?,
                Update::Waiting(_) => {
                    asker.send(&update).doing("answer")?;
                    // Closing the other channel withdraws the request of a hook that has died.
                    if wait::for_input([Some(asker.as_fd()), Some(channel.as_fd())], None)
                        .doing("wait")?[0]
                    {
                        return Ok(());
                    }
                }
                _ => return asker.send(&update).doing("answer"),
            }
            (update, _) = supervisor::receive(&channel)?;
        }
    }
}
