//! JSON-RPC, one message to a line, as ACP and MCP use it. A message keeps its own text, so it can be relayed whole.

use byleave_core::{Context, Failure, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Prompts carry images.
const MAX_LINE: u64 = 64 << 20;

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const NO_SUCH_METHOD: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Deserialize)]
pub struct Message {
    #[serde(default)]
    pub id: Value,
    pub method: Option<String>,
    pub params: Option<Box<RawValue>>,
    #[serde(skip)]
    pub line: String,
}

impl Message {
    /// The whole message. Reading it strictly keeps the peer from taking it for something other than was judged.
    pub fn strictly(&self) -> Result<Value> {
        crate::payload::check_unambiguous(self.line.as_bytes())
            .and_then(|()| serde_json::from_str(&self.line))
            .doing("read the message")
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.line).unwrap_or_default()
    }

    pub fn raw_params(&self) -> &str {
        self.params.as_deref().map_or("null", RawValue::get)
    }
}

/// An answer that says why byleave has failed or refused a request.
pub fn error(id: &Value, code: i32, cause: impl std::fmt::Display) -> Value {
    let error = json!({ "code": code, "message": format!("byleave: {cause}") });
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}

pub struct Peer(Mutex<Option<Box<dyn Write + Send>>>);

impl Peer {
    pub fn new(writer: impl Write + Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::new(writer))))
    }

    /// A peer that has gone is noticed by whoever reads from it.
    pub fn send(&self, message: impl std::fmt::Display) {
        let line = format!("{message}\n");
        if let Some(writer) = lock(&self.0).as_mut() {
            let _ = writer.write_all(line.as_bytes()).and_then(|()| writer.flush());
        }
    }

    pub fn close(&self) {
        lock(&self.0).take();
    }

    pub fn reply(&self, id: &Value, result: Value) {
        self.send(json!({ "jsonrpc": "2.0", "id": id, "result": result }));
    }

    pub fn fail(&self, id: &Value, code: i32, cause: impl std::fmt::Display) {
        self.send(error(id, code, cause));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    pub fn ask(&self, id: &str, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
    }

    /// Hands each of this peer's messages to `take`, until its stream ends. It gets an error for a malformed one.
    pub fn listen(&self, stream: impl Read, mut take: impl FnMut(Message)) {
        let mut reader = BufReader::with_capacity(1 << 16, stream);
        loop {
            let mut line = Vec::new();
            match (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line) {
                Ok(0) | Err(_) => return,
                Ok(length) if length as u64 == MAX_LINE && !line.ends_with(b"\n") => {
                    let _ = reader.skip_until(b'\n');
                    self.fail(&Value::Null, INVALID_REQUEST, "the message is larger than 64 MiB");
                    continue;
                }
                Ok(_) => {}
            }
            let text = line.trim_ascii();
            match serde_json::from_slice::<Message>(text) {
                _ if text.is_empty() => {}
                // A batch or a bare value would otherwise pass unjudged, and so would a line that a peer splits at
                // a CR.
                Ok(message)
                    if text.starts_with(b"{")
                        && !text.contains(&b'\r')
                        && (message.method.is_some() || !message.id.is_null()) =>
                {
                    take(Message { line: String::from_utf8_lossy(text).into(), ..message })
                }
                // Answering an error that has no id could go back and forth for ever.
                Ok(_)
                    if text.starts_with(b"{")
                        && text.windows(7).any(|window| window == b"\"error\"") => {}
                Err(error) if !error.is_data() => self.fail(
                    &Value::Null,
                    PARSE_ERROR,
                    format_args!("the message is not JSON: {error}"),
                ),
                _ => self.fail(
                    &Value::Null,
                    INVALID_REQUEST,
                    "the message is not one JSON-RPC object",
                ),
            }
        }
    }
}

/// Starts a program that speaks on its standard streams.
pub fn start(command: &mut Command) -> Result<(Child, Peer, ChildStdout)> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .doing(format_args!("start {}", command.get_program().display()))?;
    let (input, output) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or_else(|| Failure::new("the program has no streams"))?;
    Ok((child, Peer::new(input), output))
}

/// Waits for a program to end, and kills it if it outstays the client by much. Returns its status in words.
pub fn wait_or_kill(child: &mut Child, client_gone: &std::io::PipeReader) -> Result<String> {
    let process = byleave_host::os::child::watch_exit(child).doing("watch the program")?;
    let _ = rustix::io::retry_on_intr(|| {
        poll(
            &mut [PollFd::new(&process, PollFlags::IN), PollFd::new(client_gone, PollFlags::IN)],
            None,
        )
    });
    let _ = poll(
        &mut [PollFd::new(&process, PollFlags::IN)],
        Some(&Timespec { tv_sec: 2, tv_nsec: 0 }),
    );
    let _ = child.kill();
    child.wait().map(|status| status.to_string()).doing("wait for the program")
}

/// Whether the pipe that stands for the client has been closed.
pub fn has_left(client_gone: &std::io::PipeReader) -> bool {
    poll(&mut [PollFd::new(client_gone, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Gives a thread that relays a dead program's last words a moment, but no more: its children may hold the pipe open.
pub fn linger(thread: &std::thread::JoinHandle<()>) {
    for _ in 0..100 {
        if thread.is_finished() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}
