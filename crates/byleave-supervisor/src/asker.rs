//! The other end of a job: the process that asked for it carries streams, signals and the exit status, and nothing
//! else.

use crate::gate::waiting_notice;
use byleave_core::request::Request;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::channel::Channel;
use byleave_host::home::Home;
use byleave_host::os::attributes::Attributes;
use byleave_host::relay::{self, Attachment, Control, Event, EventHandler, Exit};
use byleave_host::terminal::{TerminalUse, note};
use byleave_host::wait;
use byleave_protocol::supervisor::{self, Address, Ended, Received, RunOptions, Task, Update};
use rustix::event::{PollFd, PollFlags};
use std::os::fd::{AsFd, BorrowedFd};

/// How a person at this terminal is asked. Under an agent there is none, since it is the model that types.
pub trait Prompts {
    /// Shows a request until it is answered, or `outcome` is readable.
    fn ask(&self, request: &Request, outcome: BorrowedFd<'_>) -> Result<()>;
    /// What shows the requests of a running command.
    fn dock(&self) -> Box<dyn EventHandler>;
}

/// For a command that has ended in another directory, to which its agent's shell cannot follow.
pub const DIRECTORY_NOT_KEPT: &str = "the next command starts where this one did, since the agent's own sandbox keeps \
    a change of directory from carrying over";

pub struct Finished {
    pub exit: Exit,
    /// See [`Ended::directory`].
    pub directory: Option<OsText>,
}

pub fn run_options() -> Result<RunOptions> {
    Ok(RunOptions {
        reports_directory: false,
        terminal: TerminalUse::of_this_process(),
        attributes: Attributes::of_this_process().doing("look at this process")?,
    })
}

pub fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}

pub fn copies_of_streams() -> Result<[std::os::fd::OwnedFd; 3]> {
    Ok(byleave_sandbox::Streams::of_this_process().doing("pass the standard streams on")?.standard)
}

pub(crate) fn terminal_of(task: &Task) -> Option<TerminalUse> {
    match task {
        Task::Claim { run, .. } | Task::Exec { run, .. } => run.terminal,
        _ => None,
    }
}

/// Has a session's supervisor run a command.
pub fn run(
    home: &Home,
    supervisor: &Address,
    task: &Task,
    prompts: Option<&dyn Prompts>,
) -> Result<Finished> {
    let (channel, first) = supervisor.assign(home, task, &standard_streams())?;
    follow(&channel, first, terminal_of(task), prompts)
}

/// Waits for the next update, however long a person takes. Gives up if nobody reads standard output any more, which is
/// all that a hook sees of its agent's death.
pub fn wait_for_person(supervisor: &Channel) -> Result<()> {
    let output = rustix::stdio::stdout();
    let mut fds =
        [PollFd::new(supervisor, PollFlags::IN), PollFd::new(&output, PollFlags::empty())];
    if wait::for_events(&mut fds, None).doing("wait for an answer")?[1] {
        return Err(Failure::new("the asker went away"));
    }
    Ok(())
}

/// Has the launch in whose sandbox this process runs find a supervisor for a command.
pub fn run_beside_agent(task: &Task) -> Result<Finished> {
    let (channel, first) = supervisor::assign_through_launch(task, &standard_streams())?;
    follow(&channel, first, terminal_of(task), None)
}

pub(crate) fn follow(
    channel: &Channel,
    mut received: Received,
    terminal: Option<TerminalUse>,
    prompts: Option<&dyn Prompts>,
) -> Result<Finished> {
    let attachment = loop {
        match received {
            (Update::Note(text), _) => note(text),
            (Update::Waiting(request), _) => {
                match prompts {
                    Some(prompts) => prompts.ask(&request, channel.as_fd())?,
                    None => note(waiting_notice(&request)),
                }
                wait_for_person(channel)?;
            }
            (Update::Starting { shares_group, max_output }, mut fds) => {
                break match fds.pop().zip(terminal) {
                    Some((master, usage)) => Attachment::Terminal { master, usage, max_output },
                    None if shares_group => Attachment::SharedGroup,
                    None => Attachment::Detached,
                };
            }
            _ => return Err(supervisor::unexpected()),
        }
        received = supervisor::receive(channel)?;
    };
    let dock = prompts.filter(|_| matches!(attachment, Attachment::Terminal { .. }));
    let mut job = RemoteJob { channel, has_dock: dock.is_some(), ended: None };
    let mut handler = dock.map_or_else(|| Box::new(()) as _, Prompts::dock);
    let exit = relay::run(&mut job, attachment, &mut *handler).doing("follow the command")?;
    let Ended { directory, notes, .. } =
        job.ended.unwrap_or_else(|| Err(supervisor::unexpected()))?;
    notes.iter().for_each(note);
    Ok(Finished { exit, directory })
}

struct RemoteJob<'a> {
    channel: &'a Channel,
    has_dock: bool,
    ended: Option<Result<Ended>>,
}

impl AsFd for RemoteJob<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl relay::Program for RemoteJob<'_> {
    /// A supervisor that is gone is noticed when its next update is read.
    fn control(&self, control: Control) {
        let _ = self.channel.send(&control);
    }

    fn next_event(&mut self) -> Option<Event> {
        let ended = match supervisor::receive(self.channel).map(|(update, _)| update) {
            Ok(Update::Stopped) => return Some(Event::Stopped),
            Ok(Update::WantsTerminal) => return Some(Event::WantsTerminal),
            Ok(Update::Waiting(request)) => {
                if !self.has_dock {
                    note(waiting_notice(&request));
                }
                return None;
            }
            Ok(Update::Note(text)) => {
                note(text);
                return None;
            }
            Ok(Update::Ended(ended)) => Ok(ended),
            Ok(_) => Err(supervisor::unexpected()),
            Err(failure) => Err(failure),
        };
        let (status, was_signalled) = match self.ended.insert(ended) {
            Ok(ended) => (ended.status, ended.was_signalled),
            Err(_) => (relay::KILLED, false),
        };
        Some(Event::Ended { status, was_signalled })
    }
}
