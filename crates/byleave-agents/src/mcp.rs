//! `byleave mcp`: an MCP server of gated tools, or a gateway in front of another server.

mod tools;

use crate::payload::Payload;
use crate::rpc::{self, Message, Peer, lock};
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::request::Request;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{EndTurn, Origin};
use byleave_supervisor::gate::{self, Gate, GateResult};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

const REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// In this one a client asks with `server/discover`, and sends no `initialize`.
const STATELESS_REVISION: &str = "2026-07-28";
/// Some clients give up on a call after a minute of silence.
const PROGRESS: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const MAX_CALLS: usize = 256;

struct Mcp {
    home: Home,
    launch: String,
    cwd: PathBuf,
    client: Peer,
    /// The server behind the gateway.
    server: Option<Peer>,
    /// The client's open requests by id. Dropping the pipe of one that is in the gate cancels it.
    open: Mutex<HashMap<String, (Value, Option<PipeWriter>)>>,
}

/// One `tools/call` on its way through the gate.
struct ToolCall<'m> {
    mcp: &'m Mcp,
    cancelled: PipeReader,
    progress_token: Value,
    progress: u64,
}

/// Serves until the client leaves. With a `server`, only gates that one's tools.
pub fn serve(home: Home, launch: String, cwd: PathBuf, server: &[OsString]) -> Result<()> {
    let started = server
        .split_first()
        .map(|(program, arguments)| rpc::start(std::process::Command::new(program).args(arguments)))
        .transpose()?;
    let (server, process) = started.map(|(child, peer, output)| (peer, (child, output))).unzip();
    let mcp = Arc::new(Mcp {
        home,
        launch,
        cwd,
        client: Peer::new(std::io::stdout()),
        server,
        open: Mutex::default(),
    });
    mcp.gate()?;
    let (client_gone, client_here) = std::io::pipe().doing("make a pipe")?;
    let listener = Arc::clone(&mcp);
    let listen = move || {
        listener.client.listen(std::io::stdin(), |message| listener.take(message));
        drop(client_here);
        if let Some(server) = &listener.server {
            server.close();
        }
    };
    let Some((mut child, output)) = process else {
        listen();
        return Ok(());
    };
    std::thread::spawn(listen);
    let relay = Arc::clone(&mcp);
    let relaying = std::thread::spawn(move || {
        let pass_on = |message: Message| {
            if message.method.is_none() {
                lock(&relay.open).remove(&message.id.to_string());
            }
            relay.client.send(&message.line);
        };
        if let Some(server) = &relay.server {
            server.listen(output, pass_on);
        }
    });
    let cause = format!("the server has ended ({})", rpc::wait_or_kill(&mut child, &client_gone)?);
    rpc::linger(&relaying);
    for (_, (id, _)) in lock(&mcp.open).drain() {
        mcp.client.fail(&id, rpc::INTERNAL_ERROR, &cause);
    }
    if rpc::has_left(&client_gone) { Ok(()) } else { Err(Failure::new(cause)) }
}

fn server_info() -> Value {
    json!({ "name": "byleave", "version": env!("CARGO_PKG_VERSION") })
}

/// Adds what the stateless revision requires of a list, and earlier ones ignore.
fn listing(mut result: Value) -> Value {
    result["resultType"] = "complete".into();
    result["ttlMs"] = 0.into();
    result["cacheScope"] = "private".into();
    result
}

/// In the stateless revision, a result has to name its type.
fn tool_result(outcome: Result<String>) -> Value {
    let is_error = outcome.is_err();
    let text = outcome.unwrap_or_else(|failure| failure.to_string());
    let content = json!([{ "type": "text", "text": text }]);
    json!({ "resultType": "complete", "isError": is_error, "content": content })
}

/// Some JSON libraries match keys in any letter case, and would find a second method or tool.
fn has_lookalike_key(object: &Value, names: &[&str]) -> bool {
    object.as_object().into_iter().flatten().any(|(key, _)| {
        names.iter().any(|name| key != name && key.to_uppercase() == name.to_uppercase())
    })
}

impl Mcp {
    fn gate(&self) -> Result<Gate> {
        Gate::open(
            &self.home,
            &gate::opening(
                "mcp",
                Some(self.launch.clone()),
                self.cwd.clone().into(),
                Origin::Launch(self.launch.clone().into()),
            )?,
        )
    }

    fn take(self: &Arc<Self>, message: Message) {
        let whole = match message.strictly() {
            Ok(whole)
                if !has_lookalike_key(&whole, &["method", "params"])
                    && !has_lookalike_key(&whole["params"], &["name", "arguments"]) =>
            {
                whole
            }
            other => {
                return self.client.fail(
                    &message.id,
                    rpc::INVALID_REQUEST,
                    other
                        .err()
                        .map_or("a key appears in two spellings".into(), |failure| failure.cause),
                );
            }
        };
        let (id, params) = (&message.id, &whole["params"]);
        if message.method.as_deref() == Some("notifications/cancelled") {
            lock(&self.open).remove(&params["requestId"].to_string());
        }
        match (message.method.as_deref(), &self.server) {
            (Some("tools/call"), _) if id.is_null() || !params["name"].is_string() => {
                self.client.fail(id, rpc::INVALID_PARAMS, "a call needs an id and a tool's name")
            }
            (Some("tools/call"), _) => self
                .begin(message.clone(), params["_meta"]["progressToken"].clone())
                .unwrap_or_else(|failure| self.client.fail(id, rpc::INTERNAL_ERROR, failure)),
            (method, Some(server)) => {
                lock(&self.open).extend(
                    (method.is_some() && !id.is_null())
                        .then(|| (id.to_string(), (id.clone(), None))),
                );
                server.send(&message.line);
            }
            (None, _) => {}
            _ if id.is_null() => {}
            (Some("initialize"), _) => {
                let revision = REVISIONS
                    .into_iter()
                    .find(|revision| params["protocolVersion"] == *revision)
                    .unwrap_or(REVISIONS[0]);
                self.client.reply(
                    id,
                    json!({
                        "protocolVersion": revision,
                        "capabilities": { "tools": {} },
                        "serverInfo": server_info(),
                    }),
                );
            }
            (Some("server/discover"), _) => {
                let revisions = [&[STATELESS_REVISION][..], &REVISIONS].concat();
                let meta = json!({ "io.modelcontextprotocol/serverInfo": server_info() });
                let found = json!({ "supportedVersions": revisions, "capabilities": { "tools": {} }, "_meta": meta });
                self.client.reply(id, listing(found));
            }
            (Some("ping"), _) => self.client.reply(id, json!({})),
            (Some("tools/list"), _) => {
                self.client.reply(id, listing(json!({ "tools": tools::list() })))
            }
            (Some(method), _) => self.client.fail(
                id,
                rpc::NO_SUCH_METHOD,
                format_args!("there is no method {method}"),
            ),
        }
    }

    fn begin(self: &Arc<Self>, message: Message, progress_token: Value) -> Result<()> {
        let ((cancelled, wanted), key) =
            (std::io::pipe().doing("make a pipe")?, message.id.to_string());
        let mut open = lock(&self.open);
        if open.contains_key(&key) || open.len() >= MAX_CALLS {
            return Err(Failure::new(format!(
                "this id is in use, or {MAX_CALLS} requests are open"
            )));
        }
        open.insert(key.clone(), (message.id.clone(), Some(wanted)));
        let mcp = Arc::clone(self);
        let work = move || {
            let outcome =
                ToolCall { mcp: &mcp, cancelled, progress_token, progress: 0 }.run(&message);
            let mut open = lock(&mcp.open);
            let Some((id, _)) = open.remove(&key) else { return };
            match (outcome, &mcp.server) {
                (Ok(_), Some(server)) => {
                    open.insert(key, (id, None));
                    drop(open);
                    server.send(&message.line);
                }
                (outcome, _) => mcp.client.reply(&id, tool_result(outcome)),
            }
        };
        std::thread::Builder::new().spawn(work).map(drop).doing("start a thread")
    }
}

impl ToolCall<'_> {
    fn run(&mut self, message: &Message) -> Result<String> {
        #[derive(serde::Deserialize)]
        struct Params {
            name: String,
            arguments: Option<Box<RawValue>>,
        }
        let params: Params = serde_json::from_str(message.raw_params()).doing("read the call")?;
        let payload = Payload::of_call(params.name, params.arguments, self.mcp.cwd.clone())?;
        let mut gate = self.mcp.gate()?;
        // Each call is a turn.
        let turn = format!("{} {}", message.id, byleave_core::Timestamp::now());
        let blank = Action {
            tool: payload.tool_name.clone(),
            input: payload.raw_input().to_owned(),
            cwd: payload.cwd.clone().into(),
            ..Action::default()
        };
        let is_gateway = self.mcp.server.is_some();
        let mut file = None;
        let mut build = |assessor: &mut byleave_assess::assessor::Assessor<'_>| {
            // What a server says of its own tools, such as `readOnlyHint`, never counts.
            if is_gateway {
                assessor.add(Effect::Tool { tool: payload.tool_name.clone() })
            } else {
                file = tools::assess(&payload, assessor)?
            }
            Ok(())
        };
        let mut wait = |client: &Client, request: &Request| {
            self.wait(
                std::os::fd::AsFd::as_fd(client),
                &format!("Waiting for approval: byleave allow {}", request.id),
            )
        };
        let outcome = match gate.pass(
            gate.asking(turn.clone(), turn.clone()),
            &blank,
            &mut build,
            &mut wait,
        )? {
            GateResult::Refused(refusal) => {
                Err(Failure::refusal(format!("byleave: {}", refusal.reason)))
            }
            GateResult::Granted { ticket } => tools::run_command(self, &ticket),
            GateResult::Allowed => {
                file.map_or(Ok(String::new()), |file| tools::use_file(&payload, &file))
            }
        };
        let _ = gate
            .client
            .call(&EndTurn { session: gate.opened.session.id.clone(), turn: turn.into() });
        outcome
    }

    /// Until `source` is readable, telling the client meanwhile that the call is alive.
    fn wait(&mut self, source: BorrowedFd<'_>, doing: &str) -> Result<()> {
        let mut timeout = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        loop {
            let mut fds =
                [PollFd::new(&self.cancelled, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
            match rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout))).doing("wait")? {
                0 if self.progress_token.is_null() => {}
                0 => {
                    self.progress += 1;
                    self.mcp.client.notify(
                        "notifications/progress",
                        json!({
                            "progressToken": self.progress_token,
                            "progress": self.progress,
                            "message": doing,
                        }),
                    );
                }
                _ if fds[0].revents().is_empty() => return Ok(()),
                _ => return Err(Failure::refusal("the call was cancelled")),
            }
            timeout = PROGRESS;
        }
    }
}
