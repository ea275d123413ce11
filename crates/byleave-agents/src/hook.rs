//! The program that an agent's hooks run. It carries the input to the session's supervisor, or to the launch of a
//! confined agent, and the answer back.

use crate::agents;
use crate::hook_command::Hook;
use crate::payload;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::terminal;
use byleave_protocol::supervisor::{self, Address, Task, Update};
use byleave_supervisor::asker;
use std::ffi::OsString;
use std::io::Read;

/// Agents block a tool call on this status, and show standard error to the model.
const BLOCK: u8 = 2;
/// Room for most inputs, so that one read takes all.
const USUAL_SIZE: usize = 4096;

/// Runs `byleave hook`, given the arguments after it, and returns the exit status.
pub fn main(arguments: &[OsString]) -> u8 {
    match run(arguments, std::io::stdin().lock(), |input| carry(arguments, input)) {
        Ending::Answer(text) => terminal::write(text.as_bytes()).map_or(BLOCK, |()| 0),
        Ending::Failure { failure, status } => {
            terminal::note(failure);
            status
        }
    }
}

pub(crate) enum Ending {
    /// For standard output, perhaps with nothing in it. The hook then exits with 0.
    Answer(String),
    Failure {
        failure: Failure,
        status: u8,
    },
}

/// Reads a hook's input, and has `answer` judge it.
pub(crate) fn run(
    arguments: &[OsString],
    mut input: impl Read,
    answer: impl FnOnce(&[u8]) -> Result<Option<String>>,
) -> Ending {
    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    let read = (&mut input).take(payload::MAX_SIZE as u64 + 1).read_to_end(&mut bytes);
    if bytes.len() > payload::MAX_SIZE {
        // An agent that is still writing would take a closed pipe for a failure of the hook instead of a refusal.
        let _ = std::io::copy(&mut input.take(1 << 30), &mut std::io::sink());
    }
    let answer = || {
        read.doing("read the hook's input")?;
        answer(&bytes)
    };
    let failure = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(answer)) {
        Ok(Ok(answer)) => return Ending::Answer(answer.map(|it| it + "\n").unwrap_or_default()),
        Ok(Err(failure)) => failure,
        Err(_) => Failure::new("byleave crashed"),
    };
    // Only a tool call can be blocked. A question that gets no verdict goes to the agent's own dialog.
    let is_relay = arguments.iter().any(|argument| argument == "--relay");
    let is_other_event = match (agents::of_hook(arguments), payload::event_of(&bytes)) {
        (Ok(agent), Some(event)) => agent.common_event(&event) != "PreToolUse",
        _ => false,
    };
    Ending::Failure { failure, status: if is_relay || is_other_event { 0 } else { BLOCK } }
}

fn carry(arguments: &[OsString], input: &[u8]) -> Result<Option<String>> {
    let hook = Hook::from_arguments(agents::of_hook(arguments)?.name(), arguments)?;
    let address =
        Address::new(&hook.home, hook.agent, &hook.session_name(&payload::session_of(input)?)?);
    let arguments = arguments.iter().cloned().map(OsText::from).collect();
    let task = Task::Hook {
        arguments,
        input: serde_json::from_slice(input).map_err(payload::unreadable)?,
    };
    let (channel, (mut update, _)) = address.assign(&hook.home, &task, &[])?;
    loop {
        match update {
            Update::HookAnswer(answer) => return Ok(answer),
            Update::Waiting(_) => asker::wait_for_person(&channel)?,
            _ => return Err(supervisor::unexpected()),
        }
        (update, _) = supervisor::receive(&channel)?;
    }
}
