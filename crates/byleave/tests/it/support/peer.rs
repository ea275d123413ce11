//! The other end of a JSON-RPC connection to byleave, such as an editor.

use super::{BYLEAVE, World, until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::Receiver;

pub struct Peer {
    pub child: Child,
    incoming: Receiver<Value>,
    /// Everything that has arrived.
    pub heard: Vec<Value>,
    ids: std::ops::RangeFrom<u32>,
}

impl Peer {
    pub fn start(world: &World, arguments: &str) -> Self {
        Self::of(world, &format!("{BYLEAVE} {arguments}"))
    }

    /// At the other end is any program.
    pub fn of(world: &World, command: &str) -> Self {
        let words = shlex::split(command).unwrap();
        let mut child = world
            .program(&words[0])
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ((sender, incoming), output) =
            (std::sync::mpsc::channel(), child.stdout.take().unwrap());
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                if sender.send(serde_json::from_str(&line).unwrap()).is_err() {
                    break;
                }
            }
        });
        Self { child, incoming, heard: Vec::new(), ids: 0.. }
    }

    pub fn send(&mut self, message: impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = json!(self.ids.next());
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        id
    }

    #[track_caller]
    pub fn next(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let heard = std::cell::RefCell::new(&mut self.heard);
        let recent = || {
            heard
                .borrow()
                .iter()
                .rev()
                .take(8)
                .map(|message| format!("{:.600}\n", message.to_string()))
                .collect::<String>()
        };
        until(
            || format!("a message after:\n{}", recent()),
            || {
                self.incoming
                    .try_iter()
                    .inspect(|message| heard.borrow_mut().push(message.clone()))
                    .find(&wanted)
            },
        )
    }

    /// What has arrived since the last look.
    pub fn arrived(&mut self) -> Vec<Value> {
        let arrived: Vec<Value> = self.incoming.try_iter().collect();
        self.heard.extend(arrived.clone());
        arrived
    }

    #[track_caller]
    pub fn reply_to(&mut self, id: &Value) -> Value {
        self.next(|message| message["id"] == *id && message["method"].is_null())
    }

    /// Returns the whole reply.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.ask(method, params);
        self.reply_to(&id)
    }

    /// Closes the connection, and returns the exit status.
    pub fn leave(mut self) -> Option<i32> {
        self.child.stdin.take();
        until(|| "byleave to exit".into(), || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        super::tree::kill(&mut self.child);
        let _ = self.child.wait();
    }
}
