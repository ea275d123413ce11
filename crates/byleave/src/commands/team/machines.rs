//! `byleave team machines` and `byleave team revoke`

use crate::flags::Format;
use crate::output::{self, say, short_time, table};
use byleave_core::machine::MachineState;
use byleave_core::text::escape;
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_protocol::server::{Server, parse_reply};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Machine {
    id: String,
    name: String,
    person: String,
    state: MachineState,
    version: String,
    policy_version: Option<u64>,
    policy_problem: Option<String>,
    last_contact_at: Timestamp,
    breaks: Vec<String>,
}

pub fn list(server: &Server, format: Format) -> Result<()> {
    let (mut all, mut query) = (Vec::<Value>::new(), Some("?limit=1000".to_owned()));
    while let Some(current) = query {
        let (page, next) = server.page(&format!("/machines{current}"))?;
        all.extend(parse_reply::<Vec<Value>>(&page)?);
        query = next;
    }
    if format.json {
        return output::json(&all);
    }
    let machines: Vec<Machine> =
        serde_json::from_value(all.into()).doing("read the server's reply")?;
    let rows = machines.iter().map(|machine| {
        [
            machine.id.clone(),
            machine.name.clone(),
            machine.person.clone(),
            machine.state.to_string(),
            machine.version.clone(),
            machine.policy_version.map_or("none".into(), |version| version.to_string()),
            short_time(machine.last_contact_at),
            if machine.breaks.is_empty() { "whole" } else { "BROKEN" }.into(),
        ]
    });
    let headings =
        ["ID", "NAME", "PERSON", "STATE", "VERSION", "POLICY", "LAST CONTACT", "HISTORY"];
    table(headings, rows, "No machine has joined. On each, run `byleave join URL`.");
    for Machine { id, name, policy_problem, breaks, .. } in &machines {
        for problem in policy_problem.iter().chain(breaks) {
            say(escape(&format!("! {name} ({id}): {problem}")));
        }
    }
    Ok(())
}

pub fn revoke(server: &Server, id: &str) -> Result<()> {
    if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(Failure::not_found("machine with the id", id, "team machines"));
    }
    let Machine { name, person, state, .. } =
        server.api("POST", &format!("/machines/{id}/revoke"), None)?;
    let ending = if state == MachineState::Left { "had left already" } else { "is revoked" };
    say(escape(&format!("{name} of {person} {ending}. Its history stays on the server.")));
    Ok(())
}
