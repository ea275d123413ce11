//! Does for a courier what the whole program would do with its command line, if that is a hook, a claim or the start of a
//! wrapper's shell. Those are what an agent runs for each tool call.

use super::tasks::Tasks;
use crate::hook::{self, Ending};
use crate::wrapper::{Directory, claim_in};
use byleave_core::{Context, Result};
use byleave_host::channel::Channel;
use byleave_host::os::attributes::Attributes;
use byleave_protocol::supervisor::{RunOptions, Task};
use byleave_supervisor::agent::{CommandLine, Courier};
use byleave_supervisor::asker::{DIRECTORY_NOT_KEPT, Finished};
use std::ffi::OsString;
use std::os::fd::OwnedFd;

pub fn serve(tasks: &Tasks, channel: Channel, pid: u32, streams: Vec<OwnedFd>) {
    if let Some((courier, CommandLine { arguments, variables, .. })) =
        Courier::receive(channel, pid, streams)
    {
        tasks.sandbox.caller(pid, variables).act_for(|| carry_out(tasks, courier, &arguments));
    }
}

fn carry_out(tasks: &Tasks, courier: Courier, command_line: &[OsString]) {
    let hooks_ending = courier.hooks_input().map(|input| {
        let arguments = &command_line[2..];
        hook::run(arguments, input, |input| {
            tasks.answer_hook(arguments, input, &mut |client, _| courier.wait_for_broker(client))
        })
    });
    match hooks_ending {
        Some(Ending::Answer(text)) => {
            courier.print(&text);
            return courier.exit(0);
        }
        Some(Ending::Failure { failure, status }) => {
            courier.note(failure);
            return courier.exit(status);
        }
        None => {}
    }
    if let Some((ticket, directory)) = claim_in(command_line)
        && !courier.has_terminal()
    {
        return claim(tasks, courier, ticket, directory);
    }
    match tasks.agent.and_then(|agent| agent.shell_for_wrapper(command_line, &tasks.hook)) {
        Some(shell) => courier.become_shell(&shell),
        None => courier.become_whole_program(),
    }
}

fn claim(tasks: &Tasks, courier: Courier, ticket: &str, directory: Directory) {
    let run = || -> Result<Finished> {
        let run = RunOptions {
            reports_directory: directory != Directory::Ignored,
            terminal: None,
            attributes: Attributes::of_process(courier.pid).doing("look at the claim's process")?,
        };
        let task = Task::Claim { ticket: ticket.into(), run };
        let (supervisor, (first, _)) = tasks.assign(task, &courier.streams())?;
        courier.follow(&supervisor, first)
    };
    let finished = match run() {
        Ok(finished) => finished,
        Err(failure) => {
            courier.note(&failure);
            return courier.exit(failure.exit_status());
        }
    };
    match finished.directory {
        Some(last) if directory == Directory::Kept => {
            courier.link(&last, &tasks.hook.home.directory_link(ticket));
        }
        Some(_) => courier.note(DIRECTORY_NOT_KEPT),
        None => {}
    }
    courier.imitate(finished.exit);
}
