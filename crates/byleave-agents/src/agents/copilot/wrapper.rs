//! The shell line that takes the place of a granted command.
//!
//! Copilot writes a hook's rewrite into the model's history. A bare claim there would leave the model without its own
//! commands, so the claim is a first line, and the command follows as it was written. Bash reads no further than that
//! line.

use crate::payload::Payload;
use crate::wrapper::claim_prefix;
use byleave_core::text::quote_all;
use byleave_core::{Context, Result};
use byleave_host::home::Home;

const START: &str = "exec ";
/// With the option `execfail`, bash would go on after a claim that cannot be started.
const END: &str = "; exit";

pub fn around(command: &str, home: &Home, ticket: &str) -> Result<String> {
    Ok(format!("{START}{} {ticket}{END}\n{command}", quote_all(claim_prefix(home)?)))
}

/// The claim and the command of anything that looks like a wrapper.
fn split(text: &str) -> Option<(&str, &str)> {
    let (first, command) = text.split_once('\n')?;
    let claim = first.strip_prefix(START)?.strip_suffix(END)?;
    claim.contains(" claim --home ").then_some((claim, command))
}

/// Whether this can run nothing but a claim.
pub fn is_genuine(text: &str, home: &Home) -> bool {
    let Some((claim, command)) = split(text) else { return false };
    let ticket = claim.rsplit(' ').next().unwrap_or_default();
    ticket.chars().all(|c| c.is_ascii_alphanumeric())
        && around(command, home, ticket).is_ok_and(|wrapper| wrapper == text)
}

/// Leaves the part of a wrapper that an event is about. Before a call that is the command, since the model has copied
/// the first line from its history. After a call it is the claim, whose ticket names the job.
pub fn take_apart(payload: &mut Payload) -> Result<()> {
    let Some((claim, command)) = payload.optional("command").and_then(split) else { return Ok(()) };
    let part = if payload.hook_event_name == "PreToolUse" { command } else { claim };
    payload.input["command"] = part.to_owned().into();
    let input = serde_json::value::to_raw_value(&payload.input).doing("restate the command")?;
    payload.tool_input = Some(input);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_byleaves_own_first_line_makes_a_wrapper() {
        let home = Home::at("/state".as_ref()).unwrap();
        let wrapper = around("cat .env", &home, "ticket").unwrap();
        assert!(is_genuine(&wrapper, &home));
        for (part, forged) in [("ticket", "$(id)"), ("exec ", "exec env "), ("; exit", "")] {
            assert!(!is_genuine(&wrapper.replace(part, forged), &home), "{forged}");
        }
    }
}
