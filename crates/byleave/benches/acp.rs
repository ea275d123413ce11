//! `cargo bench -p byleave --bench acp`: what the ACP proxy adds to a message, and its memory over a million updates.
//! This program is both ends: the editor, and with the argument `agent` an agent that answers at once.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a benchmark stops at its first failure")]
#![allow(dead_code, reason = "it uses only part of the tests' support")]

#[path = "../tests/it/support/mod.rs"]
mod support;

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use support::{BYLEAVE, World};

const ROUNDS: usize = 20_000;
const BATCH: u64 = 100_000;

/// One in ten is of a new tool call that never finishes, which is what a proxy would be tempted to keep.
fn update(number: u64) -> Value {
    let text = "A sentence of about the size that a model streams. ".repeat(2);
    let update = if number.is_multiple_of(10) {
        json!({ "sessionUpdate": "tool_call", "toolCallId": format!("call-{number}"), "kind": "execute", "title": text })
    } else {
        json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } })
    };
    json!({ "jsonrpc": "2.0", "method": "session/update", "params": { "sessionId": "s", "update": update } })
}

/// Sends the updates numbered from `from` up to `to`, then a reply if one is due.
fn agent() {
    let mut output = BufWriter::new(std::io::stdout().lock());
    for line in std::io::stdin().lines() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let [from, to] = ["from", "to"].map(|end| message["params"][end].as_u64().unwrap_or(0));
        (from..to).for_each(|number| writeln!(output, "{}", update(number)).unwrap());
        if !message["id"].is_null() {
            let result = json!({ "protocolVersion": 1, "sessionId": "s" });
            writeln!(
                output,
                "{}",
                json!({ "jsonrpc": "2.0", "id": message["id"], "result": result })
            )
            .unwrap();
        }
        output.flush().unwrap();
    }
}

struct Editor {
    child: Child,
    incoming: BufReader<ChildStdout>,
}

impl Editor {
    fn start(world: &World, command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut editor = Self { incoming: BufReader::new(child.stdout.take().unwrap()), child };
        for method in ["initialize", "session/new"] {
            editor.exchange(&json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": { "cwd": world.project } }), 1);
        }
        editor
    }

    /// Times one message and the lines that it brings back.
    fn exchange(&mut self, message: &Value, lines: u64) -> Duration {
        let (message, mut line) = (format!("{message}\n"), String::new());
        let start = Instant::now();
        self.child.stdin.as_mut().unwrap().write_all(message.as_bytes()).unwrap();
        for _ in 0..lines {
            line.clear();
            assert!(
                self.incoming.read_line(&mut line).unwrap() > 0 && !line.contains("\"error\""),
                "{line}"
            );
        }
        start.elapsed()
    }

    fn resident(&self) -> String {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap().trim().to_owned()
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.child.wait();
    }
}

fn wanting(from: u64, to: u64) -> Value {
    json!({ "jsonrpc": "2.0", "method": "_updates", "params": { "from": from, "to": to } })
}

fn main() {
    if std::env::args().nth(1).is_some_and(|role| role == "agent") {
        return agent();
    }
    let (world, program) = (World::new(), std::env::current_exe().unwrap());
    let mut direct = Editor::start(&world, world.program(&program).arg("agent"));
    let mut proxied = Editor::start(
        &world,
        world.program(BYLEAVE).args(["acp", "--"]).arg(&program).arg("agent"),
    );

    println!("{ROUNDS} round trips of two messages, in turn over a pipe and through the proxy");
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "_ping", "params": {} });
    for (name, message) in
        [("reply", request), ("text", wanting(1, 2)), ("tool call", wanting(0, 1))]
    {
        let (mut bare, mut relayed): (Vec<_>, Vec<_>) = (0..ROUNDS)
            .map(|_| (direct.exchange(&message, 1), proxied.exchange(&message, 1)))
            .unzip();
        bare.sort();
        relayed.sort();
        for (rank, index) in [("median", ROUNDS / 2), ("99th percentile", ROUNDS * 99 / 100)] {
            let (bare, relayed) = (bare[index], relayed[index]);
            let added = relayed.saturating_sub(bare) / 2;
            println!(
                "{name:<10} {rank:<16} pipe {bare:>9.2?}   proxy {relayed:>9.2?}   added to a message {added:>9.2?}"
            );
        }
    }

    println!("{:>9} updates   resident {}", 0, proxied.resident());
    for end in (1..=10).map(|batch| batch * BATCH) {
        let took = proxied.exchange(&wanting(end - BATCH, end), BATCH);
        println!(
            "{end:>9} updates   resident {}   {took:.2?} for these {BATCH}",
            proxied.resident()
        );
    }
}
