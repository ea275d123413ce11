//! `byleave log verify`

use crate::flags::Format;
use crate::local::fetch;
use crate::output::{self, say};
use byleave_core::text::{counted, escape};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::call::{Verification, VerifyHistory};
use serde_json::json;

const TAMPERED: u8 = 1;

/// Returns the exit status.
pub fn run(home: &Home, format: Format) -> Result<u8> {
    let found = fetch(home, &VerifyHistory {})?;
    let has_fault = !found.faults.is_empty() || !found.faults_at_server.is_empty();
    if format.json {
        print_json(&found, has_fault)?;
    } else {
        print(&found, has_fault);
    }
    match found.server {
        _ if has_fault => Ok(TAMPERED),
        // Whoever has rewritten the whole chain could also have cut the network.
        Some(Err(failure)) => Err(Failure::new(format!(
            "the history was not compared with the server's: {}",
            failure.cause
        ))
        .hint("a history that was rewritten as a whole shows only there; try again later")),
        _ => Ok(0),
    }
}

fn print_json(found: &Verification, has_fault: bool) -> Result<()> {
    let heads = found.heads.iter().map(
        |(chain, head)| json!({ "chain": chain, "position": head.position, "link": head.link }),
    );
    output::json(&json!({
        "has_fault": has_fault,
        "checked": found.checked,
        "unchained": found.unchained,
        "faults": found.faults,
        "faults_at_server": found.faults_at_server,
        "heads": Vec::from_iter(heads),
    }))
}

fn print(found: &Verification, has_fault: bool) {
    for fault in &found.faults {
        let whose =
            if found.heads.len() > 1 { format!("of {}, ", fault.chain) } else { String::new() };
        say(escape(&format!("The history does not hold: {whose}{fault}.")));
    }
    for fault in &found.faults_at_server {
        say(escape(&format!("The history differs from what the server was sent: {fault}.")));
    }
    if !has_fault {
        let entries = if found.checked == 1 {
            "1 entry".into()
        } else {
            format!("{} entries", found.checked)
        };
        say(format!("The history holds: {entries} in {}.", counted(found.heads.len(), "chain")));
        if let [(_, head)] = &found.heads[..] {
            say(escape(&format!(
                "It ends at entry {}, with the link {}.",
                head.position, head.link
            )));
        }
        match &found.server {
            Some(Ok(head)) => {
                say(format!("The server has the same, up to entry {}.", head.position))
            }
            Some(Err(_)) => {}
            None => say(
                "Whoever can write the database could have rewritten all of it. Keep a link elsewhere, or join a server.",
            ),
        }
    }
    if found.unchained > 0 {
        say(format!(
            "{} older entries were stored before byleave chained them, and cannot be checked.",
            found.unchained
        ));
    }
}
