//! The program that an agent's hooks run. It carries the input to the session's supervisor, and the answer back.

use crate::agents;
use crate::hook_command::Hook;
use crate::payload;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_host::terminal::note;
use byleave_protocol::supervisor::{self, Address, Task, Update};
use byleave_supervisor::asker;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

/// Agents block a tool call on this status, and show standard error to the model.
const BLOCK: u8 = 2;

/// Runs `byleave hook`, given the arguments after it, and returns the exit status.
pub fn main(arguments: &[OsString]) -> u8 {
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().lock();
    let read = (&mut input).take(payload::MAX_SIZE as u64 + 1).read_to_end(&mut bytes);
    if bytes.len() > payload::MAX_SIZE {
        // An agent that is still writing would take a closed pipe for a failure of the hook instead of a refusal.
        let _ = std::io::copy(&mut input.take(1 << 30), &mut std::io::sink());
    }
    let agent = agents::parse(&arguments.first().cloned().unwrap_or_default().to_string_lossy());
    let answer = || {
        read.doing("read the hook's input")?;
        let agent = agent.clone().doing("tell the agent")?;
        carry(&Hook::from_arguments(agent.name(), arguments)?, arguments, &bytes)
    };
    let failure = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(answer)) {
        Ok(Ok(None)) => return 0,
        Ok(Ok(Some(answer))) => {
            return if writeln!(std::io::stdout(), "{answer}").is_ok() { 0 } else { BLOCK };
        }
        Ok(Err(failure)) => failure,
        Err(_) => Failure::new("byleave crashed"),
    };
    note(failure);
    // Only a tool call can be blocked. A question that gets no verdict goes to the agent's own dialog.
    let is_relay = arguments.iter().any(|argument| argument == "--relay");
    let is_other_event = match (agent, payload::event_of(&bytes)) {
        (Ok(agent), Some(event)) => agent.common_event(&event) != "PreToolUse",
        _ => false,
    };
    if is_relay || is_other_event { 0 } else { BLOCK }
}

fn carry(hook: &Hook, arguments: &[OsString], input: &[u8]) -> Result<Option<String>> {
    let address =
        Address::new(&hook.home, hook.agent, &hook.session_name(&payload::session_of(input)?)?);
    let arguments = arguments.iter().cloned().map(OsText::from).collect();
    let task = Task::Hook { arguments, input: OsStr::from_bytes(input).into() };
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
